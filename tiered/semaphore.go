package tiered

import (
	"context"
	"errors"
	"fmt"
)

// A Semaphore lets callers across the fleet hold up to a number of permits on one key
// together. They are served in order, so a large request does not starve. A plain
// [Pipeline.Lock] on the key takes all permits.
type Semaphore struct {
	p        *Pipeline
	key      string
	capacity int
}

// Semaphore returns a handle on key as a semaphore. It does no I/O. All who use the key
// at the same time must give the same capacity, or get [ErrCapacity].
func (p *Pipeline) Semaphore(key string, capacity int) (*Semaphore, error) {
	s := &Semaphore{p: p, key: key, capacity: capacity}
	o := s.option(1, nil)
	if err := validate(context.Background(), []string{key}, &o); err != nil {
		return nil, err
	}
	for _, stage := range p.current.Load().plan(key).stages() {
		if stage.link.traits.NoSemaphores {
			return nil, &Error{Key: key, Tier: stage.link.name, Kind: ErrInvalidOption, Cause: errNoSemaphores}
		}
	}
	return s, nil
}

var errNoSemaphores = fmt.Errorf("this backend cannot count permits: %w", errors.ErrUnsupported)

// Acquire waits for n permits; see [Pipeline.Lock].
func (s *Semaphore) Acquire(ctx context.Context, n int, opts ...Option) (*Lease, error) {
	return s.p.lock(ctx, "Acquire", []string{s.key}, s.option(n, opts))
}

// TryAcquire takes n permits if they are free and nobody waits; see [Pipeline.TryLock].
func (s *Semaphore) TryAcquire(ctx context.Context, n int, opts ...Option) (*Lease, error) {
	o := s.option(n, opts)
	o.try = true
	return s.p.lock(ctx, "TryAcquire", []string{s.key}, o)
}

// Do runs fn while holding n permits; see [Pipeline.Do].
func (s *Semaphore) Do(ctx context.Context, n int, fn func(context.Context) error, opts ...Option) error {
	return s.p.do(ctx, "Do", []string{s.key}, s.option(n, opts), fn)
}

func (s *Semaphore) option(n int, opts []Option) Option {
	switch {
	case s.capacity < 1 || s.capacity >= ReadCapacity:
		return Option{err: fmt.Errorf("a capacity is 1 to %d, not %d", ReadCapacity-1, s.capacity)}
	case n < 1 || n > s.capacity:
		return Option{err: fmt.Errorf("a call takes 1 to %d permits, not %d", s.capacity, n)}
	}
	return Option{share: Share{Weight: int32(n), Capacity: int32(s.capacity)}}.with(opts)
}
