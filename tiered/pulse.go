package tiered

import (
	"sync/atomic"
	"time"
)

// pulsePeriod is the longest that a wait goes without a timer of its own.
const pulsePeriod = 20 * time.Millisecond

// A pulse is one timer for all waits that have just begun. Most end after a round trip,
// and a timer each would cost them more than the rest of their work.
type pulse struct {
	next atomic.Pointer[chan struct{}]
}

// beat returns a channel that is closed within pulsePeriod.
func (p *pulse) beat() <-chan struct{} {
	for {
		if next := p.next.Load(); next != nil {
			return *next
		}
		next := make(chan struct{})
		if p.next.CompareAndSwap(nil, &next) {
			time.AfterFunc(pulsePeriod, func() {
				p.next.Store(nil)
				close(next)
			})
		}
	}
}

// soon reports whether done is closed before the next beat, and before cancel is.
func (p *pulse) soon(done, cancel <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-cancel:
	case <-p.beat():
	}
	return false
}
