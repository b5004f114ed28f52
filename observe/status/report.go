package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/internal/printable"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// A report is what the page shows, and the JSON. No list in it is nil, and all
// text has been through [printable.Text].
type report struct {
	Time       time.Time    `json:"time"`
	Keys       int          `json:"keys"`
	Waiting    int          `json:"waiting"`
	Backends   []backendRow `json:"backends"`
	Tiers      []tierRow    `json:"tiers"`
	Locks      []lockRow    `json:"locks"`
	Hot        []hotRow     `json:"hot"`
	PolicyHash string       `json:"policy_hash"`
	Draining   int          `json:"draining"`
	Policies   []policyRow  `json:"policies"`
}

type backendRow struct {
	Name    string  `json:"name"`
	State   string  `json:"state"` // "ok", "failing" or "down"
	Failing seconds `json:"failing_seconds,omitempty"`
	Error   string  `json:"error,omitempty"`
}

type tierRow struct {
	Name    string    `json:"name"`
	Calls   int64     `json:"calls"`
	Mean    seconds   `json:"mean_seconds"`
	Longest seconds   `json:"longest_seconds"`
	Means   []seconds `json:"period_mean_seconds"`
}

type lockRow struct {
	Key     string  `json:"key"`
	Policy  string  `json:"policy"`
	Holders int     `json:"holders"`
	Waiters int     `json:"waiters"`
	Age     seconds `json:"age_seconds"`
	Token   int64   `json:"token,string"` // which a JavaScript number would round
}

type hotRow struct {
	Key  string  `json:"key"`
	Heat float64 `json:"heat"`
}

type policyRow struct {
	Match   string   `json:"match"`
	Tiers   []string `json:"tiers"` // empty for all of the pipeline's
	Wait    seconds  `json:"wait_seconds"`
	Lease   seconds  `json:"lease_seconds"`
	Slice   seconds  `json:"slice_seconds"`
	MaxHold seconds  `json:"max_hold_seconds"`
	Cache   bool     `json:"cache"`
	Degrade bool     `json:"degrade"`
	Check   string   `json:"check"`
}

func (o *Observer) report(p *tiered.Pipeline, limit int) report {
	s := p.Snapshot(limit)
	now := time.Now()
	return report{
		Time: now.UTC(), Keys: s.Keys, Waiting: s.Waiting, PolicyHash: s.PolicyHash, Draining: s.Draining,
		Backends: rows(s.Backends, func(b tiered.BackendState) backendRow { return backendRowOf(b, now) }),
		Tiers:    o.tierRows(s.Backends, now),
		Locks: rows(s.Locks, func(l tiered.LockState) lockRow {
			return lockRow{printable.Text(l.Key), printable.Text(l.Policy), l.Holders, l.Waiters, age(l.Since, now), l.Token}
		}),
		Hot:      rows(s.Hot, func(h tiered.HotKey) hotRow { return hotRow{printable.Text(h.Key), h.Heat} }),
		Policies: rows(p.Policies().Policies(), policyRowOf),
	}
}

func rows[T, Row any](items []T, row func(T) Row) []Row {
	all := make([]Row, len(items))
	for i, item := range items {
		all[i] = row(item)
	}
	return all
}

func age(since, now time.Time) seconds {
	if since.IsZero() {
		return 0
	}
	return secondsOf(now.Sub(since))
}

func backendRowOf(b tiered.BackendState, now time.Time) backendRow {
	row := backendRow{Name: printable.Text(b.Name), State: "ok", Failing: age(b.FailingSince, now)}
	if b.Err != nil {
		row.State, row.Error = "failing", printable.Text(b.Err.Error())
	}
	if b.Down {
		row.State = "down"
	}
	return row
}

// tierRows lists the local tier, then the backends in order, then the commit tier.
func (o *Observer) tierRows(backends []tiered.BackendState, now time.Time) []tierRow {
	var names []string
	for name := range o.tiers.All {
		names = append(names, name)
	}
	rank := func(name string) int {
		if name == commit.Tier {
			return len(backends)
		}
		return slices.IndexFunc(backends, func(b tiered.BackendState) bool { return b.Name == name })
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })

	return rows(names, func(name string) tierRow {
		var all sample
		samples := o.tiers.At(name).samples(now)
		means := rows(samples[:], func(s sample) seconds {
			all.add(s)
			return secondsOf(s.mean())
		})
		return tierRow{printable.Text(name), all.count, secondsOf(all.mean()), secondsOf(all.longest), means}
	})
}

func policyRowOf(p policy.Policy) policyRow {
	return policyRow{
		Match: printable.Text(p.Match),
		Tiers: rows(p.Tiers, func(t policy.Tier) string { return printable.Text(t.Name) }),
		Wait:  secondsOf(p.Wait), Lease: secondsOf(p.Lease), Slice: secondsOf(p.Slice), MaxHold: secondsOf(p.MaxHold),
		Cache: p.Cache == policy.On, Degrade: p.Degrade == policy.On, Check: string(p.Commit.Check),
	}
}
