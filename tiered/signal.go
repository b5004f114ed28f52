package tiered

import (
	"sync"
	"sync/atomic"

	"github.com/tierlock/tierlock/internal/shrink"
)

// A signal tells leases, once, that they are lost. Most leases never look at their
// context, so they do not watch it, and read it when they unlock.
type signal struct {
	loss atomic.Pointer[Error]

	mu       sync.Mutex
	watchers shrink.Map[*Lease, struct{}]
}

// fire ends the watchers' contexts, and reports whether it was the first to.
func (s *signal) fire(loss *Error) bool {
	if !s.loss.CompareAndSwap(nil, loss) {
		return false
	}
	s.mu.Lock()
	watchers := s.watchers
	s.watchers = shrink.Map[*Lease, struct{}]{}
	s.mu.Unlock()
	for l := range watchers.Keys() {
		l.check()
	}
	return true
}

// watch has l checked when s fires. The caller checks it once afterwards, in case
// s has fired already.
func (s *signal) watch(l *Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers.Set(l, struct{}{})
}

func (s *signal) unwatch(l *Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.watchers.Delete(l)
}
