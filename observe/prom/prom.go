// Package prom exports what a pipeline does as Prometheus metrics.
//
// Labels carry the pattern of a key's policy and never the key, so the number of
// series does not grow with traffic. The file rules.yml, beside this package's
// source, has recording and alert rules for them.
package prom

import (
	"context"
	"sync/atomic"

	"github.com/tierlock/tierlock/observe/internal/label"
	"github.com/tierlock/tierlock/observe/internal/table"
	"github.com/tierlock/tierlock/tiered"
)

// An Observer counts the events of one pipeline. Put it in
// [tiered.Config.Observers], and register its [Observer.Collector].
//
// An event costs a few atomic additions and no allocation. Labels and series are
// made only when Prometheus scrapes.
type Observer struct {
	policies table.Table[string, policyCounts]
}

// New returns an observer that has counted nothing.
func New() *Observer { return new(Observer) }

type policyCounts struct {
	calls, acquires, contended, handOffs, conflicts atomic.Uint64

	failures     [label.Reasons]atomic.Uint64
	hold, commit histogram
	groups       histogram
	tiers        table.Table[string, tierCounts]
}

type tierCounts struct {
	wait histogram

	renewals, failedRenewals, losses, degraded, failedCleanups atomic.Uint64
}

// Begin implements [tiered.Observer].
func (*Observer) Begin(ctx context.Context, _, _ string) context.Context { return ctx }

// Observe implements [tiered.Observer].
func (o *Observer) Observe(_ context.Context, e tiered.Event) {
	c := o.policies.At(e.Policy)
	switch e.Kind {
	case tiered.EventEnd:
		c.calls.Add(1)
		if e.Err != nil {
			c.failures[label.ReasonOf(e.Err)].Add(1)
		}
	case tiered.EventWait:
		c.tiers.At(e.Tier).wait.observe(&seconds, int64(e.Duration))
	case tiered.EventAcquire:
		if e.Err == nil {
			c.acquires.Add(1)
			if e.Contended {
				c.contended.Add(1)
			}
		}
	case tiered.EventHandOff:
		c.handOffs.Add(1)
	case tiered.EventUnlock:
		c.hold.observe(&seconds, int64(e.Duration))
	case tiered.EventRenew:
		t := c.tiers.At(e.Tier)
		t.renewals.Add(1)
		if e.Err != nil {
			t.failedRenewals.Add(1)
		}
	case tiered.EventLoss:
		c.tiers.At(e.Tier).losses.Add(1)
	case tiered.EventDegrade:
		c.tiers.At(e.Tier).degraded.Add(1)
	case tiered.EventCleanupFailed:
		c.tiers.At(e.Tier).failedCleanups.Add(1)
	case tiered.EventCommit:
		c.commit.observe(&seconds, int64(e.Duration))
	case tiered.EventConflict:
		c.conflicts.Add(1)
	case tiered.EventGroup:
		c.groups.observe(&calls, int64(e.Count))
	}
}
