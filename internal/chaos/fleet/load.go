package fleet

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/internal/chaos/history"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// permits is the capacity of the semaphore.
	permits = 3
	// glance is how often a long hold looks at its context.
	glance = 20 * time.Millisecond
)

const readWriteKey, semaphoreKey, jobKey, saleKey = "catalogue", "gateway", "job", "sale"

// contended are the keys that all workers want all the time, for a moment each.
var contended = []string{"order:1", "order:2", readWriteKey, semaphoreKey}

// A caller makes one call, or a few.
type caller func(context.Context, *rand.Rand)

// paced rests for longer the longer its call took. Transfers between few accounts go
// one at a time, and a probe behind a standing queue would measure only the queue.
func paced(call caller) caller {
	return func(ctx context.Context, r *rand.Rand) {
		start := time.Now()
		call(ctx, r)
		sleep(ctx, min(3*time.Since(start), Lease))
	}
}

// load runs the callers until ctx ends.
func (n *node) load(ctx context.Context) {
	callers := []caller{
		n.lockOrder, n.lockOrder, n.lockOrder, n.lockOrder, n.lockFresh, n.rush,
		n.readOrWrite, n.readOrWrite, n.takePermits, n.takePermits, n.runJob,
		paced(n.payOnce), paced(n.payOnce), paced(n.payPlainly), paced(n.payInARace),
	}
	var wg sync.WaitGroup
	for i, call := range callers {
		r := rand.New(rand.NewPCG(n.Seed, uint64(i)))
		wg.Go(func() {
			for ctx.Err() == nil {
				call(ctx, r)
				sleep(ctx, time.Duration(r.ExpFloat64()*float64(n.Think)))
			}
		})
	}
	wg.Wait()
}

// hurried gives one call in five a deadline. They range from 20 µs to 200 ms, evenly
// on a log scale, so that some strike at every stage of a call.
func hurried(ctx context.Context, r *rand.Rand) (context.Context, context.CancelFunc) {
	if r.IntN(5) > 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, time.Duration(float64(20*time.Microsecond)*math.Pow(1e4, r.Float64())))
}

var serial atomic.Int64

func (n *node) newID() string { return fmt.Sprintf("%s-%d", n.Name, serial.Add(1)) }

func (n *node) lockOrder(ctx context.Context, r *rand.Rand) {
	keys := [][]string{contended[:1], contended[:1], contended[1:2], {contended[1], contended[0]}}[r.IntN(4)]
	n.lockBriefly(ctx, r, claim{keys: keys, try: len(keys) == 1 && r.IntN(8) == 0})
}

// lockFresh takes a key that nobody will ask for again, so that an orphan stays.
func (n *node) lockFresh(ctx context.Context, r *rand.Rand) {
	n.lockBriefly(ctx, r, claim{keys: []string{"fresh:" + n.newID()}, try: r.IntN(2) == 0})
}

// rush sends a crowd at one key, so that a grant is handed on many times.
func (n *node) rush(ctx context.Context, _ *rand.Rand) {
	const crowd = 32
	var wg sync.WaitGroup
	for range crowd {
		wg.Go(func() { _ = n.lock(ctx, claim{keys: []string{saleKey}}, func(context.Context) bool { return false }) })
	}
	wg.Wait()
}

func (n *node) readOrWrite(ctx context.Context, r *rand.Rand) {
	c := claim{keys: []string{readWriteKey}}
	if r.IntN(4) > 0 {
		c.weight, c.capacity = 1, tiered.ReadCapacity
	}
	n.lockBriefly(ctx, r, c)
}

func (n *node) takePermits(ctx context.Context, r *rand.Rand) {
	c := claim{keys: []string{semaphoreKey}}
	if _, err := n.pipeline.Semaphore(semaphoreKey, permits); err == nil { // Not every backend counts.
		c.weight, c.capacity = 1+r.IntN(2), permits
	}
	n.lockBriefly(ctx, r, c)
}

// runJob holds a key across renewals, so that every fault meets a holder.
func (n *node) runJob(ctx context.Context, r *rand.Rand) {
	glances := r.IntN(int(Lease / glance))
	_ = n.lock(ctx, claim{keys: []string{jobKey}}, func(ctx context.Context) bool {
		sleep(ctx, glance)
		glances--
		return glances > 0
	})
}

func (n *node) lockBriefly(ctx context.Context, r *rand.Rand, c claim) {
	ctx, cancel := hurried(ctx, r)
	defer cancel()
	_ = n.lock(ctx, c, func(context.Context) bool {
		time.Sleep(time.Duration(r.IntN(1000)) * time.Microsecond)
		return false
	})
}

// A claim is what a call asks for.
type claim struct {
	keys             []string
	weight, capacity int
	try              bool
}

func (c claim) take(ctx context.Context, p *tiered.Pipeline) (*tiered.Lease, error) {
	switch {
	case c.try:
		return p.TryLock(ctx, c.keys[0])
	case len(c.keys) > 1:
		return p.LockMany(ctx, c.keys)
	case c.capacity == 0:
		return p.Lock(ctx, c.keys[0])
	case c.capacity == tiered.ReadCapacity:
		return p.Lock(ctx, c.keys[0], tiered.Shared())
	}
	sem, err := p.Semaphore(c.keys[0], c.capacity)
	if err != nil {
		return nil, err
	}
	return sem.Acquire(ctx, c.weight)
}

// lock takes the claim, and repeats work while that returns true and the lease is
// alive. It records for how long it was, and returns an error if it never was.
func (n *node) lock(ctx context.Context, c claim, work func(context.Context) (again bool)) error {
	lease, err := c.take(ctx, n.pipeline)
	if err != nil {
		n.expect(err, tiered.ErrBusy, tiered.ErrTimeout, tiered.ErrUnavailable, tiered.ErrClosed, context.Canceled)
		n.log.Write(&history.Record{Miss: err.Error()})
		return err
	}
	defer func() { n.expect(lease.Unlock(), tiered.ErrLost, tiered.ErrUnavailable) }()

	from := history.Now()
	if err := lease.Context().Err(); err != nil {
		n.log.Write(&history.Record{Miss: "over at once: " + context.Cause(lease.Context()).Error()})
		return err
	}
	records := make([]history.Record, len(c.keys))
	record := func(to history.Time) {
		for i, key := range c.keys {
			records[i].Hold = &history.Hold{
				Span: history.Span{From: from, To: to}, Worker: n.Name,
				Key: key, Weight: c.weight, Capacity: c.capacity, Token: lease.TokenOf(key), Extra: i > 0,
			}
			n.log.Write(&records[i])
		}
	}
	for alive, again := from, true; again; {
		again = work(lease.Context())
		if now := history.Now(); lease.Context().Err() == nil {
			alive = now
		} else {
			again = false
		}
		record(alive)
	}
	return nil
}

// expect records a surprise if err is of none of the kinds.
func (n *node) expect(err error, kinds ...error) {
	if err != nil && !slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }) {
		n.surprise("%v", err)
	}
}

func (n *node) surprise(format string, args ...any) {
	n.log.Write(&history.Record{Surprise: n.Name + ": " + fmt.Sprintf(format, args...)})
}

// payOnce is a client that repeats a payment until it has an answer, and now and
// then even after that.
func (n *node) payOnce(ctx context.Context, r *rand.Rand) {
	p := randomPayment(r, n.newID(), groupAt(history.Now(), n.Groups))
	for range 4 {
		if n.payInAHurry(ctx, r, p, true) == nil && r.IntN(10) > 0 {
			return
		}
	}
}

// payPlainly has no id to fall back on, so each error must tell the truth.
func (n *node) payPlainly(ctx context.Context, r *rand.Rand) {
	_ = n.payInAHurry(ctx, r, randomPayment(r, n.newID(), groupAt(history.Now(), n.Groups)), false)
}

// payInARace makes the payment that is due now, as the other workers do.
func (n *node) payInARace(ctx context.Context, r *rand.Rand) {
	const slot = history.Time(100 * time.Millisecond)
	due := history.Now() / slot * slot
	p := randomPayment(rand.New(rand.NewPCG(uint64(due), 0)), fmt.Sprintf("race-%d", due/slot), groupAt(due, n.Groups))
	_ = n.payInAHurry(ctx, r, p, true)
}

func (n *node) payInAHurry(ctx context.Context, r *rand.Rand, p history.Payment, once bool) error {
	ctx, cancel := hurried(ctx, r)
	defer cancel()
	return n.pay(ctx, p, method{once: once, update: r.IntN(4) == 0})
}

// pay records an attempt, and returns nil if it was answered with yes or no.
func (n *node) pay(ctx context.Context, p history.Payment, m method) error {
	a := &history.Attempt{Span: history.Span{From: history.Now()}, Payment: p, Outcome: history.Unknown}
	record := history.Record{Attempt: a}
	n.log.Write(&record)
	defer n.log.Write(&record)

	var returned atomic.Bool
	receipt, err := n.bank.transfer(ctx, p, m, func() {
		if returned.Load() {
			n.surprise("the function of payment %s ran after its call had returned", p.ID)
		}
	})
	returned.Store(true)
	a.To = history.Now()
	switch {
	case err == nil:
		a.Outcome, a.Receipt = history.Paid, receipt
		return nil
	case errors.Is(err, errTooLittle):
		a.Outcome, a.Receipt = history.Refused, receipt
		return nil
	case errors.Is(err, dbversion.ErrIDReused), errors.Is(err, dbversion.ErrNotFound):
		n.surprise("payment %s: %v", p.ID, err)
	}
	if !errors.Is(err, dbversion.ErrOutcomeUnknown) {
		a.Outcome = history.Failed
	}
	a.Err = err.Error()
	return err
}
