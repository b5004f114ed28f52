package redis

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// maxMerged bounds the ops that a member sends at once.
	maxMerged = 2048
	// maxBacklog bounds the ops that wait for a member, and those that it owes its server.
	maxBacklog = 8192
)

var errBacklog = errors.New("redis: the server has fallen behind the others")

// A member is one server of a quorum. Nobody waits for the slowest, so it must keep its
// ops in order by itself: it sends one batch at a time, made of all that have piled up.
type member struct {
	conn *conn
	// lagging is set from when the server has kept a ballot waiting until it answers.
	lagging atomic.Bool

	mu      sync.Mutex
	errands []errand
	backlog int // ops in errands
	closed  bool
	abort   context.CancelFunc // of the batch under way

	start   sync.Once
	more    chan struct{}
	closing chan struct{}
	done    chan struct{}

	// The rest belongs to work. A quorum hides a member's failures from the pipeline, so
	// the member does the clean-up that they call for.
	owed     []tiered.Op     // releases that failed
	doubtful map[string]bool // owners whose requests failed
}

// An errand is some ops for a member, and the ballot that wants their results, if any.
type errand struct {
	ops    []tiered.Op
	ballot *ballot
}

func newMember(c *conn) *member {
	return &member{
		conn: c, abort: func() {}, doubtful: map[string]bool{},
		more: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
	}
}

// submit queues an errand. If too many have piled up, the oldest is given up.
func (m *member) submit(e errand) {
	m.start.Do(func() { go m.work() })
	m.mu.Lock()
	if m.closed {
		m.mu.Unlock()
		e.fail(m, tiered.ErrClosed)
		return
	}
	m.errands, m.backlog = append(m.errands, e), m.backlog+len(e.ops)
	var dropped []errand
	for m.backlog > maxBacklog {
		dropped, m.backlog = append(dropped, m.errands[0]), m.backlog-len(m.errands[0].ops)
		m.errands[0], m.errands = errand{}, m.errands[1:]
		m.abort() // Its grants must not be noted after their releases have been dropped.
	}
	m.mu.Unlock()
	signal(m.more)
	for _, e := range dropped {
		m.conn.giveUp(e.ops)
		e.fail(m, errBacklog)
	}
}

func (e errand) fail(m *member, err error) {
	if e.ballot != nil {
		e.ballot.vote(m, slices.Repeat([]tiered.Result{{Status: tiered.Failed, Err: err}}, len(e.ops)))
	}
}

// work sends errands until the member is closed and has none left.
func (m *member) work() {
	defer close(m.done)
	for {
		var retry <-chan time.Time
		if len(m.owed) > 0 {
			retry = time.After(stragglerLimit)
		}
		select {
		case <-m.more:
		case <-retry:
		case <-m.closing:
			for m.sendNext() {
				continue
			}
			return
		}
		for m.sendNext() {
			continue
		}
	}
}

// sendNext sends a batch, if there is anything to send, and reports whether more errands wait.
func (m *member) sendNext() bool {
	ctx, cancel := context.WithTimeout(m.conn.life, reportTimeout)
	defer cancel()

	m.mu.Lock()
	n := 0
	for size := 0; n < len(m.errands) && size < maxMerged; n++ {
		size += len(m.errands[n].ops)
		m.backlog -= len(m.errands[n].ops)
	}
	errands := slices.Clone(m.errands[:n])
	m.errands, m.abort = slices.Delete(m.errands, 0, n), cancel
	more := len(m.errands) > 0
	m.mu.Unlock()

	if n > 0 || len(m.owed) > 0 {
		m.send(ctx, errands)
	}
	return more
}

func (m *member) send(ctx context.Context, errands []errand) {
	// While the server is down, a few of the releases that it is owed are enough to try.
	repaid := min(len(m.owed), 256)
	ops := slices.Clone(m.owed[:repaid])
	m.owed = m.owed[repaid:]
	for _, e := range errands {
		ops = append(ops, e.ops...)
	}
	for i := range ops {
		if ops[i].Kind == tiered.Release && m.doubtful[ops[i].Owner] {
			ops[i].Doubt = true
			delete(m.doubtful, ops[i].Owner)
		}
	}

	results, err := m.conn.Exec(ctx, ops)
	if err != nil {
		results = make([]tiered.Result, len(ops))
		failAll(results, err)
	}
	for i, r := range results {
		switch op := &ops[i]; {
		case r.Status != tiered.Failed:
			m.lagging.Store(false)
		case op.Kind == tiered.Release && len(m.owed) < maxBacklog:
			m.owed = append(m.owed, *op)
		case grants(op.Kind):
			if len(m.doubtful) >= maxBacklog { // What these may have taken ends with its lease.
				clear(m.doubtful)
			}
			m.doubtful[op.Owner] = true
		}
	}
	results = results[repaid:]
	for _, e := range errands {
		if e.ballot != nil {
			e.ballot.vote(m, results[:len(e.ops)])
		}
		results = results[len(e.ops):]
	}
}

// close gives the releases that a majority has answered a moment to reach this server too.
func (m *member) close() error {
	m.start.Do(func() { close(m.done) })
	m.mu.Lock()
	if !m.closed {
		m.closed = true
		close(m.closing)
	}
	m.mu.Unlock()
	select {
	case <-m.done:
	case <-time.After(closeTimeout):
	}
	return m.conn.Close()
}
