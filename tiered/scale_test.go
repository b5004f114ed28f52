package tiered_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func heap() int64 {
	runtime.GC()
	runtime.GC() // pools last for two
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

// A yesMan is a backend that grants everything and stores nothing, so that the heap is
// the pipeline's alone.
type yesMan struct{ fence, renewals atomic.Int64 }

func (*yesMan) Name() string                                { return "yes" }
func (y *yesMan) Connect(tiered.Hints) (tiered.Conn, error) { return y, nil }
func (*yesMan) Traits() tiered.Traits                       { return tiered.Traits{} }
func (*yesMan) Close() error                                { return nil }

func (y *yesMan) Exec(_ context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	results := make([]tiered.Result, len(ops))
	for i, op := range ops {
		if op.Kind == tiered.Renew {
			y.renewals.Add(1)
		}
		results[i] = tiered.Result{Status: tiered.OK, Fence: y.fence.Add(1), Valid: op.Lease}
	}
	return results, nil
}

// spread calls fn for 0 to n-1, from enough goroutines to fill batches.
func spread(n int, fn func(i int)) {
	var (
		next atomic.Int64
		wg   sync.WaitGroup
	)
	for range 200 {
		wg.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				fn(i)
			}
		})
	}
	wg.Wait()
}

func TestAHeldLockCostsUnderAKilobyteAndNoGoroutine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		backend := new(yesMan)
		p := open(t, tiered.Config{Tiers: []tiered.Tier{local.New(), backend}})
		leases := make([]*tiered.Lease, 100_000)
		before, goroutines := heap(), runtime.NumGoroutine()
		spread(len(leases), func(i int) {
			var err error
			leases[i], err = p.Lock(t.Context(), "account:"+strconv.Itoa(i))
			assert.NoError(t, err)
			time.Sleep(time.Microsecond)
		})
		time.Sleep(lease + time.Second)

		each := (heap() - before) / int64(len(leases))
		t.Logf("%d bytes for each held lock", each)
		assert.Less(t, each, int64(1024))
		assert.Less(t, runtime.NumGoroutine()-goroutines, 10)
		assert.EqualValues(t, 3*len(leases), backend.renewals.Load())

		spread(len(leases), func(i int) { assert.NoError(t, leases[i].Unlock()) })
		clear(leases)
		time.Sleep(lease) // a bubble drops stopped timers only as its clock moves
		assert.Less(t, heap()-before, int64(16<<20))
	})
}

func TestAMillionKeysLeaveNothingAndEvictNoHolder(t *testing.T) {
	// A tenth of the keys pass the backend too, which is slow under the race detector.
	p := open(t, tiered.Config{
		Tiers:    []tiered.Tier{local.New(), new(yesMan)},
		Policies: policies(t, policy.Policy{Match: "*", Tiers: tierOrder("local")}, policy.Policy{Match: "*0", Tiers: tierOrder("local yes")}),
	})
	held, err := p.Lock(t.Context(), "held", tiered.WithLease(time.Hour))
	require.NoError(t, err)

	before := heap()
	spread(1_000_000/10, func(i int) {
		var keys [10]string
		for j := range keys {
			keys[j] = strconv.Itoa(10*i + j)
		}
		if err := p.DoMany(t.Context(), keys[:], nothing, tiered.WithLease(time.Hour)); err != nil {
			t.Error(err)
		}
	})
	grown := heap() - before
	t.Logf("the heap has grown by %d KB", grown>>10)
	assert.Less(t, grown, int64(16<<20))

	_, err = p.TryLock(t.Context(), "held")
	assert.ErrorIs(t, err, tiered.ErrBusy)
	assert.NoError(t, held.Unlock())
}
