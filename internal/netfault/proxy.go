// Package netfault is a loopback TCP proxy that makes the network between a
// client and its server slow, silent or treacherous.
//
//	proxy := netfault.New(t, server.Addr())
//	client := connect(proxy.Addr())
//	trap := proxy.DropReply(netfault.Contains("COMMIT"))
//
// The proxy knows no protocol. A request is what one read from the client
// returns, so a pipeline written at once is one request. Its reply is whatever
// the server sends next on that connection.
//
// Toxiproxy does not fit here: it counts latency in whole milliseconds, and
// cannot tie the fate of a reply to the content of its request.
package netfault

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// A Direction selects one or both halves of every connection.
type Direction uint8

// The directions of traffic.
const (
	ToServer Direction = 1 << iota
	ToClient
	Both = ToServer | ToClient
)

// A Proxy forwards connections to one server. It is safe for concurrent use.
type Proxy struct {
	target   string
	listener net.Listener
	stop     context.CancelFunc
	workers  sync.WaitGroup

	latency  atomic.Int64 // a time.Duration
	requests atomic.Int64

	mu        sync.Mutex
	links     map[*link]struct{}
	held      Direction
	discarded Direction
	changed   chan struct{} // closed and replaced when held or discarded changes
	refusing  bool
	traps     []*Trap // set, and not yet matched
	counters  []*Counter
}

// Listen starts a proxy to target on a free loopback port.
func Listen(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("netfault: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	p := &Proxy{
		target:   target,
		listener: listener,
		stop:     stop,
		links:    make(map[*link]struct{}),
		changed:  make(chan struct{}),
	}
	p.workers.Go(func() { p.accept(ctx) })
	return p, nil
}

// New starts a proxy to target that is closed when the test ends.
func New(tb testing.TB, target string) *Proxy {
	tb.Helper()
	p, err := Listen(target)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(p.Close)
	return p
}

// Addr returns the host and port for clients to dial.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Close cuts all connections and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.stop()
	_ = p.listener.Close()
	p.workers.Wait()
}

// SetLatency delays traffic by d in each direction, so that a round trip grows
// by twice d. Data in flight does not hold up the data behind it.
func (p *Proxy) SetLatency(d time.Duration) { p.latency.Store(int64(d)) }

// Hold silences a direction of all connections, new ones included. As after a
// short partition, [Proxy.Heal] delivers everything, even if its sender has
// hung up since.
func (p *Proxy) Hold(d Direction) {
	p.change(func() { p.held |= d })
}

// Discard silences a direction of all connections, new ones included, and
// throws its traffic away, along with any that was held. TCP never delivers a
// stream with a hole in it, so [Proxy.Heal] cuts connections that lost data.
func (p *Proxy) Discard(d Direction) {
	p.change(func() { p.discarded |= d })
}

// Refuse resets every new connection until [Proxy.Heal]. Open ones go on; follow
// it with [Proxy.Cut] for a server that is down.
func (p *Proxy) Refuse() {
	p.change(func() { p.refusing = true })
}

// Heal undoes Hold, Discard and Refuse. Latency and traps stay.
func (p *Proxy) Heal() {
	p.change(func() {
		p.held, p.discarded, p.refusing = 0, 0, false
		for l := range p.links {
			if l.damaged {
				l.cut()
			}
		}
	})
}

// Cut closes all open connections, on both sides. Data in flight is lost.
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l := range p.links {
		l.cut()
	}
}

// Requests returns how many requests clients have sent, delivered or not.
func (p *Proxy) Requests() int { return int(p.requests.Load()) }

// Conns returns how many connections are open.
func (p *Proxy) Conns() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

func (p *Proxy) change(apply func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	apply()
	close(p.changed)
	p.changed = make(chan struct{})
}

func (p *Proxy) accept(ctx context.Context) {
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			return
		}
		l := newLink(ctx, p, conn.(*net.TCPConn))
		if !p.admit(l) {
			_ = l.client.SetLinger(0)
			l.cut()
			continue
		}
		p.workers.Go(func() {
			l.run()
			p.mu.Lock()
			defer p.mu.Unlock()
			delete(p.links, l)
		})
	}
}

func (p *Proxy) admit(l *link) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.refusing {
		p.links[l] = struct{}{}
	}
	return !p.refusing
}

// pass waits while direction d is silent, and reports whether c is to be
// delivered. The end of a stream is never discarded, only held: a silent
// network does not tell one side that the other has gone.
func (p *Proxy) pass(l *link, d Direction, c chunk) bool {
	for l.ctx.Err() == nil {
		p.mu.Lock()
		discard := p.discarded&d != 0 && !c.last()
		if discard {
			l.damaged = true
		}
		silent, changed := (p.held|p.discarded)&d != 0, p.changed
		p.mu.Unlock()

		if discard || !silent {
			// Heal cuts a damaged link before it ends the silence.
			return !discard && l.ctx.Err() == nil
		}
		select {
		case <-changed:
		case <-l.ctx.Done():
		}
	}
	return false
}
