package local_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T) tiered.Table {
	t.Helper()
	table, err := local.New().Open()
	require.NoError(t, err)
	t.Cleanup(table.Close)
	return table
}

func claim(key string) tiered.Claim {
	return tiered.Claim{Key: key, Since: time.Now(), Wait: time.Hour, MaxQueue: 1 << 20}
}

// A caller is one claim, as the table and the model each see it.
type caller struct {
	tiered.Claim
	cancel context.CancelFunc
	seat   tiered.Seat
	err    error
}

// admitted is the model: the longest head of the line that may hold the key together.
func admitted(line []*caller) int {
	var weight int32
	for i, c := range line {
		weight += c.Share.Weight
		sharing := !c.Share.Exclusive() && !line[0].Share.Exclusive() && weight <= c.Share.Capacity
		if i > 0 && !sharing && (c.Group == nil || c.Group != line[0].Group) {
			return i
		}
	}
	return len(line)
}

func TestTheTableAdmitsAsAFirstComeFirstServedLineDoes(t *testing.T) {
	groups := []*tiered.Group{nil, tiered.NewGroup(), tiered.NewGroup()}
	for seed := range uint64(100) {
		synctest.Test(t, func(t *testing.T) {
			r, table := rand.New(rand.NewPCG(seed, 0)), open(t)
			var line []*caller
			for step := 0; step < 80 || len(line) > 0; step++ {
				if step < 80 && r.IntN(8) >= len(line) {
					ctx, cancel := context.WithCancel(t.Context())
					c := &caller{Claim: claim("k"), cancel: cancel}
					if r.IntN(3) == 0 {
						c.Group = groups[r.IntN(len(groups))]
					} else {
						c.Share = tiered.Share{Weight: 1 + r.Int32N(3), Capacity: 4}
					}
					line = append(line, c)
					go func() {
						admission, err := table.Acquire(ctx, c.Claim)
						c.seat, c.err = admission.Seat, err
					}()
				} else {
					i := r.IntN(len(line))
					line[i].leave(t, r.IntN(2) == 0)
					line = slices.Delete(line, i, i+1)
				}

				synctest.Wait()
				for i, c := range line {
					require.Equal(t, i < admitted(line), c.seat != nil, "seed %d, step %d, place %d", seed, step, i)
				}
			}
			assert.Empty(t, slices.Collect(table.Locks()))
		})
	}
}

func (c *caller) leave(t *testing.T, pass bool) {
	t.Helper()
	seat := c.seat
	c.cancel()
	synctest.Wait()
	switch {
	case seat == nil:
		require.ErrorIs(t, c.err, context.Canceled)
	case !pass || !seat.Pass(c.Share, tiered.Baton{}):
		seat.Leave(c.Share)
	}
}

func TestTimeoutsThatRaceWithGrantsLoseNoSeat(t *testing.T) {
	table := open(t)
	var (
		holders int // the race detector watches this too
		wg      sync.WaitGroup
	)
	for i := range 16 {
		wg.Go(func() {
			c := claim("k")
			for n := range 1000 {
				c.Since, c.Wait = time.Now(), time.Duration(i*n%50)*time.Microsecond
				admission, err := table.Acquire(t.Context(), c)
				if err != nil {
					assert.True(t, errors.Is(err, tiered.ErrTimeout) || errors.Is(err, tiered.ErrBusy), err)
					continue
				}
				holders++
				assert.Equal(t, 1, holders)
				holders--
				admission.Seat.Leave(c.Share)
			}
		})
	}
	wg.Wait()
	assert.Empty(t, slices.Collect(table.Locks()))
}

func TestAHundredThousandWaitersWithHalfCancelled(t *testing.T) {
	const n = 100_000
	table := open(t)
	holder, err := table.Acquire(t.Context(), claim("k"))
	require.NoError(t, err)

	var (
		served, cancelled atomic.Int64
		all, doomed       sync.WaitGroup
	)
	ctx, cancel := context.WithCancel(t.Context())
	wait := func(ctx context.Context) {
		if admission, err := table.Acquire(ctx, claim("k")); err == nil {
			served.Add(1)
			admission.Seat.Leave(tiered.Share{})
		} else if errors.Is(err, context.Canceled) {
			cancelled.Add(1)
		}
	}
	for range n / 2 {
		all.Go(func() { wait(context.Background()) })
		doomed.Go(func() { wait(ctx) })
	}
	require.Eventually(t, func() bool { return slices.Collect(table.Locks())[0].Waiters == n+1 }, 2*time.Minute, 10*time.Millisecond)

	cancel()
	doomed.Wait()
	holder.Seat.Leave(tiered.Share{})
	all.Wait()
	assert.EqualValues(t, n/2, served.Load())
	assert.EqualValues(t, n/2, cancelled.Load())
	assert.Empty(t, slices.Collect(table.Locks()))
}

func TestHotKeysAreRankedAndCoolDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		table := open(t)
		for _, callers := range []int{1, 5, 9} {
			var wg sync.WaitGroup
			for range callers {
				wg.Go(func() {
					admission, err := table.Acquire(t.Context(), claim(fmt.Sprint("k", callers)))
					if assert.NoError(t, err) {
						time.Sleep(time.Nanosecond)
						admission.Seat.Leave(tiered.Share{})
					}
				})
			}
			wg.Wait()
		}

		time.Sleep(30 * time.Second)
		hot := table.Hot(10)
		require.Len(t, hot, 2)
		assert.Equal(t, []string{"k9", "k5"}, []string{hot[0].Key, hot[1].Key})
		assert.InDelta(t, 4, hot[0].Heat, 0.01)
		time.Sleep(time.Hour)
		assert.Empty(t, table.Hot(10))
	})
}

func TestATierServesOnePipelineAtATime(t *testing.T) {
	tier := local.New()
	for range 2 {
		table, err := tier.Open()
		require.NoError(t, err)
		_, err = tier.Open()
		assert.ErrorContains(t, err, "another pipeline")
		table.Close()
	}
}
