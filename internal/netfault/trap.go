package netfault

import (
	"bytes"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Forever is the delay that only [Trap.Release] ends.
const Forever time.Duration = math.MaxInt64

// A Match picks requests by their bytes. A proxy calls its matches one at a
// time, under its lock: they may keep state, and must not call the proxy.
type Match func(request []byte) bool

// Any matches every request.
func Any([]byte) bool { return true }

// Contains matches requests that hold text, whatever its case.
func Contains(text string) Match {
	want := bytes.ToLower([]byte(text))
	return func(request []byte) bool { return bytes.Contains(bytes.ToLower(request), want) }
}

// A Trap catches the next request that matches, or the reply to it, once.
// Traffic behind the catch waits for it; other connections are not affected.
type Trap struct {
	proxy   *Proxy
	match   Match
	catches Direction
	drop    bool
	delay   time.Duration

	link     *link // set before sprung is closed
	sprung   chan struct{}
	released chan struct{}
	release  sync.Once
}

// DropRequest cuts the connection instead of delivering the next request that
// matches. The server never sees it.
func (p *Proxy) DropRequest(m Match) *Trap {
	return p.set(&Trap{match: m, catches: ToServer, drop: true})
}

// DropReply delivers the next request that matches, waits for the reply, and
// cuts the connection instead of delivering that. For a reply that goes missing
// in silence, use [Proxy.DelayReply] with [Forever].
func (p *Proxy) DropReply(m Match) *Trap {
	return p.set(&Trap{match: m, catches: ToClient, drop: true})
}

// DelayRequest keeps the next request that matches for d, or until
// [Trap.Release]. It then lands even if the client has hung up.
func (p *Proxy) DelayRequest(m Match, d time.Duration) *Trap {
	return p.set(&Trap{match: m, catches: ToServer, delay: d})
}

// DelayReply delivers the next request that matches, and keeps the reply for d,
// or until [Trap.Release].
func (p *Proxy) DelayReply(m Match, d time.Duration) *Trap {
	return p.set(&Trap{match: m, catches: ToClient, delay: d})
}

// Sprung is closed once the trap has caught its request or reply. A test should
// check it, or it may pass without the fault having happened.
func (t *Trap) Sprung() <-chan struct{} { return t.sprung }

// Release ends the delay, or disarms a trap that has not matched yet.
func (t *Trap) Release() {
	t.release.Do(func() { close(t.released) })
	p := t.proxy
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = slices.DeleteFunc(p.traps, func(other *Trap) bool { return other == t })
}

// HangUp closes the client's side of the connection on which the trap sprang,
// so that the client sees a failure while its delayed request is yet to land.
// It waits for the trap to spring.
func (t *Trap) HangUp() {
	<-t.sprung
	_ = t.link.client.Close()
}

func (t *Trap) spring(l *link) {
	t.link = l
	close(t.sprung) // first, so that a client that sees the cut also sees this
	if t.drop {
		l.cut()
		return
	}
	select {
	case <-time.After(t.delay):
	case <-t.released:
	case <-l.ctx.Done():
	}
}

func (p *Proxy) set(t *Trap) *Trap {
	t.proxy, t.sprung, t.released = p, make(chan struct{}), make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = append(p.traps, t)
	return t
}

func (p *Proxy) takeTrap(request []byte) *Trap {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i, t := range p.traps {
		if t.match(request) {
			p.traps = slices.Delete(p.traps, i, i+1)
			return t
		}
	}
	return nil
}

// A Counter counts the requests that match.
type Counter struct {
	match Match
	n     atomic.Int64
}

// Count starts counting the requests that match, delivered or not.
func (p *Proxy) Count(m Match) *Counter {
	c := &Counter{match: m}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.counters = append(p.counters, c)
	return c
}

// Load returns the count so far.
func (c *Counter) Load() int { return int(c.n.Load()) }

func (p *Proxy) count(request []byte) {
	p.requests.Add(1)
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.counters {
		if c.match(request) {
			c.n.Add(1)
		}
	}
}
