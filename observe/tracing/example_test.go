package tracing_test

import (
	"context"
	"fmt"
	"log"

	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/observe/tracing"
	"github.com/tierlock/tierlock/tiered"
)

func Example() {
	spans := tracetest.NewSpanRecorder() // A service has an exporter here.
	provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))

	p, err := tiered.New(tiered.Config{
		Tiers:     []tiered.Tier{local.New()},
		Observers: []tiered.Observer{tracing.New(provider)},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer p.Close()

	_ = p.Do(context.Background(), "order:42", func(context.Context) error { return nil })
	for _, span := range spans.Ended() {
		fmt.Println(span.Name())
	}
	// Output:
	// tierlock.wait local
	// tierlock.Do
}
