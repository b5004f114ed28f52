package status_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/observe/status"
	"github.com/tierlock/tierlock/tiered"
)

func Example() {
	page := status.New()
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}, Observers: []tiered.Observer{page}})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	admin := http.NewServeMux()
	admin.Handle("/debug/locks", page.Handler(p))

	_ = p.Do(context.Background(), "order:42", func(context.Context) error {
		reply := httptest.NewRecorder()
		admin.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/debug/locks?format=json", nil))
		var report struct{ Locks []struct{ Key string } }
		err := json.NewDecoder(reply.Body).Decode(&report)
		fmt.Println(report.Locks, err)
		return err
	})
	// Output: [{order:42}] <nil>
}
