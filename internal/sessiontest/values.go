package sessiontest

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/versioned"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

// Settings is what the values under test hold.
type Settings struct {
	Limit int    `json:"limit"`
	Note  string `json:"note,omitempty"`
}

// A Value is a backend's versioned value.
type Value interface {
	Get(context.Context) (Settings, int64, error)
	Update(context.Context, func(*Settings) error) error
	Close() error
}

// A ValueHarness reaches the values on one server.
type ValueHarness struct {
	Addr string
	// New returns the value at key, on the server at addr.
	New func(addr string, p *tiered.Pipeline, key string) (Value, error)
	// Put overwrites a value that exists, as software would that takes no lock.
	Put func(key, data string) error
}

// Values checks a backend's versioned values. Their locks are on another backend.
func Values(t *testing.T, h ValueHarness) {
	for name, run := range map[string]func(valueScene){
		"UpdatesUnderOneLockRunOnce":    func(s valueScene) { s.race(s.locks, true) },
		"UpdatesWithoutALockLoseNone":   func(s valueScene) { s.race(nil, false) },
		"ForeignWriteIsNotOverwritten":  foreignWriteIsNotOverwritten,
		"FailedUpdateStoresNothing":     failedUpdateStoresNothing,
		"LostReplyIsAnUnknownOutcome":   lostReplyIsAnUnknownOutcome,
		"StoredTextIsReadOrRefused":     storedTextIsReadOrRefused,
		"UpdateReentersAndCloseRefuses": updateReentersAndCloseRefuses,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(valueScene{T: t, h: h, key: Prefix() + "/config/limits", locks: []tiered.Tier{locktest.NewMemory()}})
		})
	}
}

type valueScene struct {
	*testing.T
	h     ValueHarness
	key   string
	locks []tiered.Tier
}

func (s valueScene) open() Value { return s.openAt(s.h.Addr, Pipeline(s.T, s.locks...)) }

func (s valueScene) openAt(addr string, p *tiered.Pipeline) Value {
	v, err := s.h.New(addr, p, s.key)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, v.Close()) })
	return v
}

func (s valueScene) require(v Value, limit int, version int64) {
	s.Helper()
	got, gotVersion, err := v.Get(Context(s.T))
	require.NoError(s, err)
	require.Equal(s, limit, got.Limit)
	require.Equal(s, version, gotVersion)
}

func increment(s *Settings) error {
	s.Limit++
	return nil
}

// race has several processes increment a value that does not exist yet.
func (s valueScene) race(locks []tiered.Tier, runsOnce bool) {
	const processes, each = 3, 10
	ctx := Context(s.T)
	var racers errgroup.Group
	for range processes {
		v := s.openAt(s.h.Addr, Pipeline(s.T, locks...))
		racers.Go(func() error {
			for done := 0; done < each; {
				runs := 0
				switch err := v.Update(ctx, func(s *Settings) error { runs++; return increment(s) }); {
				case runsOnce && runs > 1:
					return errors.New("a conflict under the lock")
				case err == nil:
					done++
				case !errors.Is(err, commit.ErrConflict):
					return err
				}
			}
			return nil
		})
	}
	require.NoError(s, racers.Wait())
	s.require(s.open(), processes*each, processes*each)
}

func foreignWriteIsNotOverwritten(s valueScene) {
	v := s.open()
	require.NoError(s, v.Update(Context(s.T), increment))
	var seen []int
	require.NoError(s, v.Update(Context(s.T), func(value *Settings) error {
		if seen = append(seen, value.Limit); len(seen) == 1 {
			require.NoError(s, s.h.Put(s.key, `{"limit":100}`))
		}
		return increment(value)
	}))
	require.Equal(s, []int{1, 100}, seen)
	s.require(v, 101, 3)

	err := v.Update(Context(s.T), func(*Settings) error { return s.h.Put(s.key, `{"limit":7}`) })
	require.ErrorIs(s, err, commit.ErrConflict)
	s.require(v, 7, 3+4) // The policy allows three retries.
}

func failedUpdateStoresNothing(s valueScene) {
	v := s.open()
	refusal := errors.New("too high")
	require.Equal(s, refusal, v.Update(Context(s.T), func(value *Settings) error { value.Limit = 9; return refusal }))
	require.Panics(s, func() { _ = v.Update(Context(s.T), func(*Settings) error { panic(refusal) }) })

	ctx, cancel := context.WithCancel(Context(s.T))
	defer cancel()
	require.ErrorIs(s, v.Update(ctx, func(*Settings) error { cancel(); return nil }), context.Canceled)

	fill := func(n int) func(*Settings) error {
		return func(value *Settings) error {
			value.Note = strings.Repeat("x", n-len(`{"limit":0,"note":""}`))
			return nil
		}
	}
	require.ErrorContains(s, v.Update(Context(s.T), fill(versioned.MaxSize+1)), "bytes of JSON")
	_, _, err := v.Get(Context(s.T))
	require.ErrorIs(s, err, commit.ErrNotFound)

	require.NoError(s, v.Update(Context(s.T), fill(versioned.MaxSize)))
	s.require(v, 0, 1)
}

func lostReplyIsAnUnknownOutcome(s valueScene) {
	proxy := netfault.New(s.T, s.h.Addr)
	v := s.openAt(proxy.Addr(), Pipeline(s.T, s.locks...))
	require.NoError(s, v.Update(Context(s.T), increment))

	ctx, cancel := context.WithCancel(Context(s.T))
	defer cancel()
	trap := proxy.DelayReply(netfault.Contains(`"limit":2`), netfault.Forever)
	defer trap.Release()
	outcome := make(chan error, 1)
	go func() { outcome <- v.Update(ctx, increment) }()
	direct := s.open()
	Eventually(s.T, "the write has landed", func() bool {
		got, _, _ := direct.Get(ctx)
		return got.Limit == 2
	})
	cancel()
	err := Await(s.T, "Update returns", outcome)
	require.ErrorIs(s, err, commit.ErrOutcomeUnknown)
	require.NotErrorIs(s, err, context.Canceled)
	s.require(direct, 2, 2)
}

func storedTextIsReadOrRefused(s valueScene) {
	v := s.open()
	require.NoError(s, v.Update(Context(s.T), increment))
	require.NoError(s, s.h.Put(s.key, "\ufeff{\r\n\"Limit\": 5\r\n}\r\n"))
	s.require(v, 5, 2)
	require.NoError(s, s.h.Put(s.key, ""))
	s.require(v, 0, 3)

	require.NoError(s, s.h.Put(s.key, "limit=5"))
	require.ErrorContains(s, v.Update(Context(s.T), increment), "is not the JSON")
	_, _, err := v.Get(Context(s.T))
	require.ErrorContains(s, err, "is not the JSON")
}

func updateReentersAndCloseRefuses(s valueScene) {
	p := Pipeline(s.T, s.locks...)
	v := s.openAt(s.h.Addr, p)
	require.NoError(s, p.Do(Context(s.T), s.key, func(ctx context.Context) error { return v.Update(ctx, increment) }))
	s.require(v, 1, 1)
	require.NoError(s, v.Close())
	require.ErrorIs(s, v.Update(Context(s.T), increment), tiered.ErrClosed)
}
