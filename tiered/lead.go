package tiered

import (
	"context"
	"errors"
	"time"
)

// campaignPause is the time between campaigns after a setback.
const campaignPause = 250 * time.Millisecond

// Lead runs fn while this process holds key, and campaigns again whenever it loses the
// key. It waits for as long as it takes, through outages too.
//
// Fn must return soon after its context ends. If it returns while it still leads, Lead
// steps down and returns fn's error. Lead also returns when ctx ends, when the pipeline
// shuts down, which ends fn's context, and on an error that repeating cannot mend, such
// as a wrong password.
func (p *Pipeline) Lead(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	o := Option{wait: forever}.with(opts)
	for {
		l, err := p.lock(ctx, "Lead", []string{key}, o)
		if err == nil {
			var ended bool
			if ended, err = p.term(l, fn); !ended {
				return err
			}
		} else if !transient(err) {
			return err
		}

		select {
		case <-time.After(campaignPause):
		case <-ctx.Done():
		case <-p.refusing:
		}
		switch r := (request{ctx: ctx}); {
		case ctx.Err() != nil:
			return r.cancelled(key, "")
		case p.closing.Load(): // the next campaign would not be refused if it re-entered
			return r.fail(key, "", ErrClosed, nil)
		}
	}
}

// term runs fn under l. It reports whether the term was ended for fn, rather than by it.
func (p *Pipeline) term(l *Lease, fn func(context.Context) error) (ended bool, err error) {
	err = l.run(func(ctx context.Context) error {
		// Shutdown waits for holders, and a leader would never be done.
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		go func() {
			select {
			case <-p.refusing:
				cancel(ErrClosed)
			case <-ctx.Done():
			}
		}()
		defer func() { ended = context.Cause(ctx) != nil || l.Context().Err() != nil }()
		return fn(ctx)
	})
	return ended, err
}

// transient reports whether a call that failed with err is worth repeating later.
func transient(err error) bool {
	return !isRefusal(err) && (errors.Is(err, ErrTimeout) || errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOverloaded))
}
