package main

import (
	"bytes"
	"context"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/node"
	"github.com/tierlock/tierlock/bench/internal/report"
	"github.com/tierlock/tierlock/bench/internal/runner"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/bench/internal/servers"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestMain(m *testing.M) {
	node.Main(slices.Concat(contender.All(), cheats()))
	// The race detector would keep each node for a second after its end.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0")
	// Built as this test is, the example service finds its packages compiled.
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		_ = os.Setenv("GOFLAGS", os.Getenv("GOFLAGS")+" -race")
	}
	os.Exit(m.Run())
}

// cheats are contenders that the checks must catch.
func cheats() []contender.Contender {
	cheat := func(name string, open func(context.Context, *contender.Env) (contender.Func, error)) contender.Contender {
		return contender.Contender{Name: name, Role: contender.Peer, Open: open, Enters: func(scenario.Scenario) bool { return true }}
	}
	return []contender.Contender{
		cheat("no-lock", func(context.Context, *contender.Env) (contender.Func, error) {
			return func(_ context.Context, c *contender.Call) error { c.Hold(0); return nil }, nil
		}),
		cheat("falling-tokens", func(context.Context, *contender.Env) (contender.Func, error) {
			var token atomic.Int64
			return func(_ context.Context, c *contender.Call) error { c.Hold(token.Add(-1)); return nil }, nil
		}),
		cheat("no-payment", func(context.Context, *contender.Env) (contender.Func, error) {
			return func(context.Context, *contender.Call) error { return nil }, nil
		}),
		cheat("no-debit", func(_ context.Context, env *contender.Env) (contender.Func, error) {
			db, err := env.DB(env.Database)
			return func(_ context.Context, c *contender.Call) error { return db.Create(&c.Payment).Error }, err
		}),
	}
}

func newRunner(t *testing.T, contenders []contender.Contender) *runner.Runner {
	t.Helper()
	set, err := servers.NewSet(nil)
	require.NoError(t, err)
	t.Cleanup(func() { set.Keep() })
	return &runner.Runner{Servers: set, Contenders: contenders, Repeats: 1, Progress: func(scenario.Scenario, string) {}}
}

// runUntil runs one contender for longer and longer until its entry is telling, which
// on a busy machine a short run may not be.
func runUntil(t *testing.T, r *runner.Runner, s scenario.Scenario, name string, telling func(report.Entry) bool) report.Entry {
	t.Helper()
	require.NoError(t, s.Validate())
	r.Select = regexp.MustCompile("^" + regexp.QuoteMeta(name) + "$")
	for r.Window = 40 * time.Millisecond; ; r.Window *= 3 {
		result, err := r.Run(t.Context(), s)
		testserver.Check(t, err)
		require.Len(t, result.Entries, 1)
		if entry := result.Entries[0]; telling(entry) || r.Window > 20*time.Second {
			return entry
		}
	}
}

func TestTheChecksCatchCheats(t *testing.T) {
	t.Parallel()
	r := newRunner(t, cheats())
	lock := scenario.Scenario{Op: scenario.Lock, Keys: scenario.Hot, Backend: scenario.SQLite, Nodes: 1, Callers: 1, Work: time.Millisecond}
	twoProcesses := lock
	twoProcesses.Nodes, twoProcesses.Callers = 2, 2
	payment := scenario.Scenario{Op: scenario.Apply, Keys: scenario.Hot, Backend: scenario.SQLite, Database: scenario.SQLite, Nodes: 1, Callers: 1}
	for _, c := range []struct {
		cheat    string
		scenario scenario.Scenario
		want     string
	}{
		{"no-lock", twoProcesses, "exclusion is broken"},
		{"falling-tokens", lock, "fencing is broken"},
		{"no-payment", payment, "but the ledger holds 0"},
		{"no-debit", payment, "account 2 moved by 0"},
	} {
		entry := runUntil(t, r, c.scenario, c.cheat, func(e report.Entry) bool { return e.Error != "" })
		assert.Contains(t, entry.Error, c.want, c.cheat)
		assert.Zero(t, entry.Throughput, "a cheat must get no figure")
	}
}

// Each peer runs once, and tierlock once for each operation and kind of lock service, in
// a small copy of the first scenario of the suite that calls for it.
func TestEveryContenderPassesTheChecks(t *testing.T) {
	t.Parallel()
	r := newRunner(t, contender.All())
	ran := map[string]bool{}
	for _, s := range scenario.Suite() {
		r.Select = nil
		for _, c := range r.Field(s) {
			kind := c.Name
			if c.Role == contender.Subject {
				kind += " " + string(s.Op) + " " + string(s.Backend)
			}
			if ran[kind] {
				continue
			}
			ran[c.Name], ran[kind] = true, true
			small := s
			small.Nodes, small.Callers, small.Repeats = min(s.Nodes, 2), min(s.Callers, 4), 0
			if s.Keys == scenario.Distinct && s.Backend != scenario.None {
				small.Keys = scenario.Hot // spares the making of 10,000 accounts
			}
			t.Run(kind, func(t *testing.T) {
				entry := runUntil(t, r, small, c.Name, func(e report.Entry) bool { return e.Error != "" || e.Throughput > 0 })
				require.Empty(t, entry.Error)
				assert.Positive(t, entry.Throughput)
				assert.GreaterOrEqual(t, entry.Longest, entry.P99)
			})
		}
	}
	for _, c := range contender.All() {
		assert.True(t, ran[c.Name], "%s is in no scenario", c.Name)
	}
}

func command(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var stdout bytes.Buffer
	err := dispatch(t.Context(), args, &stdout, io.Discard)
	return stdout.String(), err
}

func TestARunIsSavedProfiledAndRendered(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	file := filepath.Join(dir, "results.json")
	out, err := command(t, "-run", "^redis/open-loop$", "-contenders", "^tierlock$", "-nodes", "1", "-rate", "200", "-rtt", "2ms",
		"-duration", "100ms", "-warmup", "0", "-o", file, "-profile", dir)
	testserver.Check(t, err)
	assert.Contains(t, out, "200 arrivals a second, 2ms added round trip")

	profiles, err := filepath.Glob(filepath.Join(dir, "*.tierlock.prof"))
	require.NoError(t, err)
	assert.Len(t, profiles, 1)

	results, err := report.Load(file)
	require.NoError(t, err)
	entry := results.Results[0].Entries[0]
	assert.LessOrEqual(t, entry.Throughput, 200.0)
	if entry.Throughput > 0 {
		assert.GreaterOrEqual(t, entry.Longest, 2*time.Millisecond, "the round trip was not added")
	}

	out, err = command(t, "render", file)
	require.NoError(t, err)
	assert.Contains(t, out, "### redis/open-loop,nodes=1,rate=200,rtt=2ms")
}

func TestTargetsAreJudgedAndDrawn(t *testing.T) {
	t.Parallel()
	suite := map[string]scenario.Scenario{}
	for _, s := range scenario.Suite() {
		require.NoError(t, s.Validate(), s.Name)
		suite[s.Name] = s
	}
	entry := func(name string, role contender.Role, throughput float64, p99 time.Duration) report.Entry {
		return report.Entry{Contender: name, Role: role, Throughput: throughput, P99: p99}
	}
	var results report.Results
	add := func(name string, entries ...report.Entry) {
		results.Add(report.Result{Scenario: suite[name], Servers: []string{"A<B> 1"}, Entries: entries})
	}
	add("apply/hot",
		entry("tierlock", contender.Subject, 9000, time.Millisecond),
		entry("tierlock/rowlock", contender.Variant, 20_000, time.Microsecond),
		entry("for-update", contender.Peer, 500, 4*time.Millisecond),
		entry("guarded-update", contender.Peer, 1000, 8*time.Millisecond),
		report.Entry{Contender: "mutex+redislock+version", Role: contender.Peer, Error: "it broke"})
	add("apply/once-hot", entry("tierlock", contender.Subject, 6750, 0))
	add("apply/once-zipf", entry("tierlock", contender.Subject, 6750, 0))
	assert.NotContains(t, results.Summary(), "Other programs")
	add("redis/work", report.Entry{Contender: "tierlock", Role: contender.Subject, Disturbance: 0.5})
	assert.Contains(t, results.Summary(), "Other programs were busy during redis/work\n")
	dir := t.TempDir()
	file, chart := filepath.Join(dir, "results.json"), filepath.Join(dir, "chart.svg")
	require.NoError(t, results.Save(file))

	out, err := command(t, "render", "-chart", chart, file)
	require.NoError(t, err)
	for _, row := range []string{
		"| apply/hot | throughput ≥ 10× guarded-update | 9× | missed |",
		"| apply/hot | p99 ≤ 1× for-update | 0.25× | met |",
		"| apply/hot | throughput ≥ 15× | – | not measured |",
		"| apply/once-hot | throughput ≥ 0.7× apply/hot | 0.75× | met |",
		"| apply/once-zipf | throughput ≥ 0.7× | – | not measured |",
		"**mutex+redislock+version failed:** it broke",
	} {
		assert.Contains(t, out, row)
	}
	svg, err := os.ReadFile(chart)
	require.NoError(t, err)
	var drawing struct {
		Texts []string `xml:"g>text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &drawing))
	assert.Equal(t, []string{"Payments, one hot account", "A<B> 1", "9×"}, drawing.Texts)
}

func TestBadArgumentsAreRefusedByName(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"-run nothing":                    "nothing matches",
		"-keys warm":                      `-keys: "warm" is none of`,
		"-callers 0":                      "-callers:",
		"-duration 0":                     "-duration",
		"-run redis/hot -wide true":       "only payments have columns",
		"-server redis://:secret@nowhere": "only host and port",
		"redis/hot":                       "pick scenarios with -run",
		"render":                          "at least one results file",
		"render go.mod":                   "go.mod: invalid character",
	} {
		_, err := command(t, strings.Fields(args)...)
		require.ErrorContains(t, err, want, args)
		assert.NotContains(t, err.Error(), "secret")
	}
}
