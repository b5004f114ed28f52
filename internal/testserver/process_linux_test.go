package testserver

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestServersDieWithTheirParent(t *testing.T) {
	t.Parallel()
	for _, p := range []program{redisProgram, postgresProgram} {
		_, err := p.find()
		Check(t, err)
	}
	dir, err := os.MkdirTemp("", "") // PostgreSQL's user could not reach a t.TempDir
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	require.NoError(t, os.Chmod(dir, 0o711))

	parent := exec.CommandContext(t.Context(), os.Args[0])
	parent.Env = append(os.Environ(), parentRole+"=1", "TMPDIR="+dir)
	parent.Stderr = os.Stderr
	_, err = parent.StdinPipe()
	require.NoError(t, err)
	out, err := parent.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, parent.Start())
	var redis, postgres int
	_, err = fmt.Fscan(out, &redis, &postgres)
	require.NoError(t, err)
	pids := append(children(postgres), redis, postgres)
	require.Greater(t, len(pids), 2)

	require.NoError(t, parent.Process.Kill())
	require.Error(t, parent.Wait())
	for _, pid := range pids {
		require.Eventually(t, func() bool {
			state, _ := readStat(fmt.Sprintf("/proc/%d/stat", pid))
			return state == 'X' || state == 'Z'
		}, patience, time.Millisecond)
	}
}

func TestServerOutlivesTheThreadThatStartedIt(t *testing.T) {
	t.Parallel()
	var (
		p      *process
		err    error
		thread = make(chan int)
		start  func()
	)
	start = func() {
		runtime.LockOSThread() // left locked, so the thread ends with the goroutine
		if syscall.Gettid() == os.Getpid() {
			// Except for the main thread, which is parked for good.
			go start()
			return
		}
		p, err = spawn(exec.Command("sleep", "600"), nil, syscall.SIGKILL)
		thread <- syscall.Gettid()
	}
	go start()
	task := fmt.Sprintf("/proc/self/task/%d", <-thread)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		_, err := os.Stat(task)
		return err != nil
	}, patience, time.Millisecond)

	require.NoError(t, p.Signal(syscall.SIGTERM))
	<-p.exited
	require.EqualError(t, p.err, "signal: terminated")
}
