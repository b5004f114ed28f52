package prom_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/observe/internal/rig"
	"github.com/tierlock/tierlock/observe/prom"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A node is an observed pipeline, with a rival on the same server.
type node struct {
	*tiered.Pipeline
	t        *testing.T
	server   *locktest.Memory
	rival    *tiered.Pipeline
	observer *prom.Observer
}

func newNode(t *testing.T) node {
	t.Helper()
	server, o := locktest.NewMemory(), prom.New()
	return node{rig.Open(t, server, o), t, server, rig.Open(t, server), o}
}

func bubble(t *testing.T, test func(*testing.T, node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newNode(t)) })
}

func (n node) text() string {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(n.observer.Collector(n.Pipeline))
	w := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	require.Equal(n.t, http.StatusOK, w.Code, w.Body)
	return w.Body.String()
}

type samples = map[string]float64

func (n node) scrape() samples {
	all := samples{}
	for line := range strings.Lines(n.text()) {
		if i := strings.LastIndex(line, " "); line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
			require.NoError(n.t, err)
			all[line[:i]] = value
		}
	}
	return all
}

func (n node) expect(want samples) {
	n.t.Helper()
	got := n.scrape()
	for series, value := range want {
		if _, ok := got[series]; assert.True(n.t, ok, "no series %s", series) {
			assert.Equal(n.t, value, got[series], series)
		}
	}
}

func nothing(context.Context) error { return nil }

func TestWaitingAndHoldingAreTimedByPolicyAndTier(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		// A bucket's bound, but not the instant of a re-check: a hint that comes after the
		// grant causes a renewal.
		rig.HoldFor(t, n.rival, "order:1", 500*time.Millisecond)
		rig.HoldFor(t, n.Pipeline, "order:1", 4*time.Second)
		n.expect(samples{`lock_held{policy="order:*"}`: 1})
		time.Sleep(5 * time.Second)
		n.expect(samples{
			`lock_wait_seconds_sum{policy="order:*",tier="local"}`:               0,
			`lock_wait_seconds_sum{policy="order:*",tier="memory"}`:              0.5,
			`lock_wait_seconds_bucket{policy="order:*",tier="memory",le="0.25"}`: 0,
			`lock_wait_seconds_bucket{policy="order:*",tier="memory",le="0.5"}`:  1,
			`lock_hold_seconds_sum{policy="order:*"}`:                            4,
			`lock_held{policy="order:*"}`:                                        0,
			`lock_calls_total{policy="order:*"}`:                                 1,
			`lock_contended_acquires_total{policy="order:*"}`:                    1,
			`lock_renewals_total{policy="order:*",tier="memory"}`:                1,
			`lock_losses_total{policy="order:*",tier="memory"}`:                  0,
			`lock_policy_info{hash="` + n.Policies().Hash() + `"}`:               1,
		})
		assert.NotContains(t, n.text(), "order:1")
	})
}

func TestQueuesAndHandOffsAreCounted(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		l := rig.Hold(t, n.Pipeline, "k")
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() { assert.NoError(t, n.Do(t.Context(), "k", nothing)) })
		}
		synctest.Wait()
		n.expect(samples{`lock_queue_length`: 3})
		require.NoError(t, l.Unlock())
		callers.Wait()
		n.expect(samples{
			`lock_queue_length`: 0, `lock_handoffs_total{policy="*"}`: 3,
			`lock_acquires_total{policy="*"}`: 4, `lock_contended_acquires_total{policy="*"}`: 3,
		})
	})
}

func TestEachFailedCallCountsOnceUnderItsReason(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		ctx := t.Context()
		rig.Hold(t, n.rival, "order:1")
		rig.HoldFor(t, n.rival, "order:2", time.Second)
		l, _, err := n.LockAny(ctx, []string{"order:1", "order:2"}) // whose probes find both busy
		require.NoError(t, err)
		require.NoError(t, l.Unlock())
		_, err = n.TryLock(ctx, "order:1")
		require.Error(t, err)
		require.Error(t, n.Do(ctx, "order:1", nothing))
		require.Error(t, n.Do(ctx, "order:3", func(context.Context) error { return errors.New("sold out") }))
		n.expect(samples{
			`lock_calls_total{policy="order:*"}`:                     4,
			`lock_failures_total{policy="order:*",reason="busy"}`:    1,
			`lock_failures_total{policy="order:*",reason="timeout"}`: 1,
			`lock_failures_total{policy="order:*",reason="other"}`:   1,
			`lock_failures_total{policy="order:*",reason="lost"}`:    0,
			`lock_held{policy="order:*"}`:                            0,
		})
	})
}

func TestAnOutageShows(t *testing.T) {
	bubble(t, func(t *testing.T, n node) {
		rig.Hold(t, n.Pipeline, "job:1")
		time.Sleep(2 * time.Minute)
		n.expect(samples{`lock_losses_total{policy="job:*",tier=""}`: 1, `lock_breaker_open{tier="memory"}`: 0})

		rig.Hold(t, n.Pipeline, "kept")
		l := rig.Hold(t, n.Pipeline, "order:1")
		n.server.SetOutage(locktest.Failing)
		require.Error(t, l.Unlock())
		time.Sleep(30 * time.Second)
		require.Error(t, n.Do(t.Context(), "order:2", nothing))
		n.expect(samples{
			`lock_breaker_open{tier="memory"}`:                            1,
			`lock_losses_total{policy="*",tier="memory"}`:                 1,
			`lock_cleanup_failures_total{policy="order:*",tier="memory"}`: 1,
			`lock_failures_total{policy="order:*",reason="unavailable"}`:  1,
		})
		assert.Positive(t, n.scrape()[`lock_renewal_failures_total{policy="*",tier="memory"}`])
	})
}

func TestAReloadShowsUntilItsOldHoldersHaveLeft(t *testing.T) {
	n := newNode(t)
	l := rig.Hold(t, n.Pipeline, "k")
	require.NoError(t, n.SetPolicies(nil))
	n.expect(samples{`lock_draining_keys`: 1, `lock_policy_info{hash="` + n.Policies().Hash() + `"}`: 1})
	require.NoError(t, l.Unlock())
	n.expect(samples{`lock_draining_keys`: 0})
}

func TestTheCommitTierIsCounted(t *testing.T) {
	n := newNode(t)
	for _, e := range []tiered.Event{
		{Kind: tiered.EventCommit, Duration: time.Hour},
		{Kind: tiered.EventConflict},
		{Kind: tiered.EventDegrade, Tier: "memory"},
		{Kind: tiered.EventGroup, Count: 3},
		{Kind: tiered.EventGroup, Count: 5000},
	} {
		n.Report(t.Context(), e)
	}
	n.expect(samples{
		`lock_commit_seconds_bucket{policy="*",le="300"}`:     0,
		`lock_commit_seconds_bucket{policy="*",le="+Inf"}`:    1,
		`lock_conflicts_total{policy="*"}`:                    1,
		`lock_degraded_total{policy="*",tier="memory"}`:       1,
		`lock_commit_group_size_bucket{policy="*",le="2"}`:    0,
		`lock_commit_group_size_bucket{policy="*",le="1024"}`: 1,
		`lock_commit_group_size_sum{policy="*"}`:              5003,
		`lock_commit_group_size_count{policy="*"}`:            2,
	})
}

func TestASumOutgrowsSixtyFourBits(t *testing.T) {
	n := newNode(t)
	for range 5 {
		n.Report(t.Context(), tiered.Event{Kind: tiered.EventCommit, Duration: math.MaxInt64})
	}
	assert.InEpsilon(t, 5*time.Duration(math.MaxInt64).Seconds(), n.scrape()[`lock_commit_seconds_sum{policy="*"}`], 1e-9)
}

func TestAnyPatternMakesAValidLabel(t *testing.T) {
	n := newNode(t)
	for _, pattern := range []string{"\xff*", "\xfe*", "a\"}\n*"} {
		n.Report(t.Context(), tiered.Event{Kind: tiered.EventWait, Policy: pattern, Tier: pattern})
	}
	assert.Equal(t, 3, strings.Count(n.text(), "\nlock_wait_seconds_count{"))
}

func TestNothingIsMissedWhileScrapesRun(t *testing.T) {
	n := newNode(t)
	var callers sync.WaitGroup
	for i := range 8 {
		callers.Go(func() {
			for range 250 {
				assert.NoError(t, n.Do(t.Context(), fmt.Sprint(i%2), nothing))
			}
		})
	}
	for range 10 {
		assert.Less(t, n.scrape()[`lock_held{policy="*"}`], 2001.0, "more unlocks than acquires were read")
	}
	callers.Wait()
	n.expect(samples{`lock_calls_total{policy="*"}`: 2000, `lock_hold_seconds_count{policy="*"}`: 2000, `lock_held{policy="*"}`: 0})
}

func TestAnEventAllocatesNothing(t *testing.T) {
	o, ctx := prom.New(), t.Context()
	e := tiered.Event{Policy: "order:*", Tier: "redis", Duration: time.Second}
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		for e.Kind = tiered.EventEnd; e.Kind <= tiered.EventGroup; e.Kind++ {
			o.Observe(o.Begin(ctx, "Lock", "k"), e)
		}
	}))
}

func promtool(t *testing.T, stdin string, args ...string) {
	t.Helper()
	if _, err := exec.LookPath("promtool"); err != nil {
		t.Skip("promtool is not installed; Debian has it in the package prometheus")
	}
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Stdin = strings.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
}

func TestTheRulesFireWhenTheyShould(t *testing.T) {
	promtool(t, "", "test", "rules", "testdata/rules_test.yml")
}

func TestRulesAndDocsNameTheMetricsThatExist(t *testing.T) {
	n := newNode(t)
	for kind := tiered.EventEnd; kind <= tiered.EventGroup; kind++ {
		n.Report(t.Context(), tiered.Event{Kind: kind, Tier: "memory"})
	}
	text := n.text()
	promtool(t, text, "check", "metrics")

	rules, err := os.ReadFile("rules.yml")
	require.NoError(t, err)
	used := regexp.MustCompile(`[^:](lock_\w+)`).FindAllStringSubmatch(string(rules), -1)
	require.NotEmpty(t, used)
	for _, name := range used {
		assert.Regexp(t, `\n`+name[1]+`[ {]`, text)
	}

	docs, err := os.ReadFile("../../docs/monitoring.md")
	require.NoError(t, err)
	for _, name := range regexp.MustCompile(`(?:# TYPE|alert:) (\w+)`).FindAllStringSubmatch(text+string(rules), -1) {
		assert.True(t, strings.Contains(string(docs), "`"+name[1]+"`"), "%s is not in the docs", name[1])
	}
}

// BenchmarkLock has the events of one lock through two tiers.
func BenchmarkLock(b *testing.B) {
	o := prom.New()
	events := []tiered.Event{
		{Kind: tiered.EventWait, Policy: "order:*", Tier: "local"},
		{Kind: tiered.EventWait, Policy: "order:*", Tier: "redis", Duration: time.Millisecond},
		{Kind: tiered.EventAcquire, Policy: "order:*", Duration: time.Millisecond},
		{Kind: tiered.EventEnd, Policy: "order:*", Duration: time.Millisecond},
		{Kind: tiered.EventUnlock, Policy: "order:*", Duration: time.Microsecond},
	}
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			for _, e := range events {
				o.Observe(context.Background(), e)
			}
		}
	})
}
