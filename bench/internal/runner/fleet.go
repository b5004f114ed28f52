package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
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

	reports := make([]node.Report, job.Env.Nodes)
	for i := range reports {
		job := job
		if job.Node = i; i > 0 {
			job.Profile = ""
		}
		opened := sync.OnceFunc(opening.Done)
		group.Go(func() error {
			defer opened()
			return runNode(ctx, job, func() time.Time { opened(); return start() }, &reports[i])
		})
	}
	group.Go(func() error { return meanwhile(start()) })
	return reports, group.Wait()
}

// runNode runs one node to its end. It calls ready when the node is, to learn when
// it is to start.
func runNode(ctx context.Context, job node.Job, ready func() time.Time, report *node.Report) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), node.Variable+"=1"), &stderr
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

	talkErr := converse(json.NewEncoder(stdin), json.NewDecoder(stdout), job, ready, report)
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

func converse(to *json.Encoder, from *json.Decoder, job node.Job, ready func() time.Time, report *node.Report) error {
	if err := to.Encode(job); err != nil {
		return err
	}
	if err := from.Decode(new(bool)); err != nil {
		return err
	}
	if err := to.Encode(ready()); err != nil {
		return err
	}
	return from.Decode(report)
}
