package tiered

import (
	"context"
	"time"
)

// An Observer is told what a pipeline does. Its methods run on the path of the
// calls that they describe, concurrently, and must be quick. A panic in one is
// logged, and the call goes on.
type Observer interface {
	// Begin is told that a call starts, and returns the context for it to go on
	// with: ctx, or one derived from it. An [EventEnd] with that context follows.
	Begin(ctx context.Context, op, key string) context.Context
	// Observe is told of an event. The context is the call's, or
	// [context.Background] for an event that belongs to no one call.
	Observe(ctx context.Context, e Event)
}

// An Event is one thing that happened. Its kind says which fields are set.
type Event struct {
	Kind EventKind
	// Contended says that the call had to queue.
	Contended bool
	// Op names the call: "Lock", "TryLock", "Do", "Update", "Apply" and so on.
	Op string
	// Key is the key concerned, or a call's first key.
	Key string
	// Policy is the pattern of the key's policy.
	Policy string
	Tier   string
	// Duration ends at the time of the event.
	Duration time.Duration
	Count    int
	Err      error
}

// An EventKind says what an [Event] is about. Key and Policy are always set.
type EventKind uint8

const (
	// EventEnd ends the call that Begin announced: Op, Duration, Err. A call that
	// returns a lease ends then; Do, Update and Apply end after their work.
	EventEnd EventKind = iota + 1
	// EventWait ends a call's stay at one tier: Tier, Duration, Contended, Err.
	EventWait
	// EventAcquire ends a call's attempt to take its keys: Duration, Contended,
	// Err. Tier is set if it failed in one.
	EventAcquire
	// EventHandOff says that a call got a grant from its own process, with no round
	// trip.
	EventHandOff
	// EventUnlock ends a hold: Duration.
	EventUnlock
	// EventRenew is the outcome of one renewal: Tier, Err.
	EventRenew
	// EventLoss says that a grant was lost or held for too long: Tier, Err.
	EventLoss
	// EventDegrade says that a call went on without an unreachable backend: Tier.
	EventDegrade
	// EventCleanupFailed says that a release was given up, and the grant left to
	// expire: Tier, Err.
	EventCleanupFailed
	// EventCommit ends one call's stay in the commit tier: Duration, Err.
	EventCommit
	// EventConflict says that the commit check caught another writer.
	EventConflict
	// EventGroup ends one transaction of the commit tier: Count calls, Duration, Err.
	EventGroup
)

// A Call is a call that observers have been told of. Packages that build on a
// pipeline, such as commit tiers, use it to report their own calls.
type Call struct {
	p       *Pipeline // nil if nobody observes
	op, key string
	start   instant
}

// Begin announces a call to the observers, and returns the context for it to go
// on with. The caller must pass that context to [Call.End].
func (p *Pipeline) Begin(ctx context.Context, op, key string) (context.Context, Call) {
	if len(p.observers) == 0 {
		return ctx, Call{}
	}
	for _, o := range p.observers {
		p.guard(func() { ctx = o.Begin(ctx, op, key) })
	}
	return ctx, Call{p: p, op: op, key: key, start: p.clock.now()}
}

// End reports the call's outcome.
func (c Call) End(ctx context.Context, err error) {
	if c.p != nil {
		c.p.Report(ctx, Event{Kind: EventEnd, Op: c.op, Key: c.key, Duration: c.p.clock.since(c.start), Err: err})
	}
}

// Report tells the observers of an event. It fills in Policy if that is empty.
func (p *Pipeline) Report(ctx context.Context, e Event) {
	if len(p.observers) == 0 {
		return
	}
	if e.Policy == "" {
		e.Policy = p.Policy(e.Key).Match
	}
	for _, o := range p.observers {
		p.guard(func() { o.Observe(ctx, e) })
	}
}

// guard runs an observer's method. Its panic would unwind a call that is part of the way
// through the tiers, and under a server that recovers, the key would stay locked for good.
func (p *Pipeline) guard(method func()) {
	defer func() {
		if v := recover(); v != nil {
			p.journal.panicked("tierlock: an observer panicked", v)
		}
	}()
	method()
}
