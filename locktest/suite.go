package locktest

import (
	"cmp"
	"crypto/rand"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// patience bounds every wait for something that must happen. It is far above
	// what a correct tier needs, so that a busy machine fails nothing.
	patience = 20 * time.Second
	// longLease outlasts patience: a key that comes free under it was released,
	// and did not merely expire.
	longLease = 3 * patience
	// pollEvery paces the waits for which there is no signal.
	pollEvery = 20 * time.Millisecond
)

// Run checks that the tiers which h opens keep the library's promises. Each case
// is a subtest with a namespace of its own. The cases mostly sleep, so they run
// concurrently whatever -parallel says. Those that do not apply are left out,
// not skipped.
func Run(t *testing.T, h Harness) {
	t.Helper()
	require.NotNil(t, h.Open, "the harness needs an Open function")
	require.GreaterOrEqual(t, h.Parallel, 0, "the harness's Parallel must not be negative")
	tiers, err := h.Open(h.Address, newNamespace())
	require.NoError(t, err, "opening a client")
	offered := survey(t, h, tiers)

	var wg sync.WaitGroup
	defer wg.Wait()
	slots := make(chan struct{}, cmp.Or(h.Parallel, 16))
	start := func(group string, c testCase, addLocal bool) {
		if c.needs&^offered != 0 {
			return
		}
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			t.Run(group+"/"+c.name, func(t *testing.T) {
				s := &scene{T: t, h: h, offered: offered, namespace: newNamespace(), addLocal: addLocal}
				t.Cleanup(s.background.Wait)
				c.run(s)
			})
		})
	}

	// The slowest cases come first, so that the quick ones fill the gaps.
	lone := len(tiers) == 1
	for _, c := range slices.Concat(faultCases, processCases, lockCases, kindCases) {
		start("Pipeline", c, lone)
		if lone && c.alsoAlone {
			start("WithoutLocal", c, false)
		}
	}
	if lone {
		for _, c := range slices.Concat(expiryCases, grantCases, queueCases, inspectCases, modelCases) {
			start("Conn", c, false)
		}
	}
}

// A testCase checks one property, and is named for it.
type testCase struct {
	name  string
	run   func(*scene)
	needs need
	// alsoAlone repeats the case without the local tier, which hides a process's
	// contention from the backend.
	alsoAlone bool
}

// A need is something that a case cannot do without: a [Feature], or what the
// suite finds out for itself.
type need uint16

const (
	needTokens = need(Tokens)
	needPush   = need(Push)
	needFIFO   = need(FIFO)
	needShares = need(Shares)
	needMarks  = need(Marks)
)

const (
	needSemaphores need = 1 << (8 + iota)
	needInspector
	needProcesses
	needLink
	needCount
	needWipe
)

// survey returns the needs that the harness and all of its backends meet.
func survey(t *testing.T, h Harness, tiers []tiered.Tier) need {
	t.Helper()
	lacks := need(h.Lacks)
	lackIf := func(missing bool, n need) {
		if missing {
			lacks |= n
		}
	}
	lackIf(h.Lacks&Shares != 0, needSemaphores)
	lackIf(h.InProcess, needProcesses)
	lackIf(h.Link == nil, needLink)
	lackIf(h.Count == nil, needCount)
	lackIf(h.Wipe == nil, needWipe)

	backends := backendsOf(tiers)
	require.NotEmpty(t, backends, "Open must return at least one tiered.Backend")
	for _, b := range backends {
		conn, err := b.Connect(&hintLog{})
		require.NoError(t, err, "connecting to %s", b.Name())
		_, inspects := conn.(tiered.Inspector)
		lackIf(!inspects, needInspector)
		lackIf(conn.Traits().NoSemaphores, needSemaphores)
		require.NoError(t, conn.Close(), "closing an unused Conn of %s", b.Name())
	}
	return ^lacks
}

func backendsOf(tiers []tiered.Tier) []tiered.Backend {
	var backends []tiered.Backend
	for _, tier := range tiers {
		if b, ok := tier.(tiered.Backend); ok {
			backends = append(backends, b)
		}
	}
	return backends
}

func newNamespace() string { return "t" + strings.ToLower(rand.Text()[:12]) }

// A scene is one run of one case. What it opens is closed when the case ends.
type scene struct {
	*testing.T
	h         Harness
	offered   need
	namespace string
	// addLocal puts a local tier before the tiers that the harness opens.
	addLocal bool
	// background has the case's goroutines. They end with the test's context.
	background sync.WaitGroup
}

func (s *scene) has(n need) bool { return n&^s.offered == 0 }

// shortLease is for cases that wait for a lease to run out, or must outlast one.
func (s *scene) shortLease() time.Duration { return max(s.h.MinLease, 2*time.Second) }

// link returns an address whose clients can be disturbed.
func (s *scene) link() (string, Faults) { return s.h.Link(s.T, s.h.Address) }

// open returns the tiers of a new client.
func (s *scene) open(address string) []tiered.Tier {
	s.Helper()
	tiers, err := s.h.Open(address, s.namespace)
	require.NoError(s, err, "opening a client")
	return withLocal(tiers, s.addLocal)
}

func withLocal(tiers []tiered.Tier, add bool) []tiered.Tier {
	if add {
		return append([]tiered.Tier{local.New()}, tiers...)
	}
	return tiers
}

// eventually waits for cond, which runs on the test's goroutine and so may fail
// the test.
func (s *scene) eventually(what string, cond func() bool) {
	s.Helper()
	for deadline := time.Now().Add(patience + s.h.MinLease); !cond(); time.Sleep(pollEvery) {
		require.True(s, time.Now().Before(deadline), "gave up waiting until %s", what)
	}
}

// throughout runs check again and again for d.
func throughout(d time.Duration, check func()) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(d / 10) {
		check()
	}
}

// async runs fn in the background and delivers its result.
func async[T any](s *scene, fn func() T) <-chan T {
	ch := make(chan T, 1)
	s.background.Go(func() { ch <- fn() })
	return ch
}

// await receives from ch, or fails the test.
func await[T any](s *scene, what string, ch <-chan T) T {
	s.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience + s.h.MinLease):
		require.FailNow(s, "gave up waiting until "+what)
		panic("unreachable")
	}
}
