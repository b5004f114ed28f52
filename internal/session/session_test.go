package session

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

const lease = 8 * time.Second

var errBroken = errors.New("broken")

// A fakeLink is a session on a server where no lock has a second contender.
type fakeLink struct {
	length time.Duration

	mu    sync.Mutex
	nodes map[string]bool
	// deaf fails Extend, and stuck fails Leave.
	deaf, stuck   bool
	closed, ended bool
}

func (l *fakeLink) with(fn func()) {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	fn()
}

func (l *fakeLink) Extend(context.Context) (time.Time, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.deaf {
		return time.Time{}, errBroken
	}
	return time.Now().Add(l.length), nil
}

func (l *fakeLink) Apply(_ context.Context, steps []*Step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range steps {
		s.Done = l.nodes[s.Lock]
		switch {
		case s.Kind == Enter:
			l.nodes[s.Lock], s.Node = true, Node{Name: s.Owner}
			s.Queue, s.Rev = []Entry{{Node: s.Node}}, 1
		case s.Kind == Leave && l.stuck:
			s.Err = errBroken
		case s.Kind == Leave:
			delete(l.nodes, s.Lock)
		}
	}
}

func (*fakeLink) Watch(string, string, int64) bool { return false }
func (*fakeLink) Tidy(context.Context)             {}

func (l *fakeLink) Close(_ context.Context, end bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.ended = true, end
}

type fixture struct {
	*Conn[*fakeLink]
	t     *testing.T
	links chan *fakeLink
	woken chan struct{}
}

func (*fixture) Wake(string) {}
func (f *fixture) WakeAll()  { f.woken <- struct{}{} }

func inBubble(t *testing.T, run func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, links: make(chan *fakeLink, 10), woken: make(chan struct{}, 10)}
		f.Conn = NewConn(Config[*fakeLink]{
			Open: func(_ context.Context, length time.Duration, _ Events) (*fakeLink, Term, error) {
				l := &fakeLink{length: length, nodes: map[string]bool{}}
				f.links <- l
				return l, Term{Length: length, Since: time.Now()}, nil
			},
			Traits: tiered.Traits{MaxBatch: 8},
		}, f)
		defer f.Close()
		run(f)
	})
}

func (f *fixture) expect(want tiered.Status, kind tiered.OpKind, key string) tiered.Result {
	f.t.Helper()
	results, err := f.Exec(f.t.Context(), []tiered.Op{{Kind: kind, Key: key, Owner: "owner", Lease: lease}})
	require.NoError(f.t, err)
	require.Equal(f.t, want, results[0].Status, results[0].Err)
	return results[0]
}

// hold renews key for d.
func (f *fixture) hold(key string, d time.Duration) {
	f.t.Helper()
	for range d / time.Second {
		time.Sleep(time.Second)
		f.expect(tiered.OK, tiered.Renew, key)
	}
}

func TestForgottenGrantExpiresOnALiveSession(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.expect(tiered.OK, tiered.Try, "kept")
		require.Equal(f.t, lease, f.expect(tiered.OK, tiered.Try, "forgotten").Valid)
		l := <-f.links
		f.hold("kept", lease-time.Second)
		l.with(func() { require.Len(f.t, l.nodes, 2) })
		f.hold("kept", 2*time.Second)
		l.with(func() { require.Equal(f.t, map[string]bool{"kept": true}, l.nodes) })
		f.expect(tiered.Gone, tiered.Renew, "forgotten")
	})
}

func TestUnconfirmedSessionIsGivenUpOnTime(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.expect(tiered.OK, tiered.Try, "key")
		l := <-f.links
		l.with(func() { l.deaf = true })
		f.hold("key", lease-2*time.Second)
		require.Equal(f.t, 2*time.Second, f.expect(tiered.OK, tiered.Renew, "key").Valid, "only Extend extends")
		require.Empty(f.t, f.woken)

		time.Sleep(2 * time.Second)
		l.with(func() { require.True(f.t, l.ended) })
		require.Len(f.t, f.woken, 1)
		f.expect(tiered.Gone, tiered.Renew, "key")
		f.expect(tiered.OK, tiered.Try, "key")
		require.Len(f.t, f.links, 1, "a new session")
	})
}

func TestNodeThatCannotBeDeletedGoesWithItsSession(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.expect(tiered.OK, tiered.Try, "stuck")
		l := <-f.links
		l.with(func() { l.stuck = true })
		require.Greater(f.t, f.expect(tiered.Failed, tiered.Release, "stuck").Valid, lease)

		time.Sleep(2 * time.Second)
		f.expect(tiered.OK, tiered.Try, "newcomer")
		f.hold("newcomer", lease)
		l.with(func() { require.True(f.t, l.ended) })
	})
}

func TestIdleSessionEnds(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.expect(tiered.OK, tiered.Try, "key")
		f.expect(tiered.OK, tiered.Release, "key")
		l := <-f.links
		time.Sleep(lease - time.Second)
		l.with(func() { require.False(f.t, l.closed) })
		time.Sleep(2 * time.Second)
		l.with(func() { require.True(f.t, l.ended) })
	})
}

func TestCloseEndsOnlySessionsThatHoldNothing(t *testing.T) {
	for _, holds := range []bool{true, false} {
		inBubble(t, func(f *fixture) {
			f.expect(tiered.OK, tiered.Try, "key")
			if !holds {
				f.expect(tiered.OK, tiered.Release, "key")
			}
			require.NoError(f.t, f.Close())
			l := <-f.links
			require.True(f.t, l.closed)
			require.Equal(f.t, !holds, l.ended)
			require.ErrorIs(f.t, f.expect(tiered.Failed, tiered.Try, "other").Err, tiered.ErrClosed)
		})
	}
}
