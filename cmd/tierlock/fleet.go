package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/tiered"
)

// A server is a connection to one backend.
type server struct {
	backend
	tiered.Conn
	tiered.Inspector
}

// A fleet is the servers that an operator's command asks.
type fleet struct {
	servers []server
	timeout time.Duration
}

func (f *fleet) addFlags(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&f.timeout, "timeout", 5*time.Second, "how long to wait for a server's answer")
}

// use connects to the backends of s for as long as do runs.
func (f *fleet) use(s *source, do func() error) error {
	if f.timeout <= 0 {
		return exitf(exitUsage, "--timeout must be above zero")
	}
	_, backends, err := s.open()
	if err != nil {
		return err
	}
	for _, b := range backends {
		conn, err := b.Connect(deaf{})
		if err != nil {
			return fmt.Errorf("tier %s: %w", b.Name(), err)
		}
		defer conn.Close()
		inspector, ok := conn.(tiered.Inspector)
		if !ok {
			return fmt.Errorf("tier %s cannot be inspected", b.Name())
		}
		f.servers = append(f.servers, server{b, conn, inspector})
	}
	return do()
}

// deaf ignores hints, which are for those who wait for locks.
type deaf struct{}

func (deaf) Wake(string) {}
func (deaf) WakeAll()    {}

// An answer is what one server said, or why it said nothing.
type answer[T any] struct {
	tier  string
	value T
	err   error
}

// ask puts a question to all servers at once, so that a dead one hides no other.
func ask[T any](ctx context.Context, f *fleet, question func(context.Context, server) (T, error)) []answer[T] {
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	answers := make([]answer[T], len(f.servers))
	var wg sync.WaitGroup
	for i, s := range f.servers {
		wg.Go(func() {
			value, err := question(ctx, s)
			if err != nil && ctx.Err() != nil {
				err = fmt.Errorf("no answer within %v: %w", f.timeout, err)
			}
			answers[i] = answer[T]{s.Name(), value, err}
		})
	}
	wg.Wait()
	return answers
}

func (a answer[T]) failure() error {
	if a.err == nil {
		return nil
	}
	return exitf(exitUnavailable, "tier %s: %w", a.tier, a.err)
}

func failures[T any](answers []answer[T]) error {
	var errs []error
	for _, a := range answers {
		errs = append(errs, a.failure())
	}
	return errors.Join(errs...)
}
