package prom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/observe/prom"
	"github.com/tierlock/tierlock/tiered"
)

func Example() {
	metrics := prom.New()
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}, Observers: []tiered.Observer{metrics}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.Collector(p))
	handler := promhttp.HandlerFor(registry, promhttp.HandlerOpts{})

	_ = p.Do(context.Background(), "order:42", func(context.Context) error { return nil })

	scrape := httptest.NewRecorder()
	handler.ServeHTTP(scrape, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(scrape.Body.String()) {
		if strings.HasPrefix(line, "lock_wait_seconds_count") {
			fmt.Print(line)
		}
	}
	// Output: lock_wait_seconds_count{policy="*",tier="local"} 1
}
