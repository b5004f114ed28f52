package dbversion

import (
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// An Option changes one call. The zero Option changes nothing.
type Option struct {
	once   *once
	create bool
	wait   *tiered.Option
}

// CreateIfAbsent is [Row.OrCreate] for every row of the call.
func CreateIfAbsent() Option { return Option{create: true} }

// WithWait bounds the call's waiting for its locks, in place of the policy's waits.
func WithWait(d time.Duration) Option { return Option{wait: new(tiered.WithWait(d))} }

// merge returns what the options set. Of two of a kind, the later wins.
func merge(opts []Option) (o Option) {
	for _, next := range opts {
		if next.once != nil {
			o.once = next.once
		}
		if next.wait != nil {
			o.wait = next.wait
		}
		o.create = o.create || next.create
	}
	return o
}

func (o Option) waiting() tiered.Option {
	if o.wait == nil {
		return tiered.Option{}
	}
	return *o.wait
}
