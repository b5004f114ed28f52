package local

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dgraph-io/ristretto/v2"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// historyKeys bounds the history: about 3 MB with the longest keys.
	historyKeys = 4096
	// heatHalfLife is how quickly a key stops counting as hot.
	heatHalfLife = 30 * time.Second
	// rivalMemory is how long a key counts as wanted by other processes.
	rivalMemory = time.Second
)

// A history remembers how busy keys were used lately. The cache may drop any
// write and any record, which costs a round trip or a line of a report. That is
// also why it cannot hold ownership.
type history struct {
	mu    sync.RWMutex // the cache must not be used while it closes
	cache *ristretto.Cache[string, *record]
}

type record struct {
	key string

	mu       sync.Mutex
	heat     float64 // contended claims, decayed up to heatAt
	heatAt   time.Time
	unlocked time.Time
	rivalled time.Time
}

func newHistory() (*history, error) {
	cache, err := ristretto.NewCache(&ristretto.Config[string, *record]{
		NumCounters:        10 * historyKeys,
		MaxCost:            historyKeys,
		BufferItems:        64,
		IgnoreInternalCost: true,
	})
	if err != nil {
		return nil, fmt.Errorf("key history: %w", err)
	}
	return &history{cache: cache}, nil
}

// record returns key's record, which the cache may or may not keep.
func (h *history) record(key string) *record {
	h.mu.RLock()
	defer h.mu.RUnlock()
	r, ok := h.cache.Get(key)
	if !ok {
		// The key may be a slice of something large.
		r = &record{key: strings.Clone(key)}
		h.cache.Set(key, r, 1)
	}
	return r
}

// warm adds n contended claims to key's heat.
func (h *history) warm(key string, n int32) {
	r, now := h.record(key), time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heat, r.heatAt = r.heatNow(now)+float64(n), now
}

func (r *record) heatNow(now time.Time) float64 {
	return r.heat * math.Exp2(-float64(now.Sub(r.heatAt))/float64(heatHalfLife))
}

func (h *history) Reused(key string, within time.Duration, rivals bool) bool {
	r, now := h.record(key), time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if rivals {
		r.rivalled = now
	}
	last := r.unlocked
	r.unlocked = now
	return now.Sub(last) <= within && now.Sub(r.rivalled) > rivalMemory
}

func (h *history) Hot(n int) []tiered.HotKey {
	h.mu.RLock()
	defer h.mu.RUnlock()
	h.cache.Wait()
	var hot []tiered.HotKey
	now := time.Now()
	h.cache.IterValues(func(r *record) (stop bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if heat := r.heatNow(now); heat >= 0.5 {
			hot = append(hot, tiered.HotKey{Key: r.key, Heat: heat})
		}
		return false
	})
	slices.SortFunc(hot, func(a, b tiered.HotKey) int {
		return cmp.Or(cmp.Compare(b.Heat, a.Heat), cmp.Compare(a.Key, b.Key))
	})
	return hot[:min(n, len(hot))]
}

func (h *history) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cache.Close()
}
