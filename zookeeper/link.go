package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/internal/session"
)

const (
	// dialTimeout is how long a server may be silent before the next is tried. It grows by
	// as much with each round of them, up to maxDialTimeout.
	dialTimeout    = time.Second
	maxDialTimeout = 5 * time.Second
	// redialPause follows a round in which no server was reached.
	redialPause = 100 * time.Millisecond
)

// A link is a [session.Link] on one ZooKeeper session, which it carries from wire to wire.
type link struct {
	layout
	conn   *conn
	events session.Events
	dirs   dirs

	// ctx ends with the link. No worker is started after that.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu sync.Mutex
	// wire is the latest, and may be broken. trouble then says why no server was reached.
	wire    *wire
	trouble error
	// changed is closed and replaced when either of those changes.
	changed chan struct{}
}

func (c *conn) open(ctx context.Context, length time.Duration, events session.Events) (*link, session.Term, error) {
	l := &link{layout: c.layout, conn: c, events: events, changed: make(chan struct{})}
	w, err := c.reach(ctx, ticket{length: length}, "", l.notified)
	if err != nil {
		return nil, session.Term{}, err
	}
	l.wire = w
	l.ctx, l.cancel = context.WithCancel(context.Background())
	l.workers.Go(func() { l.stayConnected(w) })
	return l, session.Term{Length: w.socket.granted.length, Since: w.dialed}, nil
}

// reach tries the servers in random order, and the suspect last. It goes on for as long as
// some of them are silent, and gives up once all have failed outright.
func (c *conn) reach(ctx context.Context, t ticket, suspect string, notify func(*wire, zk.Event)) (*wire, error) {
	hosts := slices.Clone(c.hosts)
	rand.Shuffle(len(hosts), func(i, j int) { hosts[i], hosts[j] = hosts[j], hosts[i] })
	if i := slices.Index(hosts, suspect); i >= 0 {
		hosts = append(slices.Delete(hosts, i, i+1), suspect)
	}
	for patience := dialTimeout; ; patience = min(patience+dialTimeout, maxDialTimeout) {
		var failure error
		silent := false
		for _, host := range hosts {
			attempt, cancel := context.WithTimeout(ctx, patience)
			w, err := c.dial(attempt, host, t, notify)
			cancel()
			if err == nil || errors.Is(err, session.ErrLost) || ctx.Err() != nil {
				return w, err
			}
			silent = silent || errors.Is(err, context.DeadlineExceeded)
			if !session.Refused(failure) {
				failure = err
			}
		}
		if !silent || session.Refused(failure) {
			return nil, failure
		}
	}
}

// stayConnected replaces each wire that breaks, until the link or its session ends.
func (l *link) stayConnected(w *wire) {
	for {
		select {
		case <-w.broken:
		case <-l.ctx.Done():
			return
		}
		old := w
		l.workers.Go(func() { old.close(false) })
		if w = l.reconnect(old); w == nil {
			return
		}
		l.events.WakeAll() // The watches went with the old wire.
	}
}

func (l *link) reconnect(old *wire) *wire {
	for l.ctx.Err() == nil {
		w, err := l.conn.reach(l.ctx, old.socket.granted, old.Server(), l.notified)
		l.mu.Lock()
		l.wire, l.trouble = cmp.Or(w, l.wire), err
		close(l.changed)
		l.changed = make(chan struct{})
		l.mu.Unlock()

		switch {
		case err == nil:
			return w
		case errors.Is(err, session.ErrLost):
			l.events.Lost()
			return nil
		}
		select {
		case <-time.After(redialPause):
		case <-l.ctx.Done():
		}
	}
	return nil
}

// connected returns a wire that works. It waits for the first round of attempts to make
// one, and fails at once after that.
func (l *link) connected(ctx context.Context) (*wire, error) {
	for {
		l.mu.Lock()
		w, trouble, changed := l.wire, l.trouble, l.changed
		l.mu.Unlock()
		switch {
		case !w.isBroken():
			return w, nil
		case trouble != nil:
			return nil, trouble
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.ctx.Done():
			return nil, session.ErrLost
		}
	}
}

// spawn runs fn on a worker, and reports false if the link has ended.
func (l *link) spawn(fn func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx.Err() != nil {
		return false
	}
	l.workers.Go(fn)
	return true
}

// A touch is a request that the connected server has answered.
type touch struct{ sent, answered time.Time }

// Extend implements [session.Link].
//
// The leader expires sessions, and a follower tells it whom it has heard from only every
// half tick, which is at most a quarter of a session. So a probe proves that the session
// is alive, but renews it only once a later one shows that the follower has stayed in
// the quorum for that long.
func (l *link) Extend(ctx context.Context) (time.Time, error) {
	w, err := l.connected(ctx)
	if err != nil {
		return time.Time{}, err
	}
	sent, answer := time.Now(), make(chan error, 1)
	if !l.spawn(func() { answer <- w.probe(l.root()) }) {
		return time.Time{}, session.ErrLost
	}
	select {
	case err = <-answer:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		if l.ctx.Err() == nil && !errors.Is(err, context.Canceled) {
			w.cut() // Another server may do better.
		}
		return time.Time{}, classify(err)
	}
	return w.extend(touch{sent, time.Now()}), nil
}

// extend takes note of a probe, and returns the time until which the session is sure.
func (w *wire) extend(t touch) time.Time {
	length := w.socket.granted.length
	for len(w.touches) > 0 && t.sent.Sub(w.touches[0].answered) >= length/4 {
		w.proven, w.touches = w.touches[0].sent, w.touches[1:]
	}
	w.touches = append(w.touches, t)
	return cmp.Or(w.proven, w.dialed).Add(length)
}

// Close implements [session.Link].
func (l *link) Close(ctx context.Context, end bool) {
	l.mu.Lock()
	l.cancel()
	w := l.wire
	l.mu.Unlock()

	stop := context.AfterFunc(ctx, w.cut)
	w.close(end && !w.isBroken())
	stop()
	l.workers.Wait()
	if l.wire != w { // It was made just as the link ended.
		l.wire.close(false)
	}
}
