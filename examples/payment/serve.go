package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/examples/payment/api"
	"github.com/tierlock/tierlock/observe/prom"
	"github.com/tierlock/tierlock/observe/status"
	"github.com/tierlock/tierlock/tiered"
)

const minPeriod = 100 * time.Millisecond

// A service is one instance of the HTTP service.
type service struct {
	settings
	addr                        string
	plain                       bool
	settleEvery, reconcileEvery time.Duration
}

func serve(flags *flag.FlagSet) func(context.Context, io.Writer) error {
	var s service
	s.declare(flags, defaultDB)
	flags.StringVar(&s.addr, "addr", "127.0.0.1:8080", "the `address` to listen on")
	flags.BoolVar(&s.plain, "plain", false, "take payments with SELECT … FOR UPDATE, for comparison")
	flags.DurationVar(&s.settleEvery, "settle-every", time.Minute, "the length of a settlement slot")
	flags.DurationVar(&s.reconcileEvery, "reconcile-every", 2*time.Second, "how often pending captures are retried")
	flags.DurationVar(&s.gateway.Delay, "gateway-delay", 200*time.Millisecond, "how long the stand-in gateway takes")
	flags.Float64Var(&s.gateway.FailureRate, "gateway-failures", 0.2, "the share of its calls that fail, from 0 to 1")
	return s.run
}

func (s *service) run(ctx context.Context, out io.Writer) (err error) {
	switch rate := s.gateway.FailureRate; {
	case min(s.settleEvery, s.reconcileEvery) < minPeriod:
		return fmt.Errorf("-settle-every and -reconcile-every must be at least %v", minPeriod)
	case s.gateway.Delay < 0 || !(rate >= 0 && rate <= 1):
		return errors.New("-gateway-delay must not be negative, and -gateway-failures must be from 0 to 1")
	}
	listener, err := net.Listen("tcp", s.addr)
	if err != nil {
		return err
	}
	defer listener.Close()

	metrics, page := prom.New(), status.New()
	s.observers = []tiered.Observer{metrics, page}
	a, err := s.open(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.close()) }()

	pay := a.shop.Pay
	if s.plain {
		pay = a.shop.PayPlain
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.Collector(a.locks), collectors.NewGoCollector())
	mux := api.New(a.shop, pay)
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("GET /status", page.Handler(a.locks))
	mux.Handle("GET /{$}", http.RedirectHandler("/status", http.StatusFound))

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return listen(ctx, listener, mux) })
	tasks.Go(func() error { return a.reconcile(ctx, s.reconcileEvery) })
	tasks.Go(func() error { a.settle(ctx, s.settleEvery); return nil })
	tasks.Go(func() error { a.purge(ctx); return nil })
	fmt.Fprintf(out, "Listening on http://%s\n", listener.Addr())
	fmt.Fprintf(out, "Locks: local → %s. Books: %s. See /status and /metrics.\n", a.backend(), a.db.Name())
	return tasks.Wait()
}

// listen serves until ctx ends. Then it takes no new requests, and lets those that are
// under way finish: they do not run on ctx, and the pipeline is shut down only afterwards.
func listen(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{
		Handler:        http.NewCrossOriginProtection().Handler(handler), // Any web page can post to loopback.
		ReadTimeout:    10 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 16 << 10,
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	return server.Shutdown(drain)
}
