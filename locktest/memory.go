package locktest

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// Memory is a lock service that lives in the test's own process. Pipelines that
// share one behave like separate processes that share a server.
//
// It starts no goroutines. To use it in a [testing/synctest] bubble, make it
// there.
type Memory struct {
	name string

	mu     sync.Mutex
	store  store
	conns  map[*memoryConn]struct{}
	outage Outage
	// changed is closed and replaced whenever a silenced call should look again.
	changed chan struct{}
}

// An Option configures a [Memory].
type Option func(*Memory)

// Name sets the name by which policies pick the tier. The default is "memory".
func Name(name string) Option { return func(m *Memory) { m.name = name } }

// NewMemory returns an empty lock service.
func NewMemory(opts ...Option) *Memory {
	m := &Memory{
		name:    "memory",
		conns:   map[*memoryConn]struct{}{},
		changed: make(chan struct{}),
	}
	m.store.reset()
	for _, opt := range opts {
		opt(m)
	}
	return m
}

// Name implements [tiered.Tier].
func (m *Memory) Name() string { return m.name }

// Connect implements [tiered.Backend]. The Conn is a [tiered.Inspector].
func (m *Memory) Connect(hints tiered.Hints) (tiered.Conn, error) {
	c := &memoryConn{m: m, hints: hints}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.conns[c] = struct{}{}
	return c, nil
}

// Lose takes key away from its holders, and reports whether it had any. Others
// can take the key at once. The holders' contexts end with [tiered.ErrLost] a
// moment later, so wait for that rather than checking right away.
func (m *Memory) Lose(key string) bool {
	m.mu.Lock()
	defer m.unlockAndWake()
	return m.store.lose(key, time.Now())
}

// Wipe forgets every grant, queue and mark, like a server that restarts empty.
// Holders are told as by [Memory.Lose], and tokens go on rising.
func (m *Memory) Wipe() {
	m.mu.Lock()
	m.store.reset()
	m.mu.Unlock()
	m.wakeAll()
}

// An Outage is a way for a [Memory] to be unreachable.
type Outage uint8

const (
	// NoOutage is normal service.
	NoOutage Outage = iota
	// Failing answers every request with [ErrOutage], like a server that is down.
	Failing
	// Silent answers nothing until the outage is over, like a broken network.
	Silent
)

// ErrOutage is the cause of the errors that a [Failing] outage brings about.
var ErrOutage = errors.New("locktest: simulated outage")

var errConnClosed = errors.New("locktest: connection is closed")

// SetOutage starts or ends an outage for all pipelines. Grants are kept
// meanwhile, and expire as usual.
func (m *Memory) SetOutage(o Outage) {
	m.mu.Lock()
	m.outage = o
	m.broadcast()
	m.mu.Unlock()
	m.wakeAll()
}

// broadcast needs m.mu.
func (m *Memory) broadcast() {
	close(m.changed)
	m.changed = make(chan struct{})
}

// reachable reports whether hints get through to c. It needs m.mu.
func (m *Memory) reachable(c *memoryConn) bool {
	_, open := m.conns[c]
	return open && m.outage == NoOutage
}

// unlockAndWake releases m.mu and then sends the hints that the store has asked
// for, so that no foreign code runs under the mutex.
func (m *Memory) unlockAndWake() {
	due := slices.DeleteFunc(m.store.takeHints(), func(h hint) bool { return !m.reachable(h.conn) })
	m.mu.Unlock()
	for _, h := range due {
		h.conn.hints.Wake(h.owner)
	}
}

func (m *Memory) wakeAll() {
	m.mu.Lock()
	conns := slices.DeleteFunc(slices.Collect(maps.Keys(m.conns)), func(c *memoryConn) bool { return !m.reachable(c) })
	m.mu.Unlock()
	for _, c := range conns {
		c.hints.WakeAll()
	}
}

type memoryConn struct {
	m     *Memory
	hints tiered.Hints
}

// request runs fn on the store, atomically, if and when the service can be
// reached.
func (c *memoryConn) request(ctx context.Context, fn func(s *store, now time.Time)) error {
	m := c.m
	m.mu.Lock()
	defer m.unlockAndWake()
	for {
		_, open := m.conns[c]
		switch {
		case !open:
			return errConnClosed
		case ctx.Err() != nil:
			return ctx.Err()
		case m.outage == Failing:
			return ErrOutage
		case m.outage == NoOutage:
			fn(&m.store, time.Now())
			return nil
		}
		changed := m.changed
		m.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
}

func (c *memoryConn) Traits() tiered.Traits { return tiered.Traits{} }

func (c *memoryConn) Exec(ctx context.Context, ops []tiered.Op) (results []tiered.Result, err error) {
	err = c.request(ctx, func(s *store, now time.Time) {
		results = make([]tiered.Result, len(ops))
		for i, op := range ops {
			results[i] = s.apply(c, op, now)
		}
	})
	return results, err
}

func (c *memoryConn) List(ctx context.Context, prefix string) (locks []tiered.LockInfo, err error) {
	err = c.request(ctx, func(s *store, now time.Time) {
		for _, key := range slices.Sorted(maps.Keys(s.lines)) {
			if !strings.HasPrefix(key, prefix) {
				continue
			}
			if info := s.describe(key, now); len(info.Holders)+info.Waiters > 0 {
				locks = append(locks, info)
			}
		}
	})
	return locks, err
}

func (c *memoryConn) Revoke(ctx context.Context, key, owner string) (held bool, err error) {
	err = c.request(ctx, func(s *store, now time.Time) { held = s.revoke(key, owner, now) })
	return held, err
}

func (c *memoryConn) Diagnose(ctx context.Context) (findings []tiered.Finding, err error) {
	err = c.request(ctx, func(*store, time.Time) {
		findings = []tiered.Finding{{
			Check:    "scope",
			Severity: tiered.Warning,
			Detail:   "locks are kept in memory and exclude no other process; use a real backend outside tests",
		}}
	})
	return findings, err
}

func (c *memoryConn) Close() error {
	c.m.mu.Lock()
	defer c.m.mu.Unlock()
	delete(c.m.conns, c)
	c.m.broadcast()
	return nil
}
