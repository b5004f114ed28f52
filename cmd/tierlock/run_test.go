//go:build unix

package main

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestRunPassesOnStreamsAndTheExitCode(t *testing.T) {
	t.Parallel()
	u := onSQLite(t)
	p := u.start("run", "a b", "--", "sh", "-c", `cat; echo "$TIERLOCK_KEY|$1" >&2; exit 75`, "sh", "--json")
	_, err := p.input.WriteString("input\n")
	require.NoError(t, err)
	assert.Equal(t, result{75, "input\n", "a b|--json\n"}, p.finish())

	assert.Equal(t, result{code: 75}, u.run("run", "k", "-n", "-E", "0", "--", "sh", "-c", "exit 75"))
	assert.Equal(t, result{code: 128 + 9}, u.run("run", "k", "--", "sh", "-c", "kill -9 $$"))
	u.fails(exitNotFound, "no-such-command", "run", "k", "--", "no-such-command")
	u.write("plain", "")
	u.fails(exitCannotRun, "permission denied", "run", "k", "--", "./plain")
}

func TestRunsNeverOverlap(t *testing.T) {
	t.Parallel()
	u := newUser(t, "TIERLOCK_URL="+testserver.SharedRedis(t).URL())
	u.write("count", "0\n")
	var runs []*process
	for range 6 {
		runs = append(runs, u.start("run", u.dir, "--", "sh", "-c", `n=$(cat count); sleep 0.1; echo $((n+1)) >count`))
	}
	for _, p := range runs {
		assert.Equal(t, result{}, p.wait())
	}
	assert.Equal(t, "6\n", u.read("count"))
}

func TestReadersShareAndKeepAWriterOut(t *testing.T) {
	t.Parallel()
	u := onSQLite(t)
	u.hold("k", "--shared").firstLine()
	u.hold("k", "--shared", "--no-wait").firstLine()
	assert.Regexp(t, `^TIER +KEY +MODE +HOST +PID +AGE +LEFT +WAITERS +OWNER\n(sql +k +shared +\S+ +\d+ +\S+s +\S+s +0 +\S+\n){2}$`, u.ok("ls"))
	u.timesOut("run", "k", "--wait", "500ms", "--", "true")
	assert.Equal(t, result{code: 3}, u.run("run", "k", "-nq", "-E", "3", "--", "true"))
}

func TestASlotRunsOnceAndIsNotUsedUpInVain(t *testing.T) {
	t.Parallel()
	u := onSQLite(t)
	const century = 100 * 365 * 24 * time.Hour
	run := func(command ...string) []string {
		return append([]string{"run", "job", "--every", century.String(), "--no-wait", "--"}, command...)
	}
	previous := u.hold("job")
	previous.firstLine()
	u.fails(exitNotAcquired, "busy", run("true")...)
	previous.finish()
	u.fails(exitNotFound, "not found", run("no-such-command")...)

	slot := time.Now().UTC().Truncate(century).Format(time.RFC3339)
	assert.Equal(t, slot+"\n", u.ok(run("printenv", "TIERLOCK_SLOT")...))
	u.fails(exitNotAcquired, "the slot of "+slot+", or a later one, has been claimed", run("true")...)
	u.ok("run", "job", "--slot", time.Now().Format(time.RFC3339), "--", "true")
}

func TestSignalsEndAWaitOrReachTheCommand(t *testing.T) {
	t.Parallel()
	u := onSQLite(t)
	holder := u.start("run", "k", "--", "sh", "-c",
		`trap 'echo >usr1' USR1; trap 'echo >term; read _; exit 7' TERM; echo; while :; do sleep 1 & wait; done`)
	holder.firstLine()

	waiter := u.hold("k")
	u.until("the waiter queues", func() bool { return u.ls()[0].Waiters == 1 })
	require.NoError(t, waiter.Process.Signal(unix.SIGTERM))
	assert.Equal(t, result{code: 128 + 15}, waiter.wait())

	require.NoError(t, holder.Process.Signal(unix.SIGUSR1))
	u.awaitLine("usr1")
	require.NoError(t, holder.Process.Signal(unix.SIGTERM))
	u.awaitLine("term")
	locks := u.ls()
	require.Len(t, locks, 1, "the lock must last until the command has ended")
	assert.Zero(t, locks[0].Waiters)
	assert.Equal(t, 7, holder.finish().code)
	assert.Empty(t, u.ls())
}

func TestASuspendedCommandStillEnds(t *testing.T) {
	t.Parallel()
	p := onSQLite(t).start("run", "k", "--", "sh", "-c", "echo $$; exec cat")
	require.NoError(t, unix.Kill(number(t, p.firstLine()), unix.SIGSTOP))
	require.NoError(t, p.Process.Signal(unix.SIGTERM))
	assert.Equal(t, 128+15, p.wait().code)
}

func TestNohupStaysInForce(t *testing.T) {
	t.Parallel()
	u := onSQLite(t)
	cmd := u.command("run", "k", "--", "sh", "-c", "kill -HUP $$ $PPID; echo alive")
	nohup := exec.Command("nohup", cmd.Args...)
	nohup.Dir, nohup.Env = cmd.Dir, cmd.Env
	assert.Equal(t, result{stdout: "alive\n"}, u.launch(nohup).wait())
}

// stubborn starts a command whose grandchild ignores SIGTERM. The channel is closed when
// both have ended, which shows as the end of a pipe that they hold open.
func (u *user) stubborn(flags ...string) (*process, <-chan struct{}) {
	u.t.Helper()
	path := filepath.Join(u.dir, "pipe")
	require.NoError(u.t, unix.Mkfifo(path, 0o600))
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		if pipe, err := os.Open(path); assert.NoError(u.t, err) {
			_, err = io.Copy(io.Discard, pipe)
			assert.NoError(u.t, errors.Join(err, pipe.Close()))
		}
	}()
	args := append([]string{"run", u.dir}, flags...)
	p := u.start(append(args, "--", "sh", "-c", `exec 3>pipe; (trap '' TERM; echo; exec sleep 300) & wait`)...)
	p.firstLine()
	return p, gone
}

func requireClosed(t *testing.T, gone <-chan struct{}) {
	t.Helper()
	select {
	case <-gone:
	case <-time.After(patience):
		require.Fail(t, "the command's process group runs on")
	}
}

func TestTheGroupIsStoppedWhenTheBackendIsCutOff(t *testing.T) {
	t.Parallel()
	proxy := netfault.New(t, testserver.SharedRedis(t).Addr())
	u := newUser(t, "TIERLOCK_URL=redis://"+proxy.Addr())
	p, gone := u.stubborn("--lease", "5s", "--kill-after", "100ms")
	proxy.Refuse()
	proxy.Cut()
	r := p.wait()
	assert.Equal(t, exitLost, r.code)
	assert.Regexp(t, `^tierlock: key .*lock was lost.*\n$`, r.stderr)
	requireClosed(t, gone)
}

func TestTheGroupDoesNotOutliveAKilledTierlock(t *testing.T) {
	t.Parallel()
	p, gone := onSQLite(t).stubborn()
	require.NoError(t, p.Process.Kill())
	requireClosed(t, gone)
}

func TestWatchTellsOfEachChangeAndOutlivesAnOutage(t *testing.T) {
	t.Parallel()
	redis := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{})
	proxy := netfault.New(t, redis.Addr())
	u := newUser(t, "TIERLOCK_URL="+redis.URL())
	u.hold("other").firstLine()
	holder := u.start("run", "w:1", "--kill-after", "5m", "--", "sh", "-c", "trap '' TERM; echo; exec cat")
	holder.firstLine()

	watch := u.start("watch", "w:", "--json", "--interval", "50ms", "--url", "redis://"+proxy.Addr())
	plain := u.start("watch", "w:")
	assert.Regexp(t, `^\d\d:\d\d:\d\d\.\d+ +held +redis +w:1 +exclusive by pid \d+ on `, plain.firstLine())
	type eventJSON struct {
		Event, Key string
		Holder     holderJSON
	}
	owner := decode[eventJSON](t, watch.firstLine()).Holder.Owner
	events := func() (kinds []string) {
		for line := range strings.Lines(u.read(watch.stdout)) {
			if strings.HasSuffix(line, "\n") {
				e := decode[eventJSON](t, line)
				kinds = append(kinds, e.Event+" "+e.Key)
			}
		}
		return kinds
	}
	seen := func(n int) { u.until("the change is seen", func() bool { return len(events()) >= n }) }

	proxy.Refuse()
	proxy.Cut()
	assert.Contains(t, u.awaitLine(watch.stderr), "tier redis")
	proxy.Heal()
	waiter := u.hold("w:1")
	seen(2)
	require.NoError(t, waiter.Process.Signal(syscall.SIGTERM))
	seen(3)
	u.ok("revoke", "w:1", owner)
	seen(4)
	holder.finish()
	seen(5)

	require.NoError(t, watch.Process.Signal(syscall.SIGTERM))
	assert.Zero(t, watch.wait().code)
	assert.Equal(t, []string{"held w:1", "waiters w:1", "waiters w:1", "revoked w:1", "released w:1"}, events())
}
