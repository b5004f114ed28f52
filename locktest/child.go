package locktest

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/tiered"
)

const (
	// childEnv holds the errand of a child process.
	childEnv = "TIERLOCK_LOCKTEST_CHILD"
	// childReady starts the line by which a child reports that it has done it.
	childReady = "locktest child ready: "
)

// An errand is what a child process does before it is killed.
type errand struct {
	Address, Namespace string
	AddLocal           bool
	Lease              time.Duration
	// Wait has it queue for the key. Otherwise it holds the key: one permit of
	// Capacity, or all of it.
	Wait     bool
	Capacity int
}

// ServeChild lets [Run] start the test binary again, as a holder or waiter for
// it to kill. Call it first in TestMain, before any server is started, with the
// harness's Open. In such a child it never returns. Otherwise it does nothing.
func ServeChild(open Opener) {
	encoded, isChild := os.LookupEnv(childEnv)
	if !isChild {
		return
	}
	go func() { // A child that the suite did not get to kill goes with its parent.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	token, err := runErrand(open, encoded)
	if err != nil {
		fmt.Println("locktest child:", err)
		os.Exit(1)
	}
	fmt.Printf("%s%d\n", childReady, token)
	select {}
}

func runErrand(open Opener, encoded string) (token int64, err error) {
	var e errand
	if err := json.Unmarshal([]byte(encoded), &e); err != nil {
		return 0, err
	}
	tiers, err := open(e.Address, e.Namespace)
	if err != nil {
		return 0, err
	}
	tap := &tap{timer: func(time.Time) {}}
	p, err := newPipeline(withLocal(tiers, e.AddLocal), e.Lease, tap)
	if err != nil {
		return 0, err
	}
	if e.Wait {
		return 0, joinQueue(p, tap)
	}
	lease, err := holdKey(p, e.Capacity)
	if err != nil {
		return 0, err
	}
	return lease.Token(), nil
}

func holdKey(p *tiered.Pipeline, capacity int) (*tiered.Lease, error) {
	if capacity == 0 {
		return p.Lock(context.Background(), key)
	}
	sem, err := p.Semaphore(key, capacity)
	if err != nil {
		return nil, err
	}
	return sem.Acquire(context.Background(), 1)
}

func joinQueue(p *tiered.Pipeline, tap *tap) error {
	returned := make(chan error, 1)
	go func() {
		_, err := holdKey(p, 0)
		returned <- errors.Join(errors.New("the call did not wait"), err)
	}()
	for tap.everQueued() == 0 {
		select {
		case err := <-returned:
			return err
		case <-time.After(pollEvery):
		}
	}
	return nil
}

// A child is a process that has done its errand.
type child struct {
	token int64
	// kill gives it no chance to clean up, and returns once it is dead.
	kill func()
}

func (s *scene) spawn(e errand) child {
	e.Address, e.Namespace, e.AddLocal, e.Lease = s.h.Address, s.namespace, s.addLocal, s.shortLease()
	encoded, err := json.Marshal(e)
	require.NoError(s, err)
	binary, err := os.Executable()
	require.NoError(s, err)

	// A binary that does not call ServeChild runs no test, and ends.
	cmd := exec.CommandContext(s.Context(), binary, "-test.run=^$")
	cmd.Env = append(os.Environ(), childEnv+"="+string(encoded))
	_, err = cmd.StdinPipe()
	require.NoError(s, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(s, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(s, cmd.Start())
	c := child{kill: sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})}
	s.Cleanup(c.kill)

	require.NoError(s, await(s, "the child process is ready", async(s, func() error {
		var output strings.Builder
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			if _, err := fmt.Sscanf(lines.Text(), childReady+"%d", &c.token); err == nil {
				return nil
			}
			fmt.Fprintln(&output, lines.Text())
		}
		return fmt.Errorf("the child process ended; does TestMain call locktest.ServeChild? It printed:\n%s", &output)
	})))
	return c
}
