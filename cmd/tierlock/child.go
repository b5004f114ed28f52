package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// A child is the command that runs under the lock.
type child struct {
	cmd       *exec.Cmd
	killAfter time.Duration

	// mu makes a signal either end the wait or reach the command, never neither.
	mu      sync.Mutex
	started bool
}

func newChild(argv []string, killAfter time.Duration) (*child, error) {
	if _, err := exec.LookPath(argv[0]); err != nil {
		return nil, cannotStart(err)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return &child{cmd: cmd, killAfter: killAfter}, nil
}

func cannotStart(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return &exitError{exitNotFound, err}
	}
	return &exitError{exitCannotRun, err}
}

// catchSignals passes signals on to the command. Before that has started, they end the
// returned context instead, with an [exitError] as its cause.
func (c *child) catchSignals(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	signals := make(chan os.Signal, len(passedOn))
	for _, s := range passedOn {
		// Catching one would undo nohup, for the command too.
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
	go func() {
		for s := range signals {
			c.mu.Lock()
			if c.started {
				c.signal(s.(syscall.Signal))
			} else {
				cancel(&exitError{code: exitSignal + int(s.(syscall.Signal))})
			}
			c.mu.Unlock()
		}
	}()
	return ctx, func() {
		signal.Stop(signals)
		close(signals)
		cancel(nil)
	}
}

// run runs the command to its end, and stops it if ctx ends first. An exit code other
// than zero is an [exitError].
func (c *child) run(ctx context.Context, env []string) error {
	c.cmd.Env = append(os.Environ(), env...)
	finish, err := c.begin(ctx)
	if err != nil {
		return err
	}
	defer finish()

	exited := make(chan error, 1)
	go func() { exited <- c.cmd.Wait() }()
	select {
	case err = <-exited:
	case <-ctx.Done():
		c.stop()
		err = <-exited
	}
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		if status, ok := failed.Sys().(syscall.WaitStatus); ok && status.Signaled() {
			return &exitError{code: exitSignal + int(status.Signal())}
		}
		return &exitError{code: failed.ExitCode()}
	}
	return err
}

func (c *child) begin(ctx context.Context) (finish func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if finish, err = c.start(); err != nil {
		return nil, cannotStart(err)
	}
	c.started = true
	return finish, nil
}
