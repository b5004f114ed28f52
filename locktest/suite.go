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

	"github.com/tierlock/tierlock/tiered"
)

const (
	// patience bounds every wait for something that must happen. It is far above
	// what a correct tier needs, so that a busy machine fails nothing.
	patience = 20 * time.Second
	// longLease outlasts patience: a key that comes free under it was released,
	// and did not merely expire.
	longLease = 3 * patience
	// briefLease is the first choice for cases that wait for a lease to run out.
	briefLease = 2 * time.Second
	// answerTimeout is how long a pipeline waits for a backend's answer.
	answerTimeout = 2 * time.Second
	// pollEvery paces the waits for which there is no signal.
	pollEvery = 20 * time.Millisecond
)

// Run checks that the tiers which h opens keep the library's promises. Each case
// is a subtest with a namespace of its own. The cases mostly sleep, so they run
// concurrently whatever -parallel says. Those that do not apply are left out,
// not skipped.
//
// No lease can be kept on a machine that stands still. So if a case fails, and
// the process or the server was seen to stall for long enough to explain that,
// the failure is logged and the case is played again with longer leases, twice at
// most.
func Run(t *testing.T, h Harness) {
	t.Helper()
	var wg sync.WaitGroup
	defer wg.Wait()
	parts := cast(t, h)
	slots := make(chan struct{}, cmp.Or(h.Parallel, 16))
	for _, p := range parts {
		slots <- struct{}{}
		wg.Go(func() {
			defer func() { <-slots }()
			t.Run(p.path, func(t *testing.T) {
				if failure := p.judge(t); failure != "" {
					t.Error(failure)
				}
			})
		})
	}
}

// A part is a case as it applies to one harness.
type part struct {
	path    string
	run     func(*scene)
	h       Harness
	offered need
	// addLocal puts a local tier before the tiers that the harness opens.
	addLocal bool
}

// cast returns the parts that apply to h. The slowest come first, so that the
// quick ones fill the gaps.
func cast(t *testing.T, h Harness) []part {
	t.Helper()
	require.NotNil(t, h.Open, "the harness needs an Open function")
	require.GreaterOrEqual(t, h.Parallel, 0, "the harness's Parallel must not be negative")
	tiers, err := h.Open(h.Address, newNamespace())
	require.NoError(t, err, "opening a client")
	offered := survey(t, h, tiers)

	var parts []part
	add := func(group string, c testCase, addLocal bool) {
		if c.needs&^offered == 0 {
			parts = append(parts, part{path: group + "/" + c.name, run: c.run, h: h, offered: offered, addLocal: addLocal})
		}
	}
	lone := len(tiers) == 1
	for _, c := range slices.Concat(faultCases, processCases, lockCases, kindCases) {
		add("Pipeline", c, lone)
		if lone && c.alsoAlone {
			add("WithoutLocal", c, false)
		}
	}
	if lone {
		for _, c := range slices.Concat(expiryCases, grantCases, queueCases, inspectCases, modelCases) {
			add("Conn", c, false)
		}
	}
	return parts
}

// judge returns why the part fails, or nothing if it passes.
func (p part) judge(t *testing.T) string {
	t.Helper()
	for lease := briefLease; ; lease *= 2 {
		s := p.play(t, lease)
		stall, excused := s.excuse()
		if !s.Failed() || !excused || lease == 4*briefLease {
			return s.report()
		}
		t.Logf("playing the case again, because a stall of %v may explain this:\n%s", stall, s.report())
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
	needOneBackend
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
	lackIf(len(backends) > 1, needOneBackend)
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
