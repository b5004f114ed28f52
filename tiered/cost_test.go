package tiered_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

func TestAnUncontendedLocalLockAllocatesOnce(t *testing.T) {
	p := open(t, tiered.Config{Tiers: []tiered.Tier{local.New()}})
	ctx := t.Context()
	var err error
	assert.LessOrEqual(t, testing.AllocsPerRun(1000, func() { err = p.Do(ctx, "k", nothing) }), 1.0)
	assert.NoError(t, err)
}

// BenchmarkPipeline is for profiling the core with no server. Comparisons are in bench/.
func BenchmarkPipeline(b *testing.B) {
	for _, c := range []struct {
		backend       bool
		callers, keys int
	}{{false, 1, 1000}, {false, 64, 1}, {true, 1, 1000}, {true, 64, 1}, {true, 64, 100_000}, {true, 4096, 1}} {
		b.Run(fmt.Sprintf("backend=%t/callers=%d/keys=%d", c.backend, c.callers, c.keys), func(b *testing.B) {
			tiers := []tiered.Tier{local.New()}
			if c.backend {
				tiers = append(tiers, new(yesMan))
			}
			p, err := tiered.New(tiered.Config{Tiers: tiers})
			require.NoError(b, err)
			defer p.Close()
			keys := make([]string, c.keys)
			for i := range keys {
				keys[i] = "account:" + strconv.Itoa(i)
			}

			var (
				next atomic.Int64
				wg   sync.WaitGroup
			)
			b.ReportAllocs()
			b.ResetTimer()
			for range c.callers {
				wg.Go(func() {
					for i := int(next.Add(1)); i <= b.N; i = int(next.Add(1)) {
						if err := p.Do(context.Background(), keys[i%len(keys)], nothing); err != nil {
							b.Error(err)
						}
					}
				})
			}
			wg.Wait()
		})
	}
}
