package node

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/guard"
	"github.com/tierlock/tierlock/bench/internal/ledger"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/tiered"
)

// A load makes one node's calls. Its times are offsets from the start.
type load struct {
	*Job
	call  contender.Func
	guard *guard.Guard
	names scenario.KeyNames
	start time.Time
	end   time.Duration
	// Callers are spread over tallies, so that they seldom meet at one.
	tallies [16]tally
}

type tally struct {
	mu sync.Mutex
	Counts
	latency *hdrhistogram.Histogram
	err     error
	_       [64]byte // keeps neighbours off its cache line
}

// NewHistogram returns a histogram of nanoseconds that is right to one per cent.
func NewHistogram() *hdrhistogram.Histogram { return hdrhistogram.New(1, int64(24*time.Hour), 2) }

func newLoad(job *Job, call contender.Func) (*load, error) {
	g, err := job.OpenGuard()
	if err != nil {
		return nil, err
	}
	l := &load{Job: job, call: call, guard: g, names: job.Env.KeyNames(), end: job.Warmup + job.Window}
	for i := range l.tallies {
		l.tallies[i].latency = NewHistogram()
	}
	return l, nil
}

func (l *load) now() time.Duration { return time.Since(l.start) }

// run makes calls until the window ends, and waits for all of them to return.
func (l *load) run(ctx context.Context, start time.Time) (*Report, error) {
	now := time.Now()
	l.start = now.Add(start.Sub(now)) // The same instant, on the monotonic clock.
	time.Sleep(-l.now())

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var callers sync.WaitGroup
	switch {
	case l.Env.Backend == scenario.None:
		callers.Go(func() { l.tightLoop(ctx) })
	case l.Env.Rate > 0:
		callers.Go(func() { l.openLoop(ctx) })
	default:
		for caller := l.Node; caller < l.Env.Callers; caller += l.Env.Nodes {
			callers.Go(func() { l.closedLoop(ctx, caller) })
		}
	}

	report := new(Report)
	err := l.watchWindow(report)
	l.guard.Stop()
	cancel()
	callers.Wait()

	latency := NewHistogram()
	for i := range l.tallies {
		t := &l.tallies[i]
		report.Add(t.Counts)
		latency.Merge(t.latency)
		if err == nil {
			err = t.err
		}
	}
	report.Latency = latency.Export()
	return report, err
}

// closedLoop is one caller, whose next call begins when its last returns.
func (l *load) closedLoop(ctx context.Context, caller int) {
	ctx, cancel := l.callerContext(ctx)
	defer cancel()
	var (
		t      = &l.tallies[caller/l.Env.Nodes%len(l.tallies)]
		next   = l.Env.KeyStream(caller, l.Env.Callers)
		c      contender.Call
		served bool
	)
	for serial, began := caller, l.now(); began < l.end; serial += l.Env.Callers {
		l.fill(&c, next(), serial)
		ended, done := l.time(ctx, &c, t, began)
		began, served = ended, served || done
	}
	if !served {
		t.mu.Lock()
		t.Starved++
		t.mu.Unlock()
	}
}

// tightLoop is a lone caller whose calls cost little more than reading the clock,
// which would flatter the slowest. It times them in batches, and records each
// batch's mean. The context can be cancelled, as a request's can.
func (l *load) tightLoop(ctx context.Context) {
	const batch = 1000
	var (
		t    = &l.tallies[0]
		next = l.Env.KeyStream(0, 1)
		c    contender.Call
	)
	for began := l.now(); began < l.end; {
		for range batch {
			c.Index = next()
			c.Key = l.names.At(c.Index)
			if err := l.call(ctx, &c); err != nil && !l.excused(err, began, l.now()) {
				t.err = err
				return
			}
		}
		ended := l.now()
		if ended >= l.Warmup && ended < l.end {
			t.Done += batch
			t.record((ended - began) / batch)
		}
		began = ended
	}
}

// openLoop starts each of the node's arrivals when it is due. If it falls behind,
// the delay counts against the calls.
func (l *load) openLoop(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	next := l.Env.KeyStream(l.Node, l.Env.Nodes)
	for serial := l.Node; ; serial += l.Env.Nodes {
		due := time.Duration(serial) * time.Second / time.Duration(l.Env.Rate)
		if due >= l.end {
			return
		}
		time.Sleep(due - l.now())
		c := new(contender.Call)
		l.fill(c, next(), serial)
		calls.Go(func() {
			ctx, cancel := l.callerContext(ctx)
			defer cancel()
			l.time(ctx, c, &l.tallies[serial/l.Env.Nodes%len(l.tallies)], due)
		})
	}
}

// callerContext gives a caller a context of its own, as a request has. That of a
// payment is never cancelled: the audit needs to know how each one ended.
func (l *load) callerContext(ctx context.Context) (context.Context, context.CancelFunc) {
	if l.Env.Op.Pays() {
		return context.WithoutCancel(ctx), func() {}
	}
	return context.WithCancel(ctx)
}

func (l *load) fill(c *contender.Call, key, serial int) {
	c.Key, c.Index, c.Serial = l.names.At(key), key, int64(serial)
	c.Guard, c.Work = l.guard, l.Env.Work
	// Amounts vary, so that a lost payment and a doubled one do not cancel out.
	c.Payment = ledger.Entry{Payer: ledger.Payer(key), Amount: 1 + c.Serial%997}
	if l.Env.Op == scenario.Transfer {
		c.Payment.Payee = ledger.Merchant
	}
}

// time makes a call that counts from began. It returns when the call ended, and
// whether that was a success within the window.
func (l *load) time(ctx context.Context, c *contender.Call, t *tally, began time.Duration) (time.Duration, bool) {
	if l.Env.Patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, l.start.Add(began+l.Env.Patience))
		defer cancel()
	}
	err := l.call(ctx, c)
	ended := l.now()

	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		t.Acknowledged.Add(ledger.Total{Count: 1, Amount: c.Payment.Amount})
	} else if t.err == nil && !l.excused(err, began, ended) {
		t.err = err
	}
	switch {
	case ended < l.Warmup:
	case ended >= l.end:
		t.record(l.end - began)
	case err != nil:
		t.Shed++
	default:
		t.Done++
		t.record(ended - began)
		return ended, true
	}
	return ended, false
}

// excused reports whether the scenario, or the end of the run, explains a failure.
func (l *load) excused(err error, began, ended time.Duration) bool {
	cancelled := ended >= l.end && !l.Env.Op.Pays()
	gaveUp := l.Env.Patience > 0 && ended-began >= l.Env.Patience
	return cancelled || gaveUp || l.Env.Queue > 0 && errors.Is(err, tiered.ErrOverloaded)
}

func (t *tally) record(latency time.Duration) {
	_ = t.latency.RecordValue(int64(latency)) // No run is as long as the histogram's range.
}
