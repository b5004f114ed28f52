package tiered

import "time"

// An instant is a reading of the monotonic clock. It is a third of the size of a
// time.Time, and quicker to read. Zero means "not set".
type instant int64

func (t instant) add(d time.Duration) instant { return t + instant(d) }
func (t instant) sub(u instant) time.Duration { return time.Duration(t - u) }

// forever stands for no limit, and is small enough to add to any instant.
const forever = 100 * 365 * 24 * time.Hour

// earliest returns the first of the instants that are set, or zero.
func earliest(ts ...instant) instant {
	var first instant
	for _, t := range ts {
		if t != 0 && (first == 0 || t < first) {
			first = t
		}
	}
	return first
}

// clockFence is the fence that a backend derives from its clock at t.
func clockFence(t time.Time) int64 {
	return min(max(int64(t.Sub(time.Unix(FenceEpoch, 0))/FenceTick), 0), MaxFence-1)
}

// A clock counts instants from just before its pipeline was made.
type clock struct{ origin time.Time }

func newClock() clock { return clock{origin: time.Now().Add(-time.Nanosecond)} }

func (c *clock) now() instant                  { return instant(time.Since(c.origin)) }
func (c *clock) since(t instant) time.Duration { return c.now().sub(t) }
func (c *clock) wall(t instant) time.Time      { return c.origin.Add(time.Duration(t)) }
