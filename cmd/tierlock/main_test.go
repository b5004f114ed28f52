//go:build unix

package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/testserver"
)

// asProgram makes the test binary act as the command.
const asProgram = "TIERLOCK_TEST_AS_PROGRAM"

// patience bounds every wait, on a machine that may be overloaded.
const patience = time.Minute

func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	testserver.Main(m)
}

// A user runs the command as real processes, in a folder and environment of its own.
type user struct {
	t   *testing.T
	dir string
	env []string
}

func newUser(t *testing.T, env ...string) *user {
	t.Helper()
	inherited := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "TIERLOCK_") })
	return &user{t, t.TempDir(), slices.Concat(inherited, []string{asProgram + "=1", "GORACE=atexit_sleep_ms=0"}, env)}
}

// onSQLite returns a user whose locks need no server.
func onSQLite(t *testing.T) *user {
	t.Helper()
	u := newUser(t, "TIERLOCK_URL=sqlite://locks.db")
	u.ok("migrate")
	return u
}

func (u *user) write(name, content string) {
	u.t.Helper()
	require.NoError(u.t, os.WriteFile(filepath.Join(u.dir, name), []byte(content), 0o600))
}

// read returns "" for a file that is not there.
func (u *user) read(name string) string {
	content, _ := os.ReadFile(filepath.Join(u.dir, name))
	return string(content)
}

func (u *user) until(what string, cond func() bool) {
	u.t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(20 * time.Millisecond) {
		require.True(u.t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

// awaitLine returns the content of a file once it ends in a line break.
func (u *user) awaitLine(name string) string {
	u.t.Helper()
	u.until(name+" is written", func() bool { return strings.HasSuffix(u.read(name), "\n") })
	return strings.TrimSpace(u.read(name))
}

// A process writes to files, so that nothing that it leaves running holds up the test.
type process struct {
	*exec.Cmd
	user           *user
	stdout, stderr string
	input          *os.File
	exited         chan struct{}
}

func (u *user) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	require.NoError(u.t, err)
	cmd := exec.Command(self, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	return cmd
}

func (u *user) start(args ...string) *process {
	u.t.Helper()
	return u.launch(u.command(args...))
}

func (u *user) launch(cmd *exec.Cmd) *process {
	u.t.Helper()
	create := func() *os.File {
		f, err := os.CreateTemp(u.dir, "output")
		require.NoError(u.t, err)
		return f
	}
	stdout, stderr := create(), create()
	defer stdout.Close()
	defer stderr.Close()
	stdin, input, err := os.Pipe()
	require.NoError(u.t, err)
	defer stdin.Close()
	if cmd.Stdin == nil {
		cmd.Stdin = stdin
	}
	cmd.Stdout, cmd.Stderr = stdout, stderr
	require.NoError(u.t, cmd.Start())

	p := &process{cmd, u, filepath.Base(stdout.Name()), filepath.Base(stderr.Name()), input, make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // the code is read from ProcessState
	}()
	u.t.Cleanup(func() {
		input.Close()
		_ = cmd.Process.Kill() // it has usually ended
		<-p.exited
	})
	return p
}

type result struct {
	code           int
	stdout, stderr string
}

func (p *process) wait() result {
	p.user.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		require.Fail(p.user.t, "the process does not end", "%q", p.Args[1:])
	}
	return result{p.ProcessState.ExitCode(), p.user.read(p.stdout), p.user.read(p.stderr)}
}

// finish closes the process's input, and waits for it.
func (p *process) finish() result {
	p.user.t.Helper()
	p.input.Close()
	return p.wait()
}

// hold starts a command that prints its token, and keeps key until its input is closed.
func (u *user) hold(key string, flags ...string) *process {
	u.t.Helper()
	return u.start(slices.Concat([]string{"run", key}, flags, []string{"--", "sh", "-c", "echo $TIERLOCK_TOKEN; exec cat"})...)
}

// firstLine waits for the process to print a line.
func (p *process) firstLine() string {
	p.user.t.Helper()
	p.user.until("the process prints", func() bool {
		select {
		case <-p.exited:
			require.Contains(p.user.t, p.user.read(p.stdout), "\n", p.user.read(p.stderr))
		default:
		}
		return strings.Contains(p.user.read(p.stdout), "\n")
	})
	first, _, _ := strings.Cut(p.user.read(p.stdout), "\n")
	return first
}

func (u *user) run(args ...string) result {
	u.t.Helper()
	return u.start(args...).finish()
}

// ok returns the output of a command that must succeed.
func (u *user) ok(args ...string) string {
	u.t.Helper()
	r := u.run(args...)
	require.Equal(u.t, result{stdout: r.stdout}, r, "%q", args)
	return r.stdout
}

// fails checks that a command ends with the code and one line that holds message.
func (u *user) fails(code int, message string, args ...string) result {
	u.t.Helper()
	r := u.run(args...)
	assert.Equal(u.t, code, r.code, "%q: %s", args, r.stderr)
	assert.Contains(u.t, r.stderr, message, "%q", args)
	assert.Equal(u.t, 1, strings.Count(r.stderr, "\n"), "%q: %s", args, r.stderr)
	assert.NotContains(u.t, r.stdout+r.stderr, "hunter2", "%q shows the password", args)
	return r
}

// timesOut checks that a short wait for a held key runs out. One that ends while a stalled
// server owes an answer counts as an outage, and is repeated.
func (u *user) timesOut(args ...string) {
	u.t.Helper()
	var r result
	u.until("the server answers in time", func() bool {
		r = u.run(args...)
		return r.code != exitUnavailable
	})
	assert.Equal(u.t, exitNotAcquired, r.code)
	assert.Contains(u.t, r.stderr, "timed out")
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &v), text)
	return v
}

// These spell out the JSON that scripts rely on.
type (
	lockJSON struct {
		Tier, Key string
		Waiters   int
		Holders   []holderJSON
	}
	holderJSON struct {
		Owner, Host, Mode string
		PID               int
		Age               float64 `json:"age_seconds"`
		Left              float64 `json:"left_seconds"`
		Revoked           bool
	}
	checkupJSON struct {
		Tier      string
		RoundTrip float64 `json:"round_trip_seconds"`
		Findings  []struct{ Check, Severity, Detail string }
	}
)

func (u *user) ls(args ...string) []lockJSON {
	u.t.Helper()
	return decode[[]lockJSON](u.t, u.ok(append([]string{"ls", "--json", "--timeout", "1m"}, args...)...))
}

func (c checkupJSON) severity(check string) string {
	for _, f := range c.Findings {
		if f.Check == check {
			return f.Severity
		}
	}
	return ""
}

func TestHelpAndCompletion(t *testing.T) {
	t.Parallel()
	u := newUser(t, "TIERLOCK_URL=redis://:hunter2@127.0.0.1")
	help := u.ok("--help")
	for _, name := range []string{"run", "ls", "watch", "revoke", "policy", "doctor", "migrate", "completion"} {
		assert.Contains(t, help, "\n  "+name+" ")
	}
	assert.NotContains(t, help, "hunter2")
	assert.Contains(t, u.ok("run", "--help"), "TIERLOCK_TOKEN")
	assert.Contains(t, u.run("__complete", "migrate", "--print", "").stdout, "postgres\n")

	u.write("completion", u.ok("completion", "bash"))
	require.NoError(t, exec.Command("bash", "-n", filepath.Join(u.dir, "completion")).Run())
}

func TestBadUsageNamesTheCause(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const url = "--url=sqlite://locks.db"
	for _, c := range [][]string{
		{"no backend: give --url", "ls"},
		{`perhaps "doctor"`, "docter"},
		{"unknown command", "policy", "redis://:hunter2@127.0.0.1"},
		{"usage: tierlock doctor", "doctor", "redis://:hunter2@127.0.0.1"},
		{`{"error":"--url: the URL must start with`, "--json", "ls", "--url", "root:hunter2@tcp(127.0.0.1)/shop"},
		{`two tiers are called "sql"`, "ls", url, url},
		{"usage: tierlock run KEY", "run", "k", "true"},
		{"missing unit", "run", "k", "--wait", "5", "--", "true"},
		{"none of the others", "run", "k", "-n", "-w", "5s", "--", "true"},
		{"--wait must be above zero", "run", "k", "-w", "0", "--", "true"},
		{"too short to renew", "run", url, "k", "--lease", "1ms", "--", "true"},
		{"a key has 1 to 512 bytes", "run", url, "", "--", "true"},
		{"--every must be", "run", "k", "--every", "0", "--", "true"},
		{"--slot must be a time", "run", "k", "--slot", "", "--", "true"},
		{"--slot is in the future", "run", "k", "--slot", "2200-01-01T00:00:00Z", "--", "true"},
		{"--print must be", "migrate", "--print", "oracle"},
	} {
		u.fails(exitUsage, c[0], c[1:]...)
	}
}
