// Package tracing shows a pipeline's calls in OpenTelemetry traces.
//
// Each call is a span under the caller's, with a child for its stay in each tier
// and one for its commit. The work inside Do and Update is traced under it too.
package tracing

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/internal/printable"
	"github.com/tierlock/tierlock/observe/internal/label"
	"github.com/tierlock/tierlock/tiered"
)

const (
	scope = "github.com/tierlock/tierlock/observe/tracing"

	keyAttr       attribute.Key = "tierlock.key"
	policyAttr    attribute.Key = "tierlock.policy"
	tierAttr      attribute.Key = "tierlock.tier"
	contendedAttr attribute.Key = "tierlock.contended"
	reasonAttr    attribute.Key = "error.type"
)

// An Observer makes spans. Put it in [tiered.Config.Observers].
type Observer struct{ tracer trace.Tracer }

// New returns an observer that takes its tracer from provider, which is usually
// otel.GetTracerProvider().
func New(provider trace.TracerProvider) *Observer { return &Observer{provider.Tracer(scope)} }

// callKey finds a call's span in its context. The current span will not do: it
// may be another observer's, or the application's.
type callKey struct{ observer *Observer }

// Begin implements [tiered.Observer].
func (o *Observer) Begin(ctx context.Context, op, key string) context.Context {
	ctx, span := o.tracer.Start(ctx, "tierlock."+op)
	if span.IsRecording() {
		span.SetAttributes(keyOf(key))
	}
	return context.WithValue(ctx, callKey{o}, span)
}

// Observe implements [tiered.Observer].
func (o *Observer) Observe(ctx context.Context, e tiered.Event) {
	call, ok := ctx.Value(callKey{o}).(trace.Span)
	if !ok {
		return
	}
	if e.Kind == tiered.EventEnd {
		defer call.End()
	}
	if !call.IsRecording() {
		return
	}
	tier := printable.Text(e.Tier)
	switch e.Kind {
	case tiered.EventEnd:
		call.SetAttributes(policyAttr.String(printable.Text(e.Policy)))
		setOutcome(call, e.Err)
	case tiered.EventWait:
		o.stay(ctx, call, "tierlock.wait "+tier, e, keyOf(e.Key), tierAttr.String(tier), contendedAttr.Bool(e.Contended))
	case tiered.EventCommit:
		o.stay(ctx, call, "tierlock.commit", e)
	case tiered.EventAcquire:
		call.SetAttributes(contendedAttr.Bool(e.Contended))
	case tiered.EventHandOff:
		call.AddEvent("hand-off", trace.WithAttributes(keyOf(e.Key)))
	case tiered.EventDegrade:
		call.AddEvent("degraded", trace.WithAttributes(tierAttr.String(tier)))
	case tiered.EventConflict:
		call.AddEvent("conflict")
	default: // The others outlive a call, or belong to many.
	}
}

// stay adds a child of call that ends now.
func (o *Observer) stay(ctx context.Context, call trace.Span, name string, e tiered.Event, attrs ...attribute.KeyValue) {
	now := time.Now()
	_, span := o.tracer.Start(trace.ContextWithSpan(ctx, call), name,
		trace.WithTimestamp(now.Add(-e.Duration)), trace.WithAttributes(attrs...))
	setOutcome(span, e.Err)
	span.End(trace.WithTimestamp(now))
}

// setOutcome does not mark a busy lock as an error: it is TryLock's answer.
func setOutcome(span trace.Span, err error) {
	if err == nil {
		return
	}
	reason := label.ReasonOf(err)
	span.SetAttributes(reasonAttr.String(reason.String()))
	if reason != label.Busy {
		span.SetStatus(codes.Error, printable.Text(err.Error()))
	}
}

// keyOf cuts a key that is too long to be valid.
func keyOf(key string) attribute.KeyValue {
	return keyAttr.String(printable.Text(key[:min(len(key), tiered.MaxKeyLen)]))
}
