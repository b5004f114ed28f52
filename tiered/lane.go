package tiered

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/tierlock/tierlock/internal/shrink"
)

// exchangeTimeout bounds one round trip, and Unlock's wait for its release.
const exchangeTimeout = 2 * time.Second

// A lane sends holds' ops to a backend in batches. Whatever is pending when a worker is
// free goes out together, so a lone op leaves at once and no timer fills a batch.
//
// A key is in one batch at a time, and its holds go in the order in which they came.
type lane struct {
	link     *link
	id       int
	parallel int

	mu sync.Mutex
	// ready has the first hold of each key that is not being sent.
	ready []*hold
	// behind has the further holds of each key that is ready or being sent.
	behind        shrink.Map[string, []*hold]
	more          sync.Cond
	workers, idle int
	closed        bool
}

func (l *lane) init(link *link, id, parallel int) {
	l.link, l.id, l.parallel, l.more.L = link, id, parallel, &l.mu
}

// push puts h in line, unless it is. The caller has locked h's state.
func (l *lane) push(h *hold) {
	if h.due[l.id] {
		return
	}
	h.due[l.id] = true

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if line, ok := l.behind.Get(h.g.key); ok {
		l.behind.Set(h.g.key, append(line, h))
		return
	}
	l.behind.Set(h.g.key, nil)
	l.ready = append(l.ready, h)
	l.staff()
}

// staff sees to it that a worker will take what is ready.
func (l *lane) staff() {
	switch {
	case len(l.ready) == 0 || l.closed:
	case l.idle > 0:
		l.idle--
		l.more.Signal()
	case l.workers < l.parallel:
		l.workers++
		go l.work()
	}
}

func (l *lane) work() {
	var holds []*hold
	for {
		if holds = l.take(holds[:0]); len(holds) == 0 || !l.exchange(holds) {
			return
		}
		clear(holds)
		l.gather(len(holds))
	}
}

// gather lets the callers who were just answered run, since their next ops are ready in a
// moment and would otherwise just miss the batch. It stops as soon as no more come.
func (l *lane) gather(answered int) {
	const maxYields = 8
	backlog := func() int {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.ready)
	}
	if answered == 1 {
		return
	}
	for i, last := 0, -1; i < maxYields; i++ {
		runtime.Gosched()
		n := backlog()
		if n == last || n >= l.link.traits.MaxBatch {
			return
		}
		last = n
	}
}

// take waits for holds and appends them to batch. It adds none if the lane is closed.
func (l *lane) take(batch []*hold) []*hold {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.ready) == 0 && !l.closed {
		l.idle++
		l.more.Wait()
	}
	n := min(len(l.ready), l.link.traits.MaxBatch)
	batch = append(batch, l.ready[:n]...)
	clear(l.ready[:n])
	if n == len(l.ready) && cap(l.ready) <= 2*l.link.traits.MaxBatch {
		l.ready = l.ready[:0]
	} else {
		l.ready = l.ready[n:]
	}
	l.staff()
	return batch
}

// exchange sends the holds' ops and delivers the answers.
//
// Client libraries may ignore a context. If Exec overstays, a timer fails the batch
// and frees the worker's place, and exchange reports false when Exec does return.
func (l *lane) exchange(holds []*hold) (inTime bool) {
	// The backend may keep the ops, for a server that lags behind a quorum.
	ops := make([]Op, len(holds))
	n, timeout := 0, exchangeTimeout
	for i, h := range holds {
		if limit, ok := h.op(l.id, &ops[n]); ok {
			holds[n], holds[i] = h, holds[n]
			n, timeout = n+1, min(timeout, limit)
		}
	}
	if ops = ops[:n]; n == 0 {
		l.advance(holds, false)
		return true
	}

	ctx, cancel := context.WithTimeout(l.link.p.io, timeout)
	defer cancel()
	sent := l.link.p.clock.now()
	overdue := time.AfterFunc(timeout+timeout/8, func() {
		l.deliver(holds, ops, failAll(n, fmt.Errorf("%w within %v", errNoAnswer, timeout)), sent)
		l.advance(holds, true)
	})
	results, err := l.link.exec(ctx, ops)
	if !overdue.Stop() {
		return false
	}
	if err != nil {
		results = failAll(n, err)
	}
	l.deliver(holds, ops, results, sent)
	l.advance(holds, false)
	ops = nil // the runtime keeps a stopped timer's function until the timer would have fired
	return true
}

func failAll(n int, err error) []Result {
	return slices.Repeat([]Result{{Status: Failed, Err: err}}, n)
}

func (l *lane) deliver(holds []*hold, ops []Op, results []Result, sent instant) {
	link := l.link
	if link.closed.Load() {
		return
	}
	// A backend may answer Release and say Gone from memory, so neither shows its health.
	var failure error
	alive := false
	for i, r := range results {
		switch {
		case ops[i].Kind == Release, r.Status == Gone:
		case r.Status == Failed:
			failure = cmp.Or(r.Err, errNoAnswer)
		default:
			alive = true
		}
	}
	if alive {
		link.failing.Store(nil)
	} else if failure != nil {
		link.failed(sent, failure)
	}

	now := link.p.clock.now()
	for i, r := range results {
		a := answer{Result: r, kind: ops[i].Kind, sent: sent, now: now}
		a.vet()
		holds[i].answered(&a)
	}
}

// advance lets the next hold of each key go. If the worker is stuck, another takes over.
func (l *lane) advance(holds []*hold, stuck bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	for _, h := range holds {
		key := h.g.key
		if line, _ := l.behind.Get(key); len(line) > 0 {
			l.ready = append(l.ready, line[0])
			line[0] = nil
			l.behind.Set(key, line[1:])
		} else {
			l.behind.Delete(key)
		}
	}
	if stuck {
		l.workers--
		l.staff()
	}
}

func (l *lane) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.ready = true, nil
	l.more.Broadcast()
}
