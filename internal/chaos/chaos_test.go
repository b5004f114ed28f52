package chaos

import (
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/chaos/history"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestMain(m *testing.M) {
	fleet.ServeWorker()
	testserver.Main(m)
}

// lightly returns a run that costs little, and that allows a busy machine its time.
func lightly(t *testing.T, topology, faults string, d time.Duration) Config {
	t.Helper()
	all := Topologies()
	return Config{
		Topology: all[slices.IndexFunc(all, func(t Topology) bool { return t.Name == topology })],
		Faults:   regexp.MustCompile(faults), Duration: d, Seed: 1,
		Think: 200 * time.Millisecond, Slack: time.Minute,
		Dir: t.TempDir(), Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

func TestShortPass(t *testing.T) {
	t.Parallel()
	for topology, faults := range map[string]string{
		"sentinel": "master|holder|COMMIT",
		"etcd":     "leader|partition|lost|late",
	} {
		t.Run(topology, func(t *testing.T) {
			t.Parallel()
			result, err := Run(t.Context(), lightly(t, topology, faults, 12*time.Second))
			testserver.Check(t, err)
			require.Empty(t, result.Violations)
			require.NotEmpty(t, result.Rounds)
			require.Positive(t, result.Counts.Holds)
			require.Positive(t, result.Counts.Paid)
		})
	}
}

func TestDefectsAreCaught(t *testing.T) {
	t.Parallel()
	program, err := BuildSabotaged(t.Context(), t.TempDir())
	require.NoError(t, err)
	cases := map[string]struct {
		fault  string
		breaks history.Promise
	}{
		"no-version-guard": {"^delay", history.Conservation},
		"early-ack":        {"^COMMIT lost", history.ExactlyOnce},
		"expired-hand-off": {"^holder paused", history.TokensRise},
		"shared-owner":     {"^worker shut down", history.Exclusion},
	}
	for _, defect := range Defects() {
		t.Run(defect, func(t *testing.T) {
			t.Parallel()
			want := cases[defect]
			// A defect shows only if callers meet, so each try lasts longer than the last.
			for d := time.Millisecond; d < time.Minute; d = 2*d + 3*time.Second {
				c := lightly(t, "redis", want.fault, d)
				env, err := Arm(defect)
				require.NoError(t, err)
				c.Program, c.Env, c.Seed, c.Think = program, env, uint64(d), c.Think/4
				result, err := Run(t.Context(), c)
				testserver.Check(t, err)
				if result.Broke(want.breaks) {
					return
				}
			}
			t.Errorf("no violation of %q was found", want.breaks)
		})
	}
}

func TestReportAddsUpRuns(t *testing.T) {
	round := func(fault string, from history.Time, recovery time.Duration) Round {
		return Round{Fault: fault, Span: history.Span{From: from}, Recovery: recovery}
	}
	first := Result{Topology: "redis", Seed: 1, Rounds: []Round{round("delay", 10, time.Second), round("Redis flushed", 20, 2*time.Second)}}
	first.Counts = history.Counts{Holds: 5, Misses: 1, Paid: 3}
	first.Excused = []history.Violation{{Promise: history.Exclusion, At: 25}}
	second := Result{Topology: "redis", Seed: 2, Rounds: []Round{round("delay", 10, 3*time.Second)}}
	second.Counts = history.Counts{Holds: 1}
	second.Blame(history.TokensRise, 15, "a token fell")

	var out strings.Builder
	require.NoError(t, Report(&out, []Result{first, second}))
	text := strings.Join(strings.Fields(out.String()), " ")
	require.Contains(t, text, "redis 3 10 6 3 0 0 0 2.00 s 3.00 s 1 1")
	require.Contains(t, text, "Redis flushed 2.0 (1) * delay 3.0 (2) VIOLATION on redis, seed 2, last fault delay: tokens rise: a token fell")
}
