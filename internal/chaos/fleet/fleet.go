// Package fleet runs worker processes that lock and pay through the library, and
// record what they see. Each worker reaches every server through proxies of its
// own, so that it can be cut off alone.
//
// A program that starts a fleet calls [ServeWorker] first.
package fleet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/internal/chaos/history"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// Size is the number of workers: a holder, a waiter and a bystander.
	Size = 3
	// Lease is that of every lock. It is the shortest that etcd grants.
	Lease = 2 * time.Second
	// patience bounds the waits that are no check of the library's speed.
	patience = 2 * time.Minute
)

// Config describes a fleet.
type Config struct {
	Backends []Backend
	// Database gets the accounts. It has none yet.
	Database testserver.Database
	// Tuning is the one that workers start with.
	Tuning Tuning
	// Dir is an empty folder for the workers' histories and logs.
	Dir string
	// Program is what workers run. The default is this process's own.
	Program string
	// Env is added to the workers' environment.
	Env []string
	// Think is the mean pause of each of a worker's callers between its calls.
	Think time.Duration
	// Duration is about how long the fleet will run.
	Duration time.Duration
	Seed     uint64
}

// A Fleet is a set of workers under load.
type Fleet struct {
	Workers [Size]*Worker
	config  Config
}

// Start opens the accounts, and returns once every worker has done some work.
func Start(ctx context.Context, c Config) (_ *Fleet, err error) {
	f := &Fleet{config: c}
	defer func() {
		if err != nil {
			f.Close()
		}
	}()
	if err := openAccounts(c.Database.URL(), groupsFor(c.Duration)); err != nil {
		return nil, fmt.Errorf("opening the accounts: %w", err)
	}
	for i := range f.Workers {
		f.Workers[i] = &Worker{config: &f.config, index: i, tuning: c.Tuning}
		if err := errors.Join(f.Workers[i].connect(), f.Workers[i].Start()); err != nil {
			return nil, err
		}
	}
	return f, f.Probe(ctx, patience)
}

// Probe returns once every running worker has held each contended lock and had a
// payment on each account answered, or fails after limit.
func (f *Fleet) Probe(ctx context.Context, limit time.Duration) error {
	return f.askAll(ctx, order{Verb: probe, Limit: limit})
}

// ProbePayments is [Fleet.Probe] without the locks.
func (f *Fleet) ProbePayments(ctx context.Context, limit time.Duration) error {
	return f.askAll(ctx, order{Verb: probePayments, Limit: limit})
}

// Converge returns once no worker has a call under policies that it has replaced.
func (f *Fleet) Converge(ctx context.Context, limit time.Duration) error {
	return f.askAll(ctx, order{Verb: converge, Limit: limit})
}

func (f *Fleet) askAll(ctx context.Context, o order) error {
	var g errgroup.Group
	for _, w := range f.Workers {
		if w.process != nil {
			g.Go(func() error { return w.ask(ctx, o) })
		}
	}
	return g.Wait()
}

// Finish ends the load, gives the backends until limit to show no lock as held or
// awaited, shuts the workers down and judges the run.
func (f *Fleet) Finish(ctx context.Context, terms history.Terms, limit time.Duration) (history.Verdict, error) {
	// Pipelines stay open meanwhile, so the end of a session hides no orphan.
	trouble := f.askAll(ctx, order{Verb: rest})
	var left error
	for _, b := range f.config.Backends {
		left = errors.Join(left, awaitEmpty(ctx, b, limit))
	}
	for _, w := range f.Workers {
		trouble = errors.Join(trouble, w.Shutdown())
	}

	h, err := history.Read(f.config.Dir)
	if err != nil {
		return history.Verdict{}, err
	}
	books, err := readBooks(f.config.Database.URL())
	if err != nil {
		return history.Verdict{}, fmt.Errorf("reading the books: %w", err)
	}
	v := history.Check(h, books, terms)
	if left != nil {
		v.Blame(history.NothingLeft, 0, "%v", left)
	}
	if trouble != nil {
		v.Blame(history.NoSurprise, 0, "%v", trouble)
	}
	return v, ctx.Err()
}

// Close kills the workers that are left, and closes their proxies.
func (f *Fleet) Close() {
	for _, w := range slices.DeleteFunc(slices.Clone(f.Workers[:]), func(w *Worker) bool { return w == nil }) {
		w.close()
	}
}

// awaitEmpty waits until b lists no locks.
func awaitEmpty(ctx context.Context, b Backend, limit time.Duration) error {
	backend, closeClient, err := b.open(nil)
	if err != nil {
		return err
	}
	defer closeClient()
	conn, err := backend.Connect(deaf{})
	if err != nil {
		return err
	}
	defer conn.Close()

	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	finding := fmt.Errorf("%s did not answer", b.Name)
	for ctx.Err() == nil {
		switch locks, err := conn.(tiered.Inspector).List(ctx, ""); {
		case err == nil && len(locks) == 0:
			return nil
		case err == nil:
			finding = fmt.Errorf("%s still has %d locks after %v, such as %+v", b.Name, len(locks), limit, locks[0])
		case ctx.Err() == nil:
			finding = fmt.Errorf("listing the locks of %s: %w", b.Name, err)
		}
		sleep(ctx, 50*time.Millisecond)
	}
	return finding
}

type deaf struct{}

func (deaf) Wake(string) {}
func (deaf) WakeAll()    {}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
