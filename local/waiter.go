package local

import (
	"context"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A waiter is a claim in an entry's queue. Whoever takes it out of the queue, with
// the shard's mutex held, decides its outcome and signals ready.
type waiter struct {
	share tiered.Share
	group *tiered.Group

	shard      *shard
	entry      *entry
	queued     bool
	prev, next *waiter

	baton tiered.Baton
	err   error
	ready chan struct{}

	deadline time.Time
	swept    bool
	timer    *time.Timer
}

func (e *entry) enqueue(w *waiter) {
	w.shard, w.entry, w.queued, w.prev = e.shard, e, true, e.tail
	if e.tail == nil {
		e.head = w
	} else {
		e.tail.next = w
	}
	e.tail = w
	e.waiting++
}

// dequeue takes w out of the queue and wakes it. It must not be touched afterwards.
func (e *entry) dequeue(w *waiter) {
	if w.prev == nil {
		e.head = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		e.tail = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.queued, w.prev, w.next = false, nil, nil
	e.waiting--
	w.ready <- struct{}{}
}

func (e *entry) turnAway(w *waiter, err error) {
	w.err = err
	e.forget(w.share)
	e.dequeue(w)
}

// giveUp fails w with err, unless its outcome is decided already. A waiter that
// was seated at the last moment keeps the seat and the baton, so that its caller
// passes both on as any holder would.
func (w *waiter) giveUp(err error) {
	s := w.shard
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.queued {
		e := w.entry
		e.turnAway(w, err)
		e.admit(tiered.Baton{}) // smaller shares may have been waiting behind it
	}
}

func (t *table) wait(ctx context.Context, w *waiter) (tiered.Admission, error) {
	if done := ctx.Done(); done == nil {
		<-w.ready
	} else {
		select {
		case <-w.ready:
		case <-done:
			w.giveUp(ctx.Err())
			<-w.ready
		}
	}

	admission, err := tiered.Admission{Baton: w.baton, Queued: true}, w.err
	if err == nil {
		admission.Seat = w.entry
	}
	// A timer that has fired may yet call giveUp, which must not hit the next claim.
	if w.timer == nil || w.timer.Stop() {
		*w = waiter{ready: w.ready}
		t.waiters.Put(w)
	}
	return admission, err
}
