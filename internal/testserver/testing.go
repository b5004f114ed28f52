package testserver

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"go.uber.org/goleak"
)

// A Stopper is a server, or a set of servers, that a Start function returns.
type Stopper interface{ Stop() }

// Private starts a server for one test, and stops it when the test ends.
func Private[C any, S Stopper](tb testing.TB, start func(C) (S, error), config C) S {
	tb.Helper()
	s, err := start(config)
	Check(tb, err)
	tb.Cleanup(s.Stop)
	return s
}

// Share returns a function that gives every test the same server. Its first
// call starts the server, and [Main] stops it.
func Share[C any, S Stopper](start func(C) (S, error), config C) func(testing.TB) S {
	once := sync.OnceValues(func() (S, error) {
		s, err := start(config)
		if err == nil {
			shared.Lock()
			defer shared.Unlock()
			shared.servers = append(shared.servers, s)
		}
		return s, err
	})
	return func(tb testing.TB) S {
		tb.Helper()
		if !shared.inMain {
			tb.Fatal("testserver: a shared server needs a TestMain that calls testserver.Main")
		}
		s, err := once()
		Check(tb, err)
		return s
	}
}

// The servers with default settings that all tests of a binary share. Tests
// must not kill, pause, flush or reconfigure them.
var (
	SharedRedis     = Share(StartRedis, RedisConfig{})
	SharedMySQL     = Share(StartMySQL, SQLConfig{})
	SharedPostgres  = Share(StartPostgres, SQLConfig{})
	SharedEtcd      = Share(StartEtcd, EtcdConfig{})
	SharedZooKeeper = Share(StartZooKeeper, ZooKeeperConfig{})
)

var shared struct {
	inMain bool // written before any test runs

	sync.Mutex
	servers []Stopper
}

// Main runs the tests, stops the shared servers, fails if a goroutine has
// leaked, and exits. Call it from TestMain.
func Main(m *testing.M, leaks ...goleak.Option) {
	shared.inMain = true
	code := m.Run()
	for _, s := range shared.servers {
		s.Stop()
	}
	if code == 0 {
		if err := goleak.Find(leaks...); err != nil {
			fmt.Fprintln(os.Stderr, "goleak:", err)
			code = 1
		}
	}
	os.Exit(code)
}

// Check skips the test if err says that a server is not installed, and fails it
// on any other error.
func Check(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, ErrNotInstalled) {
		tb.Skip(err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}
