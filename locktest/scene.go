package locktest

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

// A scene is one run of one case. It stands in for the [testing.T], so that a
// failure can be weighed before it is reported.
type scene struct {
	part
	t         *testing.T
	ctx       context.Context
	namespace string
	lease     time.Duration
	// background has the case's goroutines. They end with ctx.
	background sync.WaitGroup

	// mortal says that the case depends on a short lease.
	mortal atomic.Bool
	// rounds counts what [scene.repeat] has got done.
	rounds atomic.Int64

	mu       sync.Mutex
	failures []string
	cleanups []func()
	// stall is the longest that the process slept in, or an undisturbed exchange took.
	stall time.Duration
}

// play runs the part once, and closes what it has opened.
func (p part) play(t *testing.T, lease time.Duration) *scene {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	s := &scene{part: p, t: t, ctx: ctx, namespace: newNamespace(), lease: max(lease, p.h.MinLease)}
	s.background.Go(s.watchForStalls)
	untilExit(func() { p.run(s) })
	cancel()
	for _, cleanup := range slices.Backward(s.cleanups) {
		untilExit(cleanup)
	}
	s.background.Wait()
	return s
}

// untilExit runs fn, which may call [runtime.Goexit].
func untilExit(fn func()) {
	var wg sync.WaitGroup
	wg.Go(fn)
	wg.Wait()
}

func (s *scene) watchForStalls() {
	const nap = 5 * pollEvery
	for s.ctx.Err() == nil {
		due := time.Now().Add(nap)
		select {
		case <-time.After(nap):
		case <-s.ctx.Done():
		}
		s.stalledSince(due)
	}
}

func (s *scene) stalledSince(start time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stall = max(s.stall, time.Since(start))
}

// timer returns the function to which a client at address reports the start of
// each exchange that has ended. Behind a link, slowness is the case's own doing.
func (s *scene) timer(address string) func(start time.Time) {
	if address != s.h.Address {
		return func(time.Time) {}
	}
	return s.stalledSince
}

// excuse returns the longest stall, and whether it could fail a correct tier.
func (s *scene) excuse() (stall time.Duration, enough bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	harmless := answerTimeout * 3 / 4
	if s.mortal.Load() {
		harmless = min(harmless, s.lease/4) // A renewal is given up after a third.
	}
	return s.stall, s.stall > harmless
}

func (s *scene) report() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Join(s.failures, "\n")
}

// These methods do as those of [testing.T].

func (s *scene) Context() context.Context { return s.ctx }
func (s *scene) Failed() bool             { return s.report() != "" }
func (s *scene) FailNow()                 { runtime.Goexit() }

func (s *scene) Errorf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures = append(s.failures, fmt.Sprintf(format, args...))
}

func (s *scene) Cleanup(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, fn)
}

func (s *scene) has(n need) bool { return n&^s.offered == 0 }

// shortLease is for cases that wait for a lease to run out, or must outlast one.
func (s *scene) shortLease() time.Duration {
	s.mortal.Store(true)
	return s.lease
}

// link returns an address whose clients can be disturbed.
func (s *scene) link() (string, Faults) { return s.h.Link(s.t, s.h.Address) }

// open returns the tiers of a new client.
func (s *scene) open(address string) []tiered.Tier {
	tiers, err := s.h.Open(address, s.namespace)
	require.NoError(s, err, "opening a client")
	return withLocal(tiers, s.addLocal)
}

func withLocal(tiers []tiered.Tier, add bool) []tiered.Tier {
	if add {
		return append([]tiered.Tier{local.New()}, tiers...)
	}
	return tiers
}

// eventually waits for cond, which runs on the test's goroutine and so may fail
// the test.
func (s *scene) eventually(what string, cond func() bool) {
	for deadline := time.Now().Add(patience + s.lease); !cond(); time.Sleep(pollEvery) {
		require.True(s, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// throughout runs check again and again for d.
func throughout(d time.Duration, check func()) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(d / 10) {
		check()
	}
}

// async runs fn in the background and delivers its result.
func async[T any](s *scene, fn func() T) <-chan T {
	ch := make(chan T, 1)
	s.background.Go(func() { ch <- fn() })
	return ch
}

// await receives from ch, or fails the test.
func await[T any](s *scene, what string, ch <-chan T) T {
	select {
	case v := <-ch:
		return v
	case <-time.After(patience + s.lease):
		require.FailNow(s, "gave up waiting until "+what)
		panic("unreachable")
	}
}
