package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/netfault"
)

// A fault is one way to break things.
type fault struct {
	name   string
	victim role
	// inject brings the fault about, and returns what ends it. With errMissed it
	// returns that too.
	inject func(scene) (repair func() error, err error)
	// lasts is the least time from inject to repair.
	lasts span
	// survivable says that work must resume before the repair.
	survivable bool
	// forgets says that a backend may lose grants, which no lock can make up for.
	forgets bool
}

// errMissed means that a fault found no traffic to strike. It is not counted.
var errMissed = errors.New("the fault did not happen")

// A role is what the victim does when the fault strikes, besides its usual load.
type role uint8

const (
	anybody role = iota
	holding      // it holds the hottest key, and its own callers wait for that
	waiting      // another worker holds that key
)

// A scene is the setting of one fault.
type scene struct {
	ctx    context.Context
	rand   *rand.Rand
	victim *fleet.Worker
}

func (s scene) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-s.ctx.Done():
	}
}

// A span is a range of durations.
type span struct{ least, most time.Duration }

func (s span) draw(r *rand.Rand) time.Duration {
	return s.least + time.Duration(r.Int64N(int64(s.most-s.least)+1))
}

var (
	aWhile       = span{fleet.Lease / 10, fleet.Lease * 3 / 2}
	pastTheLease = span{fleet.Lease * 5 / 4, fleet.Lease * 3 / 2}
)

var workerFaults = []fault{
	{name: "holder killed", victim: holding, inject: killWorker},
	{name: "waiter killed", victim: waiting, inject: killWorker},
	{name: "holder paused past its lease", victim: holding, inject: pauseWorker, lasts: pastTheLease},
	{name: "waiter paused", victim: waiting, inject: pauseWorker, lasts: aWhile},
	{name: "worker shut down", inject: func(s scene) (func() error, error) { return s.victim.Start, s.victim.Shutdown() }},
}

func killWorker(s scene) (func() error, error) {
	s.victim.Kill()
	return s.victim.Start, nil
}

func pauseWorker(s scene) (func() error, error) {
	s.victim.Pause()
	return func() error { s.victim.Resume(); return nil }, nil
}

var networkFaults = []fault{
	{name: "two-way partition", victim: holding, inject: silence(locks, netfault.Both), lasts: aWhile},
	{name: "requests do not arrive", victim: holding, inject: silence(locks, netfault.ToServer), lasts: aWhile},
	{name: "replies do not arrive", victim: holding, inject: silence(locks, netfault.ToClient), lasts: aWhile},
	{name: "waiter partitioned", victim: waiting, inject: silence(locks, netfault.Both), lasts: aWhile},
	{name: "delay", inject: delay, lasts: aWhile},
	{name: "connections cut", victim: holding, inject: cut},
	{name: "replies lost", inject: ambush(locks, netfault.Any, (*netfault.Proxy).DropReply, false)},
	{name: "requests land late", inject: ambush(locks, netfault.Any, withhold, true)},
	{name: "database partitioned", inject: silence(database, netfault.Both), lasts: aWhile},
	{name: "COMMIT lost", inject: ambush(database, isCommit, (*netfault.Proxy).DropRequest, false)},
	{name: "COMMIT's reply lost", inject: ambush(database, isCommit, (*netfault.Proxy).DropReply, false)},
	{name: "COMMIT lands late", inject: ambush(database, isCommit, withhold, true)},
}

// A network picks some of a worker's proxies.
type network func(*fleet.Worker) []*netfault.Proxy

func locks(w *fleet.Worker) []*netfault.Proxy      { return w.Locks }
func database(w *fleet.Worker) []*netfault.Proxy   { return []*netfault.Proxy{w.Database} }
func everything(w *fleet.Worker) []*netfault.Proxy { return slices.Concat(locks(w), database(w)) }

var isCommit = regexp.MustCompile(`(?i)commit\b`).Match

// silence either throws the traffic away, or delivers it all at the repair.
func silence(n network, d netfault.Direction) func(scene) (func() error, error) {
	return func(s scene) (func() error, error) {
		stop := pick(s.rand, (*netfault.Proxy).Hold, (*netfault.Proxy).Discard)
		for _, p := range n(s.victim) {
			stop(p, d)
		}
		return mend(s.victim), nil
	}
}

func delay(s scene) (func() error, error) {
	most := pick(s.rand, 5*time.Millisecond, 50*time.Millisecond, 400*time.Millisecond)
	for _, p := range everything(s.victim) {
		p.SetLatency(span{most / 2, most}.draw(s.rand))
	}
	return mend(s.victim), nil
}

func cut(s scene) (func() error, error) {
	for _, p := range everything(s.victim) {
		p.Cut()
	}
	return mend(s.victim), nil
}

func mend(w *fleet.Worker) func() error {
	return func() error {
		for _, p := range everything(w) {
			p.SetLatency(0)
			p.Heal()
		}
		return nil
	}
}

// withhold keeps a request until its sender has had time to give up and go on.
func withhold(p *netfault.Proxy, m netfault.Match) *netfault.Trap {
	return p.DelayRequest(m, 300*time.Millisecond)
}

// ambush strikes a few exchanges, one after another. With hangUp, the client sees
// the connection break while its request is still on the way.
func ambush(n network, m netfault.Match, set func(*netfault.Proxy, netfault.Match) *netfault.Trap, hangUp bool) func(scene) (func() error, error) {
	const strikes = 3
	return func(s scene) (func() error, error) {
		err := errMissed
		for range strikes {
			var traps []*netfault.Trap
			for _, p := range n(s.victim) {
				traps = append(traps, set(p, m))
			}
			for end := time.Now().Add(fleet.Lease / 2); !slices.ContainsFunc(traps, sprung) && time.Now().Before(end); {
				time.Sleep(time.Millisecond)
			}
			for _, t := range traps {
				if !sprung(t) {
					t.Release()
					continue
				}
				if err = nil; hangUp {
					t.HangUp()
				}
			}
			s.sleep(span{0, 100 * time.Millisecond}.draw(s.rand))
		}
		return mend(s.victim), err
	}
}

func sprung(t *netfault.Trap) bool {
	select {
	case <-t.Sprung():
		return true
	default:
		return false
	}
}

// together strikes a worker while a server is in trouble.
func together(server, worker fault) fault {
	return fault{
		name: "two faults at once", victim: worker.victim, lasts: aWhile, forgets: server.forgets,
		inject: func(s scene) (func() error, error) {
			repairServer, err := server.inject(s)
			if err != nil {
				return nil, err
			}
			repairWorker, err := worker.inject(s)
			return func() error { return errors.Join(repairWorker(), repairServer()) }, err
		},
	}
}
