package zookeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/internal/session"
)

// A wire is one connection of a session, and a client that lasts no longer.
//
// Left to reconnect, package zk would pause for a second, send requests that were given
// up long ago, and replace an expired session in silence. Here all calls fail when the
// connection does, and what was watched or cached goes with it.
type wire struct {
	*zk.Conn
	socket *socket
	// dialed is when the handshake began, by which the leader heard of the session.
	dialed time.Time
	// broken is closed when the client has let go of the socket, and stopped when its
	// goroutines have ended.
	broken  chan struct{}
	stopped <-chan zk.Event

	mu sync.Mutex
	// watched has the paths on which a watch is set, or being set.
	watched map[string]bool
	// offset is valid while the server has not told of a change; changes counts those.
	offset      int64
	offsetKnown bool
	changes     int

	// Only Extend touches these. touches has the contacts with the server that the leader
	// may not have heard of yet, and proven is the start of the last one that it has.
	touches []touch
	proven  time.Time
}

// dial connects to one server, takes up the session, and logs in. It calls notify, which
// must not block, for each watch that fires.
func (c *conn) dial(ctx context.Context, host string, t ticket, notify func(*wire, zk.Event)) (*wire, error) {
	w, err := c.shakeHands(ctx, host, t, notify)
	if err != nil {
		return nil, err
	}
	if err := w.within(ctx, func() error { return c.logIn(w) }); err != nil {
		w.close(session.Refused(err) && t.id == 0)
		return nil, fmt.Errorf("%s: %w", host, err)
	}
	return w, nil
}

func (c *conn) shakeHands(ctx context.Context, host string, t ticket, notify func(*wire, zk.Event)) (*wire, error) {
	w := &wire{dialed: time.Now(), broken: make(chan struct{}), watched: map[string]bool{}}
	dial := new(net.Dialer).DialContext
	if c.tier.tls != nil {
		dial = (&tls.Dialer{Config: c.tier.tls}).DialContext
	}
	raw, err := dial(ctx, "tcp", host)
	if err != nil {
		return nil, classify(err)
	}
	w.socket = newSocket(raw, t)
	// The length given here only sets the client's patience with the handshake.
	w.Conn, w.stopped, err = zk.Connect([]string{host}, time.Minute,
		zk.WithHostProvider(&oneShot{host: host, spent: w.broken}),
		zk.WithDialer(w.handOver()),
		zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithEventCallback(func(e zk.Event) {
			if e.Type > 0 {
				notify(w, e)
			}
		}))
	if err != nil {
		return nil, errors.Join(err, raw.Close())
	}
	if err := w.within(ctx, w.awaitSession); err != nil {
		w.close(false)
		return nil, fmt.Errorf("%s: %w", host, err)
	}
	return w, nil
}

// within calls fn, and cuts the connection if ctx ends meanwhile.
func (w *wire) within(ctx context.Context, fn func() error) error {
	stop := context.AfterFunc(ctx, w.cut)
	err := fn()
	if !stop() {
		return ctx.Err()
	}
	return err
}

func (w *wire) awaitSession() error {
	select {
	case <-w.socket.greeted:
	case <-w.broken:
		w.socket.once.Do(func() { w.socket.err = zk.ErrConnectionClosed }) // Not even the request got out.
	}
	switch {
	case w.socket.err != nil:
		return fmt.Errorf("no handshake (the server has no quorum, has too many connections, or wants TLS): %w", w.socket.err)
	case w.socket.granted.id == 0:
		return session.ErrLost
	}
	return nil
}

// logIn presents the credentials, and brings the server up to date: once the probe is
// answered, it shows all that the session did on earlier wires, and the leader refuses
// whatever is still on its way from those.
func (c *conn) logIn(w *wire) error {
	if t := c.tier; t.user != "" {
		if err := w.AddAuth("digest", []byte(t.user+":"+t.password)); err != nil {
			return classify(err)
		}
	}
	return classify(w.probe(c.root()))
}

// handOver returns a dialer that yields the socket once.
func (w *wire) handOver() zk.Dialer {
	used := false
	return func(string, string, time.Duration) (net.Conn, error) {
		if used {
			return nil, zk.ErrNoServer
		}
		used = true
		return w.socket, nil
	}
}

// probe makes a write that changes nothing. Unlike a read or a sync, its answer proves
// that a quorum knows the session.
func (w *wire) probe(path string) error {
	_, err := w.Multi(&zk.CheckVersionRequest{Path: path, Version: -1})
	return ignore(err, zk.ErrNoNode)
}

// cut breaks the connection, and leaves the session alive.
func (w *wire) cut() {
	raw := w.socket.Conn
	if secure, ok := raw.(*tls.Conn); ok {
		raw = secure.NetConn() // A polite close could wait for a silent server.
	}
	_ = raw.Close() // It may be closed already.
}

// hangUpOnSilence cuts the connection if ctx ends, before stop is called, and the server
// has said nothing all the while. Extend would find that out only after half a session.
func (w *wire) hangUpOnSilence(ctx context.Context) (stop func() bool) {
	start, received := time.Now(), w.socket.received.Load()
	return context.AfterFunc(ctx, func() {
		if time.Since(start) >= session.Silence && w.socket.received.Load() == received {
			w.cut()
		}
	})
}

// close stops the client. With end it first asks the server to end the session.
func (w *wire) close(end bool) {
	if !end {
		w.cut()
		<-w.broken
	}
	w.Close()
	w.cut()
	for range w.stopped { // Only the end of the channel matters.
	}
}

func (w *wire) isBroken() bool {
	select {
	case <-w.broken:
		return true
	default:
		return false
	}
}

// oneShot is a [zk.HostProvider] that names its server once. Being asked again means that
// the connection is gone. It then says that all servers were tried, at which the client
// fails the requests that it has queued, and waits to be closed.
type oneShot struct {
	host  string
	asked int
	spent chan<- struct{}
}

func (*oneShot) Init([]string) error { return nil }
func (*oneShot) Len() int            { return 1 }
func (*oneShot) Connected()          {}

func (o *oneShot) Next() (host string, allTried bool) {
	if o.asked++; o.asked == 2 {
		close(o.spent)
	}
	return o.host, o.asked > 1
}

// classify tells the errors that end a session, and those that no retry cures, from the
// rest.
func classify(err error) error {
	switch {
	case err == nil, session.Refused(err):
		return err
	case errors.Is(err, zk.ErrSessionExpired):
		return session.ErrLost
	case errors.Is(err, zk.ErrNoAuth):
		return session.Refuse(fmt.Errorf("%w: the user or the password is wrong, or lacks rights on the node", err))
	case errors.Is(err, zk.ErrAuthFailed), errors.Is(err, zk.ErrInvalidACL), errors.Is(err, zk.ErrNoChildrenForEphemerals),
		errors.As(err, new(*tls.CertificateVerificationError)):
		return session.Refuse(err)
	}
	return err
}

// ignore returns nil in place of the expected errors.
func ignore(err error, expected ...error) error {
	for _, e := range expected {
		if errors.Is(err, e) {
			return nil
		}
	}
	return err
}
