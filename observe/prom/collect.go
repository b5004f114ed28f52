package prom

import (
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/tierlock/tierlock/internal/printable"
	"github.com/tierlock/tierlock/observe/internal/label"
	"github.com/tierlock/tierlock/tiered"
)

var (
	descs []*prometheus.Desc // all that follow

	waitDesc      = desc("lock_wait_seconds", "Time that calls spent in a tier, whether or not they got the lock.", "policy", "tier")
	holdDesc      = desc("lock_hold_seconds", "Time from taking a lock to unlocking it.", "policy")
	commitDesc    = desc("lock_commit_seconds", "Time that calls spent in the commit tier.", "policy")
	groupDesc     = desc("lock_commit_group_size", "Calls that shared one transaction.", "policy")
	callsDesc     = desc("lock_calls_total", "Calls that have ended.", "policy")
	failuresDesc  = desc("lock_failures_total", "Calls that returned an error.", "policy", "reason")
	acquiresDesc  = desc("lock_acquires_total", "Leases that were taken.", "policy")
	contendedDesc = desc("lock_contended_acquires_total", "Leases that were taken after queueing.", "policy")
	handOffsDesc  = desc("lock_handoffs_total", "Grants that passed within the process, with no round trip.", "policy")
	conflictsDesc = desc("lock_conflicts_total", "Other writers that the commit check caught.", "policy")
	heldDesc      = desc("lock_held", "Leases that have not been unlocked.", "policy")

	renewalsDesc       = desc("lock_renewals_total", "Attempts to renew a grant.", "policy", "tier")
	failedRenewalsDesc = desc("lock_renewal_failures_total", "Attempts to renew a grant that failed.", "policy", "tier")
	lossesDesc         = desc("lock_losses_total", "Grants that ended while held. Without a tier: held for too long.", "policy", "tier")
	degradedDesc       = desc("lock_degraded_total", "Calls that went on without an unreachable backend.", "policy", "tier")
	failedCleanupsDesc = desc("lock_cleanup_failures_total", "Releases that were given up and left to expire.", "policy", "tier")

	queueDesc   = desc("lock_queue_length", "Calls that are waiting for a lock.")
	breakerDesc = desc("lock_breaker_open", "1 while calls to the backend fail at once because it is down.", "tier")
	policyDesc  = desc("lock_policy_info", "Always 1. The label identifies the policies in force.", "hash")
	drainDesc   = desc("lock_draining_keys", "Keys that are still held or awaited under policies that were replaced.")
)

func desc(name, help string, labels ...string) *prometheus.Desc {
	d := prometheus.NewDesc(name, help, labels, nil)
	descs = append(descs, d)
	return d
}

// Collector returns the metrics of p, which is the pipeline that o observes. To
// export several pipelines, give each an observer, and tell them apart with
// [prometheus.WrapRegistererWith].
func (o *Observer) Collector(p *tiered.Pipeline) prometheus.Collector { return collector{o, p} }

type collector struct {
	observer *Observer
	pipeline *tiered.Pipeline
}

func (collector) Describe(ch chan<- *prometheus.Desc) {
	for _, d := range descs {
		ch <- d
	}
}

func (c collector) Collect(ch chan<- prometheus.Metric) {
	out := scrape(ch)
	stats := c.pipeline.Stats()
	out.gauge(queueDesc, float64(stats.Waiting))
	out.gauge(policyDesc, 1, stats.PolicyHash)
	out.gauge(drainDesc, float64(stats.Draining))
	for _, b := range stats.Backends {
		var open float64
		if b.Down {
			open = 1
		}
		out.gauge(breakerDesc, open, printable.Text(b.Name))
	}
	for policy, counts := range c.observer.policies.All {
		out.policy(printable.Text(policy), counts)
	}
}

// A scrape takes the metrics of one collection.
type scrape chan<- prometheus.Metric

// policy sends counters even while they are zero, so that their first step shows
// as an increase.
func (out scrape) policy(policy string, c *policyCounts) {
	// In this order, no unlock is counted without its acquire.
	hold := c.hold.read(&seconds)
	out.gauge(heldDesc, float64(c.acquires.Load()-hold.count), policy)

	out.histogram(holdDesc, hold, policy)
	out.histogram(commitDesc, c.commit.read(&seconds), policy)
	out.histogram(groupDesc, c.groups.read(&calls), policy)
	out.counter(callsDesc, &c.calls, policy)
	out.counter(acquiresDesc, &c.acquires, policy)
	out.counter(contendedDesc, &c.contended, policy)
	out.counter(handOffsDesc, &c.handOffs, policy)
	out.counter(conflictsDesc, &c.conflicts, policy)
	for reason := range label.Reasons {
		out.counter(failuresDesc, &c.failures[reason], policy, reason.String())
	}
	for name, t := range c.tiers.All {
		tier := printable.Text(name)
		out.histogram(waitDesc, t.wait.read(&seconds), policy, tier)
		out.counter(renewalsDesc, &t.renewals, policy, tier)
		out.counter(failedRenewalsDesc, &t.failedRenewals, policy, tier)
		out.counter(lossesDesc, &t.losses, policy, tier)
		out.counter(degradedDesc, &t.degraded, policy, tier)
		out.counter(failedCleanupsDesc, &t.failedCleanups, policy, tier)
	}
}

func (out scrape) gauge(d *prometheus.Desc, value float64, labels ...string) {
	out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, value, labels...)
}

func (out scrape) counter(d *prometheus.Desc, n *atomic.Uint64, labels ...string) {
	out <- prometheus.MustNewConstMetric(d, prometheus.CounterValue, float64(n.Load()), labels...)
}

// histogram leaves out one that is empty, which saves some twenty series.
func (out scrape) histogram(d *prometheus.Desc, r reading, labels ...string) {
	if r.count > 0 {
		out <- prometheus.MustNewConstHistogram(d, r.count, r.sum, r.cumulative, labels...)
	}
}
