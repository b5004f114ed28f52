package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/internal/chaos/history"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/tiered"
)

// briefEnv holds a worker process's brief.
const briefEnv = "TIERLOCK_CHAOS_WORKER"

// A brief is all that a worker process knows at its start.
type brief struct {
	Name, Dir string
	Backends  []Backend
	Routes    routes
	Tuning    Tuning
	Database  string
	Groups    int
	Think     time.Duration
	Seed      uint64
}

// An order is a line of a worker's input. Each gets one reply.
type order struct {
	Verb   verb
	Limit  time.Duration
	Tuning Tuning
}

type reply struct{ Err string }

// A verb is named for the method that sends it.
type verb string

const (
	probe         verb = "probe"
	probePayments verb = "probe payments"
	converge      verb = "converge"
	hold          verb = "hold"
	reload        verb = "reload"
	rest          verb = "rest" // end the load
)

// ServeWorker never returns in a worker process. In any other it does nothing.
func ServeWorker() {
	encoded, isWorker := os.LookupEnv(briefEnv)
	if !isWorker {
		return
	}
	if err := serve(encoded, os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A node is the inside of a worker process.
type node struct {
	brief
	pipeline *tiered.Pipeline
	bank     *bank
	log      *history.Writer

	// stopLoad and letGo end the load and an ordered hold, and wait for that.
	stopLoad, letGo func()
}

func serve(encoded string, orders io.Reader, replies io.Writer) (err error) {
	n := &node{letGo: func() {}}
	if err := json.Unmarshal([]byte(encoded), &n.brief); err != nil {
		return err
	}
	if n.log, err = history.Create(n.Dir, n.Name); err != nil {
		return err
	}
	defer n.log.Close()

	tiers := []tiered.Tier{local.New()}
	for _, b := range n.Backends {
		backend, closeClient, err := b.open(n.Routes)
		if err != nil {
			return err
		}
		defer closeClient()
		tiers = append(tiers, backend)
	}
	policies, err := n.Tuning.policies()
	if err != nil {
		return err
	}
	if n.pipeline, err = tiered.New(tiered.Config{Tiers: tiers, Policies: policies}); err != nil {
		return err
	}
	db, err := dburl.Open(n.Database)
	if err != nil {
		return err
	}
	if n.bank, err = newBank(db, n.pipeline); err != nil {
		return err
	}

	n.stopLoad = background(n.load)
	defer n.stopLoad()
	n.obey(orders, replies)
	n.letGo()
	ctx, cancel := context.WithTimeout(context.Background(), patience/2)
	defer cancel()
	return n.pipeline.Shutdown(ctx)
}

// background runs fn until the function that it returns is called.
func background(fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { fn(ctx) })
	return func() {
		cancel()
		wg.Wait()
	}
}

// obey returns at the end of the orders.
func (n *node) obey(orders io.Reader, replies io.Writer) {
	for decoder := json.NewDecoder(orders); ; {
		var o order
		if decoder.Decode(&o) != nil {
			return
		}
		var r reply
		if err := n.carryOut(o); err != nil {
			r.Err = err.Error()
		}
		_ = json.NewEncoder(replies).Encode(r) // Without a parent, the orders end too.
	}
}

func (n *node) carryOut(o order) error {
	n.letGo()
	switch o.Verb {
	case probe:
		return n.probe(o.Limit, contended)
	case probePayments:
		return n.probe(o.Limit, nil)
	case converge:
		return n.converge(o.Limit)
	case hold:
		return n.holdOn(o.Limit)
	case reload:
		policies, err := o.Tuning.policies()
		if err != nil {
			return err
		}
		return n.pipeline.SetPolicies(policies)
	case rest:
		n.stopLoad()
		return nil
	default:
		return fmt.Errorf("unknown order %q", o.Verb)
	}
}

func (n *node) probe(limit time.Duration, keys []string) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	var g errgroup.Group
	for _, key := range keys {
		g.Go(func() error {
			return insist(ctx, func() error {
				return n.lock(ctx, claim{keys: []string{key}}, func(context.Context) bool { return false })
			})
		})
	}
	for i := 0; i < groupSize; i += 2 {
		g.Go(func() error {
			return insist(ctx, func() error {
				group := groupAt(history.Now(), n.Groups)
				p := history.Payment{ID: n.newID(), Payer: accountID(group, i), Payee: accountID(group, i+1), Amount: 1}
				return n.pay(ctx, p, method{})
			})
		})
	}
	return g.Wait()
}

func (n *node) converge(limit time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return insist(ctx, func() error {
		if keys := n.pipeline.Stats().Draining; keys > 0 {
			return fmt.Errorf("%d keys are in use under earlier policies", keys)
		}
		return nil
	})
}

func (n *node) holdOn(limit time.Duration) error {
	held := make(chan error, 1)
	n.letGo = background(func(ctx context.Context) {
		tell := sync.OnceFunc(func() { held <- nil })
		waiting, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		err := insist(waiting, func() error {
			return n.lock(waiting, claim{keys: contended[:1]}, func(ctx context.Context) bool {
				tell()
				sleep(ctx, glance)
				return true
			})
		})
		if err != nil {
			held <- err
		}
	})
	return <-held
}

// insist repeats try until it succeeds or ctx ends.
func insist(ctx context.Context, try func() error) error {
	var earlier error // says more than the one that ctx cuts short
	for {
		err := try()
		if err == nil {
			return nil
		}
		if sleep(ctx, 10*time.Millisecond); ctx.Err() != nil {
			return errors.Join(earlier, err)
		}
		earlier = err
	}
}
