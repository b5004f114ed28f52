package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/bench/internal/node"
)

// runFleet runs job on all its nodes, which start together once all are ready. It
// calls meanwhile with the time of that start. If anything fails, all nodes are killed.
func runFleet(ctx context.Context, job node.Job, meanwhile func(start time.Time) error) ([]node.Report, error) {
	group, ctx := errgroup.WithContext(ctx)
	var opening sync.WaitGroup
	opening.Add(job.Env.Nodes)
	start := sync.OnceValue(func() time.Time {
		opening.Wait()
		return time.Now().Add(20 * time.Millisecond) // time for the word to reach every node
	})

	measured := make(chan struct{})

	reports := make([]node.Report, job.Env.Nodes)
	for i := range reports {
		job := job
		job.Node = i
		opened := sync.OnceFunc(opening.Done)
		group.Go(func() error {
			defer opened()
			ready := func() time.Time { opened(); return start() }
			return runNode(ctx, job, func(to *json.Encoder, from *json.Decoder) error {
				return converse(to, from, job, ready, measured, &reports[i])
			})
		})
	}
	group.Go(func() error {
		defer close(measured)
		return meanwhile(start())
	})
	return reports, group.Wait()
}

// runNode runs one node to its end, and lets talk converse with it.
func runNode(ctx context.Context, job node.Job, talk func(*json.Encoder, *json.Decoder) error) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), node.Variable+"=1"), &stderr
	// A node leads a process group, so that a service that it has started ends with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}

	talkErr := talk(json.NewEncoder(stdin), json.NewDecoder(stdout))
	if talkErr != nil {
		_ = stdin.Close() // ends a node that still lives
	}
	err = cmd.Wait()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err != nil:
		return fmt.Errorf("node %d: %w: %s", job.Node, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return talkErr
}

// converse is the runner's side of the protocol. It calls ready when the node is,
// to learn when it is to start.
func converse(to *json.Encoder, from *json.Decoder, job node.Job, ready func() time.Time, measured <-chan struct{}, report *node.Report) error {
	if err := to.Encode(job); err != nil {
		return err
	}
	if err := from.Decode(new(bool)); err != nil {
		return err
	}
	if err := to.Encode(ready()); err != nil {
		return err
	}
	<-measured
	if err := to.Encode(true); err != nil {
		return err
	}
	return from.Decode(report)
}
