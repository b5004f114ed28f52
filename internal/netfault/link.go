package netfault

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A direction of a link has at most window chunks of maxChunk bytes in flight.
// Beyond that the sender feels back-pressure, as it would from TCP.
const (
	maxChunk = 32 << 10
	window   = 1024
)

// A chunk is what one read returned.
type chunk struct {
	data []byte    // nil for the end of the stream
	due  time.Time // when it has spent its latency
	trap *Trap     // set on a reply that a trap waits for
}

func (c chunk) last() bool { return c.data == nil }

// A link joins one client connection to one server connection. Each direction
// has a receiver and a deliverer with a queue between them, so that waiting
// for one chunk does not add to the latency of the next.
type link struct {
	proxy  *Proxy
	client *net.TCPConn
	ctx    context.Context // ends when the link is cut
	cancel context.CancelFunc

	awaited atomic.Pointer[Trap] // takes the next chunk from the server
	damaged bool                 // lost data to Discard; guarded by proxy.mu
}

func newLink(ctx context.Context, p *Proxy, client *net.TCPConn) *link {
	ctx, cancel := context.WithCancel(ctx)
	return &link{proxy: p, client: client, ctx: ctx, cancel: cancel}
}

func (l *link) cut() {
	l.cancel()
	_ = l.client.Close()
}

// run relays until both streams have ended or the link is cut. One stream's
// end leaves the other alone, so a request can outlive its sender.
func (l *link) run() {
	defer l.cut()
	conn, err := new(net.Dialer).DialContext(l.ctx, "tcp", l.proxy.target)
	if err != nil {
		return
	}
	server := conn.(*net.TCPConn)

	var receivers, deliverers sync.WaitGroup
	relay := func(d Direction, from, to *net.TCPConn) {
		queue := make(chan chunk, window)
		receivers.Go(func() { l.receive(d, from, queue) })
		deliverers.Go(func() { l.deliver(d, queue, to) })
	}
	relay(ToServer, l.client, server)
	relay(ToClient, server, l.client)
	receivers.Go(func() {
		<-l.ctx.Done()
		_ = l.client.Close()
		_ = server.Close()
	})
	deliverers.Wait()
	l.cancel()
	receivers.Wait()
}

func (l *link) receive(d Direction, from *net.TCPConn, queue chan<- chunk) {
	defer close(queue)
	buf := make([]byte, maxChunk)
	for {
		n, err := from.Read(buf)
		c := chunk{due: time.Now().Add(time.Duration(l.proxy.latency.Load()))}
		if err == nil {
			c.data = bytes.Clone(buf[:n])
			if d == ToServer {
				l.proxy.count(c.data)
			} else {
				c.trap = l.awaited.Swap(nil)
			}
		}
		select {
		case queue <- c:
		case <-l.ctx.Done():
			return
		}
		if c.last() {
			return
		}
	}
}

func (l *link) deliver(d Direction, queue <-chan chunk, to *net.TCPConn) {
	var clock alarm
	defer clock.close()
	for c := range queue {
		clock.sleepUntil(l.ctx, c.due)
		if c.trap != nil {
			c.trap.spring(l)
		}
		if !l.proxy.pass(l, d, c) {
			continue
		}
		if c.last() {
			_ = to.CloseWrite()
			return
		}
		if d == ToServer && !l.inspect(c.data) {
			continue
		}
		// If the peer has gone, the opposite direction passes on the news.
		_, _ = to.Write(c.data)
	}
}

// inspect applies the first trap that matches a request, and reports whether
// the request is still to be delivered.
func (l *link) inspect(request []byte) bool {
	switch t := l.proxy.takeTrap(request); {
	case t == nil:
	case t.catches == ToServer:
		t.spring(l)
	default:
		l.awaited.Store(t)
	}
	return l.ctx.Err() == nil
}
