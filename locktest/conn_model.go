package locktest

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// modelCases send the same random ops to the backend and to a [Memory].
var modelCases = []testCase{
	{name: "AgreesWithMemory/seed1", run: func(s *scene) { agreesWithMemory(s, 1) }},
	{name: "AgreesWithMemory/seed2", run: func(s *scene) { agreesWithMemory(s, 2) }},
}

// A comparison is a random walk that a backend and the model take together.
type comparison struct {
	s      *scene
	rand   *rand.Rand
	probes []*probe
	model  *probe

	holders, waiters []request // waiters in order of arrival
	// fences has, by key and share, the greatest fence granted so far.
	fences map[string]map[tiered.Share]int64
	trace  []string
}

func agreesWithMemory(s *scene, seed uint64) {
	c := &comparison{
		s:      s,
		rand:   rand.New(rand.NewPCG(seed, seed)),
		probes: []*probe{s.probe(), s.probe()},
		model:  s.probeOf(NewMemory()),
		fences: map[string]map[tiered.Share]int64{"x": {}, "y": {}},
	}
	defer func() {
		if s.Failed() {
			s.Errorf("the last ops, and the model's answers:\n%s", strings.Join(c.trace[max(0, len(c.trace)-40):], "\n"))
		}
	}()
	for range 150 {
		c.step()
	}
}

func (c *comparison) step() {
	switch n := c.rand.IntN(10); {
	case n < 4 && len(c.holders)+len(c.waiters) < 8:
		c.arrive()
	case n < 7 && len(c.holders) > 0:
		c.leave(&c.holders)
	case n < 8 && len(c.waiters) > 0:
		c.leave(&c.waiters)
	case n < 9 && len(c.holders) > 0:
		holder := pick(c.rand, c.holders...)
		c.compare(holder, tiered.Renew)
	case c.s.has(needMarks):
		c.compare(c.newRequest(exclusive).withValue(1+c.rand.Int64N(int64(1+len(c.trace)))), tiered.Mark)
	}
}

func (c *comparison) newRequest(share tiered.Share) request {
	return pick(c.rand, c.probes...).request(pick(c.rand, "x", "y"), share)
}

func (c *comparison) arrive() {
	r := c.newRequest(exclusive)
	switch whole := c.rand.IntN(4) == 0; {
	case whole:
	case r.Key == "y" && c.s.has(needSemaphores):
		r.Share = tiered.Share{Weight: 1 + c.rand.Int32N(3), Capacity: pick[int32](c.rand, 4, 4, 4, 4, 4, 3)}
	case c.s.has(needShares):
		r.Share = reader
	}
	kind := tiered.Try
	if c.s.has(needFIFO) { // Without it, the model cannot say who is next.
		kind = pick(c.rand, tiered.Try, tiered.Acquire, tiered.Acquire)
	}
	switch result := c.compare(r, kind); result.Status {
	case tiered.OK:
		c.granted(r, result.Fence)
	case tiered.Queued:
		c.waiters = append(c.waiters, r)
	case tiered.Refused:
		require.ErrorIs(c.s, result.Err, tiered.ErrCapacity)
		r.do(tiered.Release)
	default:
	}
}

// leave releases one of the requests, and has the key's waiters look again. A
// backend may grant on release, or when the waiter comes back; once all have
// come back, the two cannot be told apart.
func (c *comparison) leave(from *[]request) {
	i := c.rand.IntN(len(*from))
	gone := (*from)[i]
	*from = slices.Delete(*from, i, i+1)
	c.compare(gone, tiered.Release)

	c.waiters = slices.DeleteFunc(c.waiters, func(w request) bool {
		if w.Key != gone.Key {
			return false
		}
		if c.ask(w, tiered.Acquire) == tiered.Queued {
			w.expect(tiered.Acquire, tiered.Queued)
			return false
		}
		c.granted(w, w.acquire().Fence)
		return true
	})
}

func (c *comparison) granted(r request, fence int64) {
	c.holders = append(c.holders, r)
	if !c.s.has(needTokens) {
		return
	}
	fences := c.fences[r.Key]
	for share, earlier := range fences {
		if share.Exclusive() || share.Capacity != r.Share.Capacity || share.Weight+r.Share.Weight > share.Capacity {
			require.Greater(c.s, fence, earlier, "the fence of %s", describe(r.op(tiered.Acquire)))
		}
	}
	fences[r.Share] = max(fences[r.Share], fence)
}

// compare requires the backend to answer as the model does.
func (c *comparison) compare(r request, kind tiered.OpKind) tiered.Result {
	return r.expect(kind, c.ask(r, kind))
}

// ask returns the model's answer.
func (c *comparison) ask(r request, kind tiered.OpKind) tiered.Status {
	status := c.model.exec(r.op(kind))[0].Status
	c.trace = append(c.trace, describe(r.op(kind))+": "+statusNames[status])
	return status
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }
