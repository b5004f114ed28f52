package tracing_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/observe/internal/rig"
	"github.com/tierlock/tierlock/observe/tracing"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A node is a traced pipeline, with a rival on the same server.
type node struct {
	*tiered.Pipeline
	rival *tiered.Pipeline
	app   trace.Tracer
	spans *tracetest.SpanRecorder
}

func bubble(t *testing.T, test func(*testing.T, node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server, spans := locktest.NewMemory(), tracetest.NewSpanRecorder()
		provider := sdk.NewTracerProvider(sdk.WithSpanProcessor(spans))
		test(t, node{rig.Open(t, server, tracing.New(provider)), rig.Open(t, server), provider.Tracer("app"), spans})
		assert.Len(t, spans.Ended(), len(spans.Started()), "every span ends")
	})
}

// tree draws the descendants of a span, in the order in which they ended.
func (n node) tree(parent trace.SpanID, indent string) string {
	var b strings.Builder
	for _, s := range n.spans.Ended() {
		if s.Parent().SpanID() == parent {
			fmt.Fprintf(&b, "\n%s%s %v%s", indent, s.Name(), s.EndTime().Sub(s.StartTime()), n.tree(s.SpanContext().SpanID(), indent+"  "))
		}
	}
	return b.String()
}

func (n node) last() sdk.ReadOnlySpan {
	ended := n.spans.Ended()
	return ended[len(ended)-1]
}

func TestACallShowsWhereItsTimeWent(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		rig.HoldFor(t, n.rival, "order:1", time.Second)
		ctx, request := n.app.Start(t.Context(), "request")
		require.NoError(t, n.Do(ctx, "order:1", func(ctx context.Context) error {
			ctx, work := n.app.Start(ctx, "work")
			time.Sleep(2 * time.Second)
			work.End()
			n.Report(ctx, tiered.Event{Kind: tiered.EventConflict})
			n.Report(ctx, tiered.Event{Kind: tiered.EventCommit, Duration: time.Millisecond})
			return nil
		}))
		call := n.last()
		request.End()

		assert.Equal(t, `
request 3s
  tierlock.Do 3s
    tierlock.wait local 0s
    tierlock.wait memory 1s
    work 2s
    tierlock.commit 1ms`, n.tree(trace.SpanID{}, ""))
		assert.ElementsMatch(t, []attribute.KeyValue{
			attribute.String("tierlock.key", "order:1"),
			attribute.String("tierlock.policy", "order:*"),
			attribute.Bool("tierlock.contended", true),
		}, call.Attributes())
		require.Len(t, call.Events(), 1)
		assert.Equal(t, "conflict", call.Events()[0].Name)
	})
}

func TestWorkUnderALeaseBelongsToTheCaller(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		ctx, request := n.app.Start(t.Context(), "request")
		defer request.End()
		l, err := n.Lock(ctx, "k")
		require.NoError(t, err)
		assert.Equal(t, "tierlock.Lock", n.last().Name())
		assert.Equal(t, request.SpanContext(), trace.SpanContextFromContext(l.Context()))
		require.NoError(t, l.Unlock())
		assert.True(t, request.IsRecording())
	})
}

func TestATimeoutIsAnErrorAndABusyLockIsNot(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		rig.Hold(t, n.rival, "order:1")
		_, err := n.TryLock(t.Context(), "order:1")
		require.ErrorIs(t, err, tiered.ErrBusy)
		assert.Equal(t, codes.Unset, n.last().Status().Code)
		assert.Contains(t, n.last().Attributes(), attribute.String("error.type", "busy"))

		_, err = n.Lock(t.Context(), "order:1")
		require.ErrorIs(t, err, tiered.ErrTimeout)
		assert.Equal(t, sdk.Status{Code: codes.Error, Description: err.Error()}, n.last().Status())
	})
}

func TestKeysAreValidTextOfBoundedLength(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		rig.Hold(t, n.Pipeline, "\xff")
		assert.Contains(t, n.last().Attributes(), attribute.String("tierlock.key", `"\xff"`))
		_, err := n.Lock(t.Context(), strings.Repeat("x", 1<<20))
		require.ErrorIs(t, err, tiered.ErrInvalidKey)
		assert.Contains(t, n.last().Attributes(), attribute.String("tierlock.key", strings.Repeat("x", tiered.MaxKeyLen)))
	})
}

func TestAnUnsampledTraceGetsNoSpans(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		unsampled := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{1}})
		ctx := trace.ContextWithRemoteSpanContext(t.Context(), unsampled)
		require.NoError(t, n.Do(ctx, "k", func(context.Context) error { return nil }))
		assert.Empty(t, n.spans.Started())
	})
}
