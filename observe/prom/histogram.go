package prom

import (
	"math"
	"sync/atomic"
	"time"
)

// A scale turns observed integers into a histogram's buckets and unit.
type scale struct {
	bounds []int64 // rising, and at most maxBounds
	// perUnit is how many of them make one of the metric's unit.
	perUnit float64
}

const (
	maxBounds = 18

	us = int64(time.Microsecond)
	ms = int64(time.Millisecond)
	s  = int64(time.Second)
)

var (
	seconds = scale{perUnit: float64(s), bounds: []int64{
		10 * us, 100 * us, 500 * us, ms, 2500 * us, 5 * ms, 10 * ms, 25 * ms, 50 * ms,
		100 * ms, 250 * ms, 500 * ms, s, 2500 * ms, 5 * s, 10 * s, 30 * s, 300 * s,
	}}
	calls = scale{perUnit: 1, bounds: []int64{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024}}
)

// A histogram takes two atomic additions for a value, neither of which can be made
// to retry by other cores. Its zero value is empty.
type histogram struct {
	buckets [maxBounds + 1]atomic.Uint64 // not cumulative
	// sum wraps after 584 years of nanoseconds, which a long queue can wait in days.
	// wraps counts how often it has.
	sum, wraps atomic.Uint64
}

func (h *histogram) observe(sc *scale, value int64) {
	i := 0
	for i < len(sc.bounds) && value > sc.bounds[i] {
		i++
	}
	h.buckets[i].Add(1)
	if value > 0 && h.sum.Add(uint64(value)) < uint64(value) {
		h.wraps.Add(1)
	}
}

// A reading is a histogram as Prometheus wants it.
type reading struct {
	count      uint64
	sum        float64
	cumulative map[float64]uint64
}

func (h *histogram) read(sc *scale) reading {
	r := reading{cumulative: make(map[float64]uint64, len(sc.bounds))}
	for i, bound := range sc.bounds {
		r.count += h.buckets[i].Load()
		r.cumulative[float64(bound)/sc.perUnit] = r.count
	}
	r.count += h.buckets[len(sc.bounds)].Load()
	r.sum = (math.Ldexp(float64(h.wraps.Load()), 64) + float64(h.sum.Load())) / sc.perUnit
	return r
}
