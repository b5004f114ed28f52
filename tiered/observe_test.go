package tiered_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

type recorder struct {
	mu     sync.Mutex
	events []tiered.Event
}

func (*recorder) Begin(ctx context.Context, _, _ string) context.Context { return ctx }

func (r *recorder) Observe(_ context.Context, e tiered.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *recorder) count(kind tiered.EventKind) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Kind == kind {
			n++
		}
	}
	return n
}

func observed(t *testing.T, server *locktest.Memory, logger *slog.Logger) (node, *recorder) {
	t.Helper()
	r := new(recorder)
	return node{t: t, Pipeline: open(t, tiered.Config{
		Tiers:     []tiered.Tier{local.New(), server},
		Policies:  policies(t, policy.Policy{Match: "order:*"}),
		Observers: []tiered.Observer{r},
		Logger:    logger,
	})}, r
}

func TestAnObserverSeesWhereTheTimeGoes(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, _, b node) {
		a, r := observed(t, server, nil)
		rival := b.hold("order:1")
		// Not the instant of a re-check: a hint that comes after the grant causes a renewal.
		const wait = 700 * time.Millisecond
		time.AfterFunc(wait, func() { assert.NoError(t, rival.Unlock()) })
		require.NoError(t, a.Do(t.Context(), "order:1", func(context.Context) error {
			time.Sleep(4 * time.Second)
			return nil
		}))

		want := []tiered.Event{
			{Kind: tiered.EventWait, Tier: "local"},
			{Kind: tiered.EventWait, Tier: "memory", Duration: wait, Contended: true},
			{Kind: tiered.EventAcquire, Duration: wait, Contended: true},
			{Kind: tiered.EventRenew, Tier: "memory"},
			{Kind: tiered.EventUnlock, Duration: 4 * time.Second},
			{Kind: tiered.EventEnd, Op: "Do", Duration: wait + 4*time.Second},
		}
		for i := range want {
			want[i].Key, want[i].Policy = "order:1", "order:*"
		}
		assert.Equal(t, want, r.events)
	})
}

func TestLockAnyCountsAsOneAcquire(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, _, b node) {
		a, r := observed(t, server, nil)
		b.hold("x")
		rival := b.hold("y")
		time.AfterFunc(time.Second, func() { assert.NoError(t, rival.Unlock()) })
		l, _, err := a.LockAny(t.Context(), []string{"x", "y"})
		require.NoError(t, err)
		require.NoError(t, l.Unlock())
		synctest.Wait()
		for _, kind := range []tiered.EventKind{tiered.EventAcquire, tiered.EventUnlock, tiered.EventEnd} {
			assert.Equal(t, 1, r.count(kind), "kind %d", kind)
		}
	})
}

func TestLossesAreAllCountedButLoggedOnceASecond(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		server := locktest.NewMemory()
		a, r := observed(t, server, slog.New(slog.NewTextHandler(&log, nil)))
		for i := range 100 {
			a.hold(fmt.Sprint(i))
		}
		server.Wipe()
		time.Sleep(time.Second)
		a.hold("last")
		server.Lose("last")
		synctest.Wait()

		assert.Equal(t, 101, r.count(tiered.EventLoss))
		assert.Equal(t, 2, strings.Count(log.String(), "lock lost"))
		assert.Contains(t, log.String(), "skipped=99")
	})
}

func TestAReleaseThatIsGivenUpIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := locktest.NewMemory()
		a, r := observed(t, server, nil)
		l := a.hold("k")
		server.SetOutage(locktest.Failing)
		assert.ErrorIs(t, l.Unlock(), tiered.ErrUnavailable)
		time.Sleep(2 * lease)
		assert.Equal(t, 1, r.count(tiered.EventCleanupFailed))
	})
}

func TestASnapshotPutsTheLongestQueueFirst(t *testing.T) {
	for _, order := range []string{"local memory", "memory"} {
		pair(t, func(t *testing.T, _ *locktest.Memory, a, _ node) {
			a.hold("quiet")
			time.Sleep(time.Second)
			hot, since := a.hold("hot"), time.Now()
			for range 3 {
				a.queue(t.Context(), "hot")
			}
			s := a.Snapshot(1)
			assert.Equal(t, 2, s.Keys)
			assert.Equal(t, 3, s.Waiting)
			require.Len(t, s.Locks, 1)
			assert.WithinDuration(t, since, s.Locks[0].Since, 0)
			s.Locks[0].Since = time.Time{}
			assert.Equal(t, tiered.LockState{Key: "hot", Policy: "*", Holders: 1, Waiters: 3, Token: hot.Token()}, s.Locks[0], order)
		}, policy.Policy{Tiers: tierOrder(order)})
	}
}

// A meddler runs a function on every call and event.
type meddler func(tiered.EventKind)

func (m meddler) Begin(ctx context.Context, _, _ string) context.Context { m(0); return ctx }
func (m meddler) Observe(_ context.Context, e tiered.Event)              { m(e.Kind) }

func TestAnObserverThatPanicsCostsNoLockAndNoOtherObserversEvents(t *testing.T) {
	pair(t, func(t *testing.T, server *locktest.Memory, _, b node) {
		var log bytes.Buffer
		r := new(recorder)
		a := open(t, tiered.Config{
			Tiers:     []tiered.Tier{local.New(), server},
			Observers: []tiered.Observer{meddler(func(tiered.EventKind) { panic("bad label") }), r},
			Logger:    slog.New(slog.NewTextHandler(&log, nil)),
		})
		require.NotPanics(t, func() {
			assert.NoError(t, a.Do(t.Context(), "k", func(context.Context) error {
				time.Sleep(lease / 2)
				return nil
			}))
		})
		assert.True(t, b.free("k"))
		assert.Equal(t, 1, r.count(tiered.EventRenew))
		assert.Equal(t, 1, r.count(tiered.EventEnd))
		assert.Contains(t, log.String(), "bad label")
		assert.Contains(t, log.String(), "observe_test.go", "the stack")
	})
}

func TestAnObserverMayCloseThePipeline(t *testing.T) {
	for kind, want := range map[tiered.EventKind]error{
		tiered.EventWait: tiered.ErrClosed, tiered.EventAcquire: tiered.ErrLost, tiered.EventRenew: tiered.ErrLost,
		tiered.EventUnlock: nil, tiered.EventEnd: nil,
	} {
		synctest.Test(t, func(t *testing.T) {
			var p *tiered.Pipeline
			p = open(t, tiered.Config{
				Tiers: []tiered.Tier{local.New(), locktest.NewMemory()},
				Observers: []tiered.Observer{meddler(func(seen tiered.EventKind) {
					if seen == kind {
						assert.NoError(t, p.Close())
					}
				})},
			})
			err := p.Do(t.Context(), "k", func(ctx context.Context) error { return pause(ctx, lease/2) })
			assert.ErrorIs(t, err, want, "kind %d", kind)
			assert.ErrorIs(t, p.Do(t.Context(), "k", nothing), tiered.ErrClosed)
		})
	}
}

func TestASnapshotDoesNotShowAHolderWhoHasLeft(t *testing.T) {
	pair(t, func(t *testing.T, _ *locktest.Memory, a, b node) {
		l := a.hold("k")
		rival, next := b.queue(t.Context(), "k"), a.queue(t.Context(), "k")
		time.Sleep(2 * slice)
		require.NoError(t, l.Unlock())
		rival.granted(t)
		require.True(t, next.waiting())
		assert.Equal(t, []tiered.LockState{{Key: "k", Policy: "*", Waiters: 1}}, a.Snapshot(1).Locks)
	})
}

func TestAPanicInDoIsObservedAsAFailure(t *testing.T) {
	a, r := observed(t, locktest.NewMemory(), nil)
	assert.Panics(t, func() { _ = a.Do(t.Context(), "k", func(context.Context) error { panic("bug") }) })
	assert.ErrorContains(t, r.events[len(r.events)-1].Err, "panicked")
}
