package status

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/observe/internal/rig"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A node is an observed pipeline, with a rival on the same server.
type node struct {
	*tiered.Pipeline
	t       *testing.T
	server  *locktest.Memory
	rival   *tiered.Pipeline
	handler http.Handler
}

func bubble(t *testing.T, test func(*testing.T, node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server, o := locktest.NewMemory(), New()
		p := rig.Open(t, server, o)
		test(t, node{p, t, server, rig.Open(t, server), o.Handler(p)})
	})
}

func (n node) request(method, target, accept string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(method, target, nil)
	r.Header.Set("Accept", accept)
	n.handler.ServeHTTP(w, r)
	return w
}

func (n node) report(target string) (r report) {
	n.t.Helper()
	require.NoError(n.t, json.NewDecoder(n.request(http.MethodGet, target, "application/json").Body).Decode(&r))
	return r
}

// queue adds callers that wait for key until they get it, give up or the test ends.
func (n node) queue(key string, callers int) {
	for range callers {
		go func() { _ = n.Do(n.t.Context(), key, func(context.Context) error { return nil }) }()
	}
	synctest.Wait()
}

func TestTheJSONHasItsDocumentedShape(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		idle := n.request(http.MethodGet, "/?format=JSON", "")
		assert.Equal(t, "application/json", idle.Header().Get("Content-Type"))
		assert.Contains(t, idle.Body.String(), `"tiers":[],"locks":[],"hot":[]`)

		l := rig.Hold(t, n.Pipeline, "order:1")
		n.queue("order:1", 2)
		time.Sleep(1500 * time.Millisecond)
		var fields map[string]json.RawMessage
		require.NoError(t, json.NewDecoder(n.request(http.MethodGet, "/?format=json", "").Body).Decode(&fields))
		assert.JSONEq(t, fmt.Sprintf(`[{"key": "order:1", "policy": "order:*", "holders": 1, "waiters": 2,
			"age_seconds": 1.5, "token": "%d"}]`, l.Token()), string(fields["locks"]))
		assert.JSONEq(t, `[{"name": "memory", "state": "ok"}]`, string(fields["backends"]))
		assert.JSONEq(t, `2`, string(fields["waiting"]))
		assert.Contains(t, string(fields["policies"]), `{"match":"job:*","tiers":["memory"],"wait_seconds":30,`)
	})
}

func TestAWaitMovesLeftAndIsForgotten(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		rig.HoldFor(t, n.rival, "k", 3*time.Second)
		rig.Hold(t, n.Pipeline, "k")
		rig.Hold(t, n.Pipeline, "free")
		n.Report(t.Context(), tiered.Event{Kind: tiered.EventCommit})
		memory := func() tierRow {
			tiers := n.report("/").Tiers
			require.Equal(t, []string{"local", "memory", "commit"}, rows(tiers, func(t tierRow) string { return t.Name }))
			return tiers[1]
		}
		want := tierRow{Name: "memory", Calls: 2, Mean: 1.5, Longest: 3}
		for _, ago := range []int{0, 1, periods - 1} {
			want.Means = make([]seconds, periods)
			want.Means[periods-1-ago] = 1.5
			time.Sleep(time.Until(time.Date(2000, 1, 1, 0, 0, 4, 0, time.UTC).Add(time.Duration(ago) * period)))
			assert.Equal(t, want, memory(), "%d periods later", ago)
		}
		time.Sleep(period)
		assert.Zero(t, memory().Calls)
		rig.Hold(t, n.Pipeline, "in the first one's place")
		assert.EqualValues(t, 1, memory().Calls)
	})
}

func TestNoWaitIsMissedAsPeriodsTurn(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		var callers sync.WaitGroup
		for range 8 {
			callers.Go(func() {
				for range 200 {
					n.Report(t.Context(), tiered.Event{Kind: tiered.EventWait, Tier: "local", Duration: time.Second})
					time.Sleep(time.Second)
				}
			})
		}
		callers.Wait()
		tier := n.report("/").Tiers[0]
		assert.EqualValues(t, 1600, tier.Calls)
		assert.EqualValues(t, 1, tier.Mean)
	})
}

func TestAnEventAllocatesNothing(t *testing.T) {
	o, ctx := New(), t.Context()
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		o.Observe(ctx, tiered.Event{Kind: tiered.EventWait, Tier: "local", Duration: time.Second})
	}))
}

func TestABackendThatIsDownSaysWhy(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		n.server.SetOutage(locktest.Failing)
		_, err := n.Lock(t.Context(), "k")
		require.ErrorIs(t, err, tiered.ErrUnavailable)
		backend := n.report("/").Backends[0]
		assert.Equal(t, "down", backend.State)
		assert.Positive(t, backend.Failing)
		assert.Contains(t, n.request(http.MethodGet, "/", "").Body.String(), locktest.ErrOutage.Error())
	})
}

func TestHoldersUnderReplacedPoliciesAreShown(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		rig.Hold(t, n.Pipeline, "k")
		require.NoError(t, n.SetPolicies(nil))
		assert.Equal(t, 1, n.report("/").Draining)
		assert.Contains(t, n.request(http.MethodGet, "/", "").Body.String(), "under earlier policies: 1")
	})
}

func TestTheListIsLimited(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		for i := range 30 {
			rig.Hold(t, n.Pipeline, fmt.Sprint(i))
		}
		assert.Len(t, n.report("/").Locks, defaultLimit)
		assert.Len(t, n.report("/?limit=100").Locks, 30)
		assert.Contains(t, n.request(http.MethodGet, "/?limit=3", "").Body.String(), "3 of 30")
	})
}

func TestBadRequestsAreRefused(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		assert.Equal(t, http.StatusMethodNotAllowed, n.request(http.MethodPost, "/", "").Code)
		for query, want := range map[string]string{
			"limit=-1": "from 0 to 10000", "limit=10001": "from 0 to 10000", "limit=all": `"all"`, "format=xml": "html or json",
		} {
			w := n.request(http.MethodGet, "/?"+query, "")
			assert.Equal(t, http.StatusBadRequest, w.Code)
			assert.Contains(t, w.Body.String(), want)
		}
	})
}

func TestDurationsAreShort(t *testing.T) {
	for d, want := range map[time.Duration]string{
		-1: "0", 250: "0.25 µs", 1234567: "1.23 ms", 999_900_000: "1000 ms", 30 * time.Second: "30 s", time.Hour: "60 min", 50 * time.Hour: "50 h",
	} {
		assert.Equal(t, want, secondsOf(d).String())
	}
}
