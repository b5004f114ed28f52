package testserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if os.Getenv(parentRole) != "" {
		actAsParent()
	}
	Main(m)
}

// A store is a running server with a way to leave a mark in it.
type store struct {
	group  Group
	mark   func() error
	marked func() (bool, error)
}

// testLifecycle checks what all servers have in common, and stops the store.
func testLifecycle(t *testing.T, s store) {
	t.Helper()
	expect := func(want bool, when string) {
		t.Helper()
		got, err := s.marked()
		require.NoError(t, err, when)
		require.Equal(t, want, got, when)
	}
	first := s.group[0]
	expect(false, "at the start")
	require.NoError(t, s.mark())

	s.group.Pause()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	require.Error(t, first.serving(ctx), "a paused server answered")
	s.group.Resume()
	expect(true, "after Resume")

	s.group.Pause() // must not keep Kill from working
	s.group.Kill()
	require.NoError(t, first.ports[0].vacant())
	require.NoError(t, s.group.Restart())
	expect(true, "after Restart")

	require.NoError(t, s.group.Wipe())
	expect(false, "after Wipe")

	s.group.Stop()
	require.NoDirExists(t, first.dir)
	require.ErrorContains(t, first.Restart(), "already stopped")
}

func TestSharedServerStartsOnce(t *testing.T) {
	require.Same(t, SharedRedis(t), SharedRedis(t))
}

func TestReservedPortsAreDistinct(t *testing.T) {
	seen := make(map[int]bool)
	for range 500 { // chance alone would repeat about ten
		p, err := reservePort()
		require.NoError(t, err)
		defer p.release()
		require.False(t, seen[p.number])
		seen[p.number] = true
	}
}

func TestStolenPortIsReplaced(t *testing.T) {
	t.Parallel()
	var stolen string
	r, err := startRedis(RedisConfig{}, 1, func(s *Server) []string {
		if stolen == "" {
			stolen = s.Addr()
			thief, err := net.Listen("tcp", stolen)
			require.NoError(t, err)
			t.Cleanup(func() { thief.Close() })
		}
		return nil
	})
	Check(t, err)
	defer r.Stop()
	require.NotEqual(t, stolen, r.Addr())
}

func TestFailedStartShowsTheLogAndLeavesNothing(t *testing.T) {
	SharedRedis(t)
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	_, err := StartRedis(RedisConfig{Args: []string{"--no-such-setting", "1"}})
	require.ErrorContains(t, err, "no-such-setting")
	left, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestMissingServer(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("TIERLOCK_TEST_REDIS", "")
	_, err := StartRedis(RedisConfig{})
	require.ErrorIs(t, err, ErrNotInstalled)
	require.ErrorContains(t, err, "install redis-server")

	// A server that was asked for by name must not turn into a skip.
	t.Setenv("TIERLOCK_TEST_REDIS", "/no/such/server")
	_, err = StartRedis(RedisConfig{})
	require.ErrorContains(t, err, "TIERLOCK_TEST_REDIS")
	require.NotErrorIs(t, err, ErrNotInstalled)
}

// parentRole makes the test binary a program that starts servers, to be killed.
const parentRole = "TESTSERVER_ACT_AS_PARENT"

func actAsParent() {
	r, err := StartRedis(RedisConfig{})
	if err != nil {
		panic(err)
	}
	db, err := StartPostgres(SQLConfig{}) // under root, it changes its user
	if err != nil {
		panic(err)
	}
	fmt.Println(r.proc.Pid, db.proc.Pid)
	_, _ = io.Copy(io.Discard, os.Stdin) // ends with the test
	os.Exit(1)
}
