// Package soak_test holds many locks, and churns locks for a long time, on real servers.
// Its defaults are small enough for every test run. The full sizes are:
//
//	go test ./internal/soak -v -run Held -locks 100000
//	go test ./internal/soak -v -run Flat -duration 10m -timeout 15m -backends redis,etcd,zookeeper,mysql,postgres
package soak_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

var (
	locks    = flag.Int("locks", 1000, "how many locks to hold at once")
	duration = flag.Duration("duration", 4*time.Second, "how long to churn")
	backends = flag.String("backends", "redis", "the backends to use, separated by commas")
)

func TestMain(m *testing.M) { testserver.Main(m) }

func open(t *testing.T, backend tiered.Backend, observers ...tiered.Observer) *tiered.Pipeline {
	t.Helper()
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), backend}, Observers: observers})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

func heap() int {
	runtime.GC()
	runtime.GC() // pools last for two
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

type renewals struct{ atomic.Int64 }

func (*renewals) Begin(ctx context.Context, _, _ string) context.Context { return ctx }

func (r *renewals) Observe(_ context.Context, e tiered.Event) {
	if e.Kind == tiered.EventRenew && e.Err == nil {
		r.Add(1)
	}
}

func TestHeldLocksOutliveThreeRenewals(t *testing.T) {
	for name := range strings.SplitSeq(*backends, ",") {
		t.Run(name, func(t *testing.T) {
			renewed := new(renewals)
			p := open(t, start(t, name).backend, renewed)
			leases := make([]*tiered.Lease, *locks)
			all := func(fn func(i int) error) error {
				var g errgroup.Group
				g.SetLimit(512)
				for i := range leases {
					g.Go(func() error { return fn(i) })
				}
				return g.Wait()
			}

			before := heap()
			require.NoError(t, all(func(i int) (err error) {
				leases[i], err = p.Lock(t.Context(), "held:"+strconv.Itoa(i))
				return err
			}))
			time.Sleep(p.Policy("held:0").Lease) // so that even the last would have run out
			require.Eventually(t, func() bool { return int(renewed.Load()) >= 3*len(leases) }, time.Minute, 100*time.Millisecond)
			each := (heap() - before) / len(leases)
			t.Logf("%d locks, %d renewals, %d bytes each", len(leases), renewed.Load(), each)
			if name == "redis" && len(leases) >= 100_000 { // enough to outweigh the client's buffers
				assert.Less(t, each, 1024)
			}
			assert.NoError(t, all(func(i int) error { return leases[i].Unlock() }))
		})
	}
}

// A reading is what must not grow.
type reading map[string]int

func TestChurnLeavesEverythingFlat(t *testing.T) {
	servers := map[string]server{}
	var (
		calls atomic.Int64
		load  sync.WaitGroup
	)
	ctx, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for name := range strings.SplitSeq(*backends, ",") {
		servers[name] = start(t, name)
	}
	for _, s := range servers {
		for range 2 {
			p := open(t, s.backend)
			for range 8 {
				load.Go(func() { churn(ctx, t, p, &calls) })
			}
		}
	}

	// The first quarter is for pools to fill, and for SQL's rows to begin to be swept.
	var peaks [4]reading
	for quarter := range peaks {
		peaks[quarter] = reading{}
		for range 5 {
			time.Sleep(*duration / 20)
			now := reading{"heap KB": heap() >> 10, "goroutines": runtime.NumGoroutine()}
			for name, s := range servers {
				now[name+" keys"] = s.keys()
			}
			for what, n := range now {
				peaks[quarter][what] = max(peaks[quarter][what], n)
			}
		}
		t.Logf("quarter %d, after %d calls: peaks %v", quarter+1, calls.Load(), peaks[quarter])
	}

	// What leaks doubles from the second quarter to the fourth.
	for what, last := range peaks[3] {
		noise := 100
		if what == "heap KB" {
			noise = 2 << 10
		}
		assert.LessOrEqual(t, last, max(peaks[0][what], peaks[1][what])*3/2+noise, what)
	}
}

// churn takes locks of every kind, on hot keys and on keys that are never used again,
// and gives up on some.
func churn(ctx context.Context, t *testing.T, p *tiered.Pipeline, calls *atomic.Int64) {
	permits, err := p.Semaphore("permits", 3)
	assert.NoError(t, err)
	work := func(ctx context.Context) error {
		select {
		case <-ctx.Done():
		case <-time.After(time.Millisecond):
		}
		return nil
	}
	for tick := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-tick {
		fresh, hot := fmt.Sprint("once:", calls.Add(1)), fmt.Sprint("hot:", rand.IntN(3))
		switch rand.IntN(6) {
		case 0:
			err = p.Do(ctx, hot, work)
		case 1:
			err = p.Do(ctx, hot, work, tiered.Shared())
		case 2:
			err = p.DoMany(ctx, []string{hot, fresh}, work, tiered.WithWait(time.Microsecond+rand.N(5*time.Millisecond)))
		case 3:
			err = permits.Do(ctx, 1+rand.IntN(3), work)
		default:
			err = p.Do(ctx, fresh, work)
		}
		if !errors.Is(err, tiered.ErrTimeout) && ctx.Err() == nil {
			assert.NoError(t, err)
		}
	}
}
