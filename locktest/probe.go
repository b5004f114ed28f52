package locktest

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

// key is the lock of the cases that need only one.
const key = "order:42"

var (
	exclusive = tiered.Share{}
	reader    = tiered.Share{Weight: 1, Capacity: tiered.ReadCapacity}
)

// A probe drives a [tiered.Conn] by hand, with no pipeline in between.
type probe struct {
	s        *scene
	conn     tiered.Conn
	hints    *hintLog
	maxBatch int
	timer    func(start time.Time) // see [scene.timer]
	// lease goes into the requests made from now on.
	lease time.Duration
	// close stands for the client's death, since closing a Conn frees nothing.
	close func() error
}

// probe connects to the scene's last backend.
func (s *scene) probe() *probe { return s.probeAt(s.h.Address) }

func (s *scene) probeAt(address string) *probe {
	backends := backendsOf(s.open(address))
	p := s.probeOf(backends[len(backends)-1])
	p.timer = s.timer(address)
	return p
}

func (s *scene) probeOf(b tiered.Backend) *probe {
	p := &probe{s: s, hints: &hintLog{}, lease: longLease, timer: s.stalledSince}
	var err error
	p.conn, err = b.Connect(p.hints)
	require.NoError(s, err)
	p.maxBatch = cmp.Or(p.conn.Traits().MaxBatch, 256)
	p.close = sync.OnceValue(p.conn.Close)
	s.Cleanup(func() { require.NoError(s, p.close()) })
	return p
}

// exec performs ops on distinct keys. Like a pipeline, it splits them into
// batches and repeats those that fail.
func (p *probe) exec(ops ...tiered.Op) []tiered.Result {
	var results []tiered.Result
	for batch := range slices.Chunk(ops, p.maxBatch) {
		results = append(results, p.execBatch(batch, time.Now().Add(patience))...)
	}
	return results
}

func (p *probe) execBatch(ops []tiered.Op, deadline time.Time) []tiered.Result {
	ctx, cancel := context.WithTimeout(p.s.Context(), patience/2)
	defer cancel()
	start := time.Now()
	results, err := p.conn.Exec(ctx, slices.Clone(ops))
	p.timer(start)
	if err != nil {
		results = slices.Repeat([]tiered.Result{{Status: tiered.Failed, Err: err}}, len(ops))
	}
	require.Len(p.s, results, len(ops), "Exec must return one Result for each op")

	var again []tiered.Op
	var at []int
	for i, r := range results {
		if r.Status == tiered.Failed || r.Status == tiered.Refused {
			require.Error(p.s, r.Err, "%s without a cause", statusNames[r.Status])
		}
		if r.Status == tiered.Failed {
			require.True(p.s, time.Now().Before(deadline), "%s keeps failing: %v", describe(ops[i]), r.Err)
			again, at = append(again, ops[i]), append(at, i)
			again[len(again)-1].Doubt = true
		}
	}
	if len(again) > 0 {
		time.Sleep(pollEvery)
		for i, r := range p.execBatch(again, deadline) {
			results[at[i]] = r
		}
	}
	return results
}

// expect performs ops and requires one status for all of them.
func (p *probe) expect(want tiered.Status, ops ...tiered.Op) []tiered.Result {
	results := p.exec(ops...)
	for i, r := range results {
		requireStatus(p.s, want, ops[i], r)
	}
	return results
}

func (p *probe) inspector() tiered.Inspector {
	inspector, ok := p.conn.(tiered.Inspector)
	require.True(p.s, ok, "some Conns of the backend are Inspectors, and some are not")
	return inspector
}

func (p *probe) list(prefix string) []tiered.LockInfo {
	ctx, cancel := context.WithTimeout(p.s.Context(), patience)
	defer cancel()
	locks, err := p.inspector().List(ctx, prefix)
	require.NoError(p.s, err)
	return locks
}

func (p *probe) revoke(key, owner string) bool {
	ctx, cancel := context.WithTimeout(p.s.Context(), patience)
	defer cancel()
	held, err := p.inspector().Revoke(ctx, key, owner)
	require.NoError(p.s, err)
	return held
}

// A request is one owner's dealings with one key.
type request struct {
	p *probe
	tiered.Op
}

func (p *probe) request(key string, share tiered.Share) request {
	// The id has every kind of character that the contract allows.
	owner := "test-host_1.4711." + rand.Text()
	return request{p: p, Op: tiered.Op{Key: key, Owner: owner, Share: share, Lease: p.lease}}
}

// take returns a request that holds key, and its fence.
func (p *probe) take(key string, share tiered.Share) (request, int64) {
	r := p.request(key, share)
	return r, r.expect(tiered.Try, tiered.OK).Fence
}

// enqueue returns a request that waits for key.
func (p *probe) enqueue(share tiered.Share) request {
	r := p.request(key, share)
	r.expect(tiered.Acquire, tiered.Queued)
	return r
}

// requireBusy checks that a newcomer cannot take the share.
func (p *probe) requireBusy(share tiered.Share) {
	p.request(key, share).expect(tiered.Try, tiered.Busy)
}

// requireFree checks that a newcomer can take the key, and returns its fence.
func (p *probe) requireFree() int64 {
	r, fence := p.take(key, exclusive)
	r.release()
	return fence
}

func (r request) op(kind tiered.OpKind) tiered.Op {
	r.Kind = kind
	return r.Op
}

func (r request) withValue(v int64) request {
	r.Value = v
	return r
}

func (r request) inDoubt() request {
	r.Doubt = true
	return r
}

func (r request) do(kind tiered.OpKind) tiered.Result {
	return r.p.exec(r.op(kind))[0]
}

func (r request) expect(kind tiered.OpKind, want tiered.Status) tiered.Result {
	return r.p.expect(want, r.op(kind))[0]
}

func (r request) release() {
	r.expect(tiered.Release, tiered.OK)
}

// acquire repeats Acquire until it is granted. Meanwhile it keeps the places of
// the requests behind it, and checks that none of them gets ahead.
func (r request) acquire(behind ...request) tiered.Result {
	var result tiered.Result
	r.p.s.eventually(fmt.Sprintf("%s is granted", describe(r.op(tiered.Acquire))), func() bool {
		for _, later := range slices.Backward(behind) {
			later.expect(tiered.Acquire, tiered.Queued)
		}
		if result = r.do(tiered.Acquire); result.Status == tiered.OK {
			return true
		}
		requireStatus(r.p.s, tiered.Queued, r.op(tiered.Acquire), result)
		return false
	})
	return result
}

// requests returns a new exclusive request for each key.
func (p *probe) requests(keys []string) []request {
	rs := make([]request, len(keys))
	for i, k := range keys {
		rs[i] = p.request(k, exclusive)
	}
	return rs
}

func opsOf(kind tiered.OpKind, rs []request) []tiered.Op {
	ops := make([]tiered.Op, len(rs))
	for i, r := range rs {
		ops[i] = r.op(kind)
	}
	return ops
}

func numberedKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = fmt.Sprintf("item:%04d", i)
	}
	return keys
}

var (
	kindNames = map[tiered.OpKind]string{
		tiered.Try: "Try", tiered.Acquire: "Acquire", tiered.Renew: "Renew",
		tiered.Release: "Release", tiered.Raise: "Raise", tiered.Mark: "Mark",
	}
	statusNames = map[tiered.Status]string{
		tiered.Failed: "Failed", tiered.Refused: "Refused", tiered.OK: "OK",
		tiered.Queued: "Queued", tiered.Busy: "Busy", tiered.Gone: "Gone",
	}
)

func describe(op tiered.Op) string {
	return fmt.Sprintf("%s(%.40q, owner %s, share %d/%d, value %d)",
		kindNames[op.Kind], op.Key, op.Owner, op.Share.Weight, op.Share.Capacity, op.Value)
}

// requireStatus checks the status of a result, and the fields that come with it.
func requireStatus(s *scene, want tiered.Status, op tiered.Op, got tiered.Result) {
	if got.Status != want {
		require.FailNow(s, fmt.Sprintf("%s was answered %s, want %s (cause: %v)", describe(op), statusNames[got.Status], statusNames[want], got.Err))
	}
	granted := want == tiered.OK && (op.Kind == tiered.Try || op.Kind == tiered.Acquire)
	if granted || want == tiered.OK && op.Kind == tiered.Renew {
		require.Positive(s, got.Valid, "Valid of %s", describe(op))
	}
	if granted && s.has(needTokens) {
		require.Positive(s, got.Fence, "Fence of %s", describe(op))
		require.Less(s, got.Fence, int64(tiered.MaxFence), "Fence of %s", describe(op))
	}
}

// A hintLog is the [tiered.Hints] of a probe.
type hintLog struct {
	mu     sync.Mutex
	owners []string
	all    bool
}

func (h *hintLog) Wake(owner string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.owners = append(h.owners, owner)
}

func (h *hintLog) WakeAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.all = true
}

// take reports whether the owner was woken since the last call, by name or along
// with everybody.
func (h *hintLog) take(owner string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	woken := h.all || slices.Contains(h.owners, owner)
	h.owners, h.all = nil, false
	return woken
}
