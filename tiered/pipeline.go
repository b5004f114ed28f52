package tiered

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/policy"
)

// Config describes a pipeline.
type Config struct {
	// Tiers are the tiers that policies may name, in the default order. At most one
	// is [Local].
	Tiers []Tier
	// Policies says how each key is locked. Nil means the defaults for all keys.
	Policies *policy.Set
	// Observers are told of every call and event.
	Observers []Observer
	// Logger is told, at a limited rate, of losses, degrading, over-long holds, failed
	// clean-ups, and panics in observers and backends. Nil means [slog.Default].
	Logger *slog.Logger
}

// A Pipeline takes locks through its tiers. It is safe for concurrent use, and a
// process needs only one.
//
// The path of a lock:
//
//	lock.go     Lock validates, sorts the keys and pins a generation of policies.
//	reentry.go  A key that the context holds is borrowed. Any other…
//	acquire.go  …passes the outer backends, the local tier and the inner backends,
//	await.go    waiting at each until it is granted, gives up or degrades.
//	grant.go    A run of backends is one grant, handed on (baton) or joined (shelf.go).
//	hold.go     Each backend's part in it is a state machine, which sends ops…
//	lane.go     …in batches, on the library's goroutines.
//	lease.go    The lease watches its grants, and on Unlock…
//	part.go     …each key retraces the path.
//
// Mutexes are taken in this order: reload, shelf, grant, then one of link and lane. A
// lease's comes before a signal's. None is held during I/O or while an observer runs.
type Pipeline struct {
	names     []string // of all tiers, in the default order
	localName string
	table     Table // nil without a local tier
	links     []*link

	clock     clock
	pulse     pulse
	owners    owners
	observers []Observer
	journal   journal
	shelf     shelf
	crowd     crowd
	marks     marks
	stripes   stripeLines

	current atomic.Pointer[generation]
	reload  sync.Mutex
	older   []*generation // replaced, but perhaps still in use; guarded by reload

	waiting    atomic.Int64 // calls that are acquiring
	localToken atomic.Int64 // the last token of a key that has no backend

	shutdown
}

// New returns a pipeline. It does no I/O.
func New(cfg Config) (*Pipeline, error) {
	p := &Pipeline{
		clock:     newClock(),
		owners:    owners{suffix: ownerSuffix()},
		observers: slices.Clone(cfg.Observers),
		journal:   journal{logger: cmp.Or(cfg.Logger, slog.Default())},
	}
	p.initShutdown()
	// On the scale of a backend's clock, so that tokens rise over a restart.
	p.localToken.Store(clockFence(time.Now()) << holderBits)

	if err := p.configure(cfg); err != nil {
		return nil, errors.Join(fmt.Errorf("tierlock: %w", err), p.stop())
	}
	return p, nil
}

func (p *Pipeline) configure(cfg Config) error {
	if len(cfg.Tiers) == 0 {
		return errors.New("Config.Tiers is empty")
	}
	if slices.Contains(cfg.Observers, nil) {
		return errors.New("Config.Observers holds nil")
	}
	for i, t := range cfg.Tiers {
		if t == nil {
			return fmt.Errorf("Config.Tiers[%d] is nil", i)
		}
		if err := p.addTier(t); err != nil {
			return fmt.Errorf("tier %q: %w", t.Name(), err)
		}
	}
	g, err := p.compile(cfg.Policies)
	if err != nil {
		return err
	}
	p.current.Store(g)
	return nil
}

func (p *Pipeline) addTier(t Tier) error {
	name := t.Name()
	switch {
	case name == "":
		return errors.New("the name is empty")
	case slices.Contains(p.names, name):
		return errors.New("two tiers have this name")
	}
	p.names = append(p.names, name)

	switch t := t.(type) {
	case Local:
		if p.table != nil {
			return errors.New("a pipeline has one local tier at most")
		}
		table, err := t.Open()
		if err != nil {
			return err
		}
		p.table, p.localName = table, name
	case Backend:
		l, err := newLink(p, t)
		if err != nil {
			return err
		}
		p.links = append(p.links, l)
	default:
		return fmt.Errorf("%T is neither a tiered.Local nor a tiered.Backend", t)
	}
	return nil
}

// alert reports an event that an operator should hear of even with no observer.
func (p *Pipeline) alert(ctx context.Context, e Event) {
	p.journal.write(ctx, e)
	p.Report(ctx, e)
}
