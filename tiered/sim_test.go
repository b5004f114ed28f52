package tiered_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

var (
	simSeeds = flag.Uint64("sim.seeds", 1000, "how many seeds the simulation runs")
	simFirst = flag.Uint64("sim.seed", 1, "the simulation's first seed")
	simTrace = flag.Bool("sim.trace", false, "log a digest of each seed's history, or all of it for a single seed")
)

const (
	simLease = 300 * time.Millisecond
	simWait  = 500 * time.Millisecond
	// simStorm is how long the networks misbehave.
	simStorm = 2 * time.Second
)

// TestSimulation runs small fleets through a storm in virtual time. A seed decides the
// tiers, every call and every fault. To see one seed's history again:
//
//	scripts/simulate -sim.seed 17 -sim.seeds 1 -sim.trace
//
// Under plain go test, the runtime shuffles what happens at one instant.
func TestSimulation(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var total tally
	for seed := *simFirst; seed < *simFirst+*simSeeds; seed++ {
		if seed%50 == 0 {
			runtime.GC() // between seeds, because a collection reorders goroutines
		}
		s := simulate(t, seed, 0)
		if history := s.history(); *simTrace && *simSeeds == 1 {
			t.Logf("%v\n%s", s.orders, history)
		} else if *simTrace {
			t.Logf("seed %d: %08x", seed, crc32.ChecksumIEEE([]byte(history)))
		}
		require.Empty(t, s.violations, "seed %d, tiers %q", seed, s.orders)
		total = tally{total.granted + s.tally.granted, total.failed + s.tally.failed, total.lost + s.tally.lost, total.overtaken + s.tally.overtaken}
	}
	t.Logf("%d seeds: %+v", *simSeeds, total)
	if *simSeeds >= 100 {
		assert.Positive(t, min(total.granted, total.failed, total.lost, total.overtaken), "the storm is too mild")
	}
}

func TestSimulationCatchesALeaseThatIsShorterThanPromised(t *testing.T) {
	for seed := range uint64(100) {
		if s := simulate(t, seed, 2*simLease); strings.Contains(fmt.Sprint(s.violations), "was told of its loss") {
			return
		}
	}
	t.Fatal("no seed showed two holders")
}

// fleets are the tier orders to simulate. Where there are several, the fleet migrates.
var fleets = [][]string{
	{"local a"}, {"local a"}, {"a"}, {"a local"}, {"local a b"}, {"a local b"}, {"b a"},
	{"local a", "local a b", "local b"}, {"local a", "a", "a b", "local b"},
}

type simulation struct {
	judge
	t        *testing.T
	seed     uint64
	orders   []string
	base     policy.Policy
	backends []*locktest.Memory
	nodes    []*simNode
	networks []*network
	events   []string // guarded by the judge's mutex
}

type simNode struct {
	*tiered.Pipeline
	group  *tiered.Group
	closed atomic.Bool
}

func simulate(t *testing.T, seed uint64, exaggerate time.Duration) *simulation {
	s := &simulation{seed: seed, judge: judge{keys: map[string]*keyRecord{}}}
	synctest.Test(t, func(t *testing.T) {
		s.t = t
		time.Sleep(time.Until(time.Unix(tiered.FenceEpoch, 0).AddDate(1, 0, 0))) // a bubble starts in 2000
		r := dice(seed, "fleet")
		s.build(r, exaggerate)

		var storm sync.WaitGroup
		for i, n := range s.nodes {
			for j := range 1 + r.IntN(4) {
				storm.Go(func() { s.work(n, fmt.Sprintf("n%dw%d", i, j)) })
			}
		}
		storm.Go(s.migrate)
		if crash := span(r, 4*simStorm); r.IntN(4) == 0 {
			storm.Go(func() {
				time.Sleep(crash)
				s.nodes[0].closed.Store(true)
				s.check(s.nodes[0].Close() == nil, "Close failed")
			})
		}
		storm.Wait()
		s.recover()
	})
	return s
}

func (s *simulation) build(r *rand.Rand, exaggerate time.Duration) {
	s.orders = fleets[r.IntN(len(fleets))]
	s.base = policy.Policy{
		Match: "*", Lease: simLease, Wait: simWait,
		Slice:   []time.Duration{0, 0, policy.None, 2 * simLease}[r.IntN(4)],
		MaxHold: []time.Duration{0, 0, 0, simLease}[r.IntN(4)],
		Cache:   []policy.Switch{policy.On, policy.Off}[r.IntN(2)],
	}
	s.backends = []*locktest.Memory{locktest.NewMemory(locktest.Name("a")), locktest.NewMemory(locktest.Name("b"))}
	faults, start := []float64{0, 0.02, 0.1, 0.3}[r.IntN(4)], time.Now()
	for i := range 2 + r.IntN(2) {
		tiers := []tiered.Tier{local.New()}
		for _, b := range s.backends {
			cut := start.Add(span(r, simStorm/2))
			n := &network{
				Backend: b, seed: s.seed, name: fmt.Sprint(i, b.Name()), faults: faults, exaggerate: exaggerate,
				cut: cut, mend: cut.Add(span(r, simStorm/2)), calm: start.Add(simStorm),
			}
			s.networks, tiers = append(s.networks, n), append(tiers, n)
		}
		p := open(s.t, tiered.Config{Tiers: tiers, Policies: s.policies(s.orders[0])})
		s.nodes = append(s.nodes, &simNode{Pipeline: p, group: tiered.NewGroup()})
	}
}

func (s *simulation) policies(order string) *policy.Set {
	p := s.base
	p.Tiers = tierOrder(order)
	return policies(s.t, p)
}

// migrate reloads the nodes at different moments. As an operator must, it begins a step
// only when no node has keys under the policies before the last.
func (s *simulation) migrate() {
	r := dice(s.seed, "operator")
	for _, order := range s.orders[1:] {
		for _, n := range s.nodes {
			time.Sleep(span(r, simLease))
			err := n.SetPolicies(s.policies(order))
			s.check(err == nil || errors.Is(err, tiered.ErrClosed), "reload: %v", err)
		}
		time.Sleep(simWait + 2*simLease + time.Millisecond)
	}
}

func (s *simulation) work(n *simNode, name string) {
	r := dice(s.seed, name)
	for end := time.Now().Add(time.Duration(len(s.orders)) * simStorm); time.Now().Before(end) && r.IntN(16) > 0; {
		time.Sleep(span(r, time.Duration(len(s.orders))*simLease))
		s.call(n, name, r)
	}
}

// call takes a lock of a random kind, holds it for a while, and unlocks.
func (s *simulation) call(n *simNode, name string, r *rand.Rand) {
	ctx, patience := s.t.Context(), simWait
	if r.IntN(3) == 0 {
		var cancel context.CancelFunc
		patience = span(r, simWait)
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	keys := []string{"x", "y", "z"}
	key := keys[r.IntN(1+r.IntN(len(keys)))]
	h := &holding{name: name, keys: []string{key}}

	var err error
	start, kind := time.Now(), r.IntN(10)
	switch kind {
	case 0:
		h.lease, err = n.TryLock(ctx, key)
	case 1:
		r.Shuffle(len(keys), func(i, j int) { keys[i], keys[j] = keys[j], keys[i] })
		h.keys = keys[:2]
		h.lease, err = n.LockMany(ctx, h.keys)
	case 2, 3:
		h.share = tiered.Share{Weight: 1, Capacity: tiered.ReadCapacity}
		h.lease, err = n.Lock(ctx, key, tiered.Shared())
	case 4:
		h.keys, h.share = []string{"permits"}, tiered.Share{Weight: 1 + r.Int32N(3), Capacity: 3}
		sem, _ := n.Semaphore("permits", 3)
		h.lease, err = sem.Acquire(ctx, int(h.share.Weight))
	case 5:
		var i int
		if h.lease, i, err = n.LockAny(ctx, keys[:2]); err == nil {
			h.keys = keys[i : i+1]
		}
	case 6:
		h.group = n.group
		h.keys = slices.Compact([]string{key, keys[r.IntN(len(keys))]})
		h.lease, err = n.LockMany(ctx, h.keys, tiered.ForCommit(n.group))
	default:
		h.lease, err = n.Lock(ctx, key)
	}
	s.record(name, "call", kind, h.keys, category(err))
	s.check(time.Since(start) <= patience, "%s returned after %v, not %v", name, time.Since(start), patience)
	if err != nil {
		s.refused(name, err, kind == 0)
		return
	}

	if r.IntN(2) == 0 {
		h.done = h.lease.Context().Done()
	}
	s.enter(h)
	if h.share.Exclusive() && r.IntN(4) == 0 {
		s.reenter(n, h)
	}
	time.Sleep(span(r, 2*simLease))
	s.record(name, "unlock", category(s.leave(h)))
}

func (s *simulation) reenter(n *simNode, h *holding) {
	inner, err := n.Lock(h.lease.Context(), h.keys[0])
	if err != nil {
		s.check(h.lease.Context().Err() != nil, "%s could not re-enter: %v", h.name, err)
		return
	}
	s.check(inner.Borrowed() && inner.Token() == h.lease.TokenOf(h.keys[0]), "%s did not borrow", h.name)
	_ = inner.Unlock() // the lender's Unlock reports any loss
}

// recover checks that work resumes once the networks are calm, and that nothing is left.
func (s *simulation) recover() {
	time.Sleep(time.Until(s.networks[0].calm) + longestStall + time.Millisecond)
	for _, n := range s.nodes {
		if !n.closed.Load() {
			err := n.DoMany(s.t.Context(), []string{"x", "y", "z", "permits"}, nothing, tiered.WithWait(4*simLease))
			s.check(err == nil, "after the storm: %v", err)
		}
	}
	time.Sleep(4 * simLease)
	for _, n := range s.networks {
		n.sent.Store(0)
	}
	for _, b := range s.backends {
		left := locksOn(s.t, b)
		s.check(len(left) == 0, "left on %s: %v", b.Name(), left)
	}
	time.Sleep(time.Minute)
	for _, n := range s.networks {
		s.check(n.sent.Load() == 0, "%s still sends", n.name)
	}
	for _, n := range s.nodes {
		s.check(n.Snapshot(0).Keys == 0, "a node still has keys: %v", n.Snapshot(9).Locks)
		ctx, cancel := context.WithTimeout(s.t.Context(), time.Millisecond)
		s.check(n.Shutdown(ctx) == nil || n.closed.Load(), "an idle node did not shut down at once")
		cancel()
	}
}

func (s *simulation) record(words ...any) {
	if *simTrace {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, time.Now().Format("04:05.000000000 ")+fmt.Sprintln(words...))
	}
}

func (s *simulation) history() string {
	return strings.Join(slices.Sorted(slices.Values(s.events)), "")
}

func category(err error) string {
	if e, ok := errors.AsType[*tiered.Error](err); ok {
		return e.Kind.Error()
	}
	return "ok"
}
