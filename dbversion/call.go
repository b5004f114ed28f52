package dbversion

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

var (
	errNoFunction = errors.New("dbversion: the function is nil")
	errNoRow      = failure("", tiered.ErrInvalidKey, errors.New("a call needs rows, each from Table.Row or Stock.Take"))
)

// A call is an Update or Apply on a fixed set of rows.
type call struct {
	ctx     context.Context // the caller's
	fn      func(*Writes) error
	options Option
	targets []target
	takes   []*taking
	// detours is what earlier rounds of the call have found out, by key.
	detours map[string]*detour

	// These are set once the keys are held.
	held     context.Context // the lease's
	degraded bool
	settings policy.Commit
	deadline time.Time

	// Only whoever runs the call's unit uses these.
	conflicts int
	absent    int // of the last collision

	ticket
	room [1]target
}

// A target is a row that a call names.
type target struct {
	table *table
	id    ID
	key   string
	slot  *slot
	// create lets the row be absent, and rowlock has it locked as it is read.
	create, rowlock bool
}

// A detour is the outcome of a call that must give up its keys and start again.
type detour struct {
	// key names a row that is stored under the id and key of spelling, or else a take
	// that needs all its stripes.
	key      string
	spelling *target
	// obstacle, if set instead, is a row to wait for first.
	obstacle *target
}

func (*detour) Error() string { return "the call must start again" }

// detour returns o's detour, or nil.
func (o *outcome) detour() *detour {
	d, _ := o.err.(*detour) //nolint:errorlint // It is never wrapped.
	return d
}

// lead returns the first row's table, and key that row's key.
func (c *call) lead() *table { return c.targets[0].table }
func (c *call) key() string  { return c.targets[0].key }

func (c *call) add(t target) error {
	if len(c.targets) > 0 && (t.table.pool != c.lead().pool || t.table.pipeline != c.lead().pipeline) {
		return failure(t.key, tiered.ErrInvalidKey, errors.New("the rows of a call must share one database and one pipeline"))
	}
	if d := c.detours[t.key]; d != nil && d.spelling != nil {
		t.id, t.key = d.spelling.id, d.spelling.key
	}
	t.create = t.create || c.options.create
	c.targets = append(c.targets, t)
	return nil
}

func newCall(rows Rows, o Option, detours map[string]*detour) (*call, error) {
	c := &call{options: o, detours: detours}
	c.targets = c.room[:0]
	if len(rows) == 0 || slices.Contains(rows, nil) {
		return nil, errNoRow
	}
	for _, row := range rows {
		if err := row.addTo(c); err != nil {
			return nil, err
		}
	}
	if o.once != nil && o.once.err != nil {
		return nil, failure(c.key(), tiered.ErrInvalidOption, o.once.err)
	}
	c.vacate()
	return c, nil
}

// vacate takes back the function's copies of the rows.
func (c *call) vacate() {
	for i := range c.targets {
		*c.targets[i].slot = slot{}
	}
}

// A method is how Update or Apply gets a call committed once its keys are held.
type method struct {
	name     string
	together bool // calls hold a key together
	commit   func(*call) outcome
}

var errCrashed = errors.New("the function panicked")

// perform is the part of a call that runs on the caller's goroutine.
func (m method) perform(ctx context.Context, rows Rows, fn func(*Writes) error, opts []Option) (err error) {
	c, err := newCall(rows, merge(opts), nil)
	if err != nil {
		return err
	}
	ctx, observed := c.lead().pipeline.Begin(ctx, m.name, c.key())
	err = errCrashed // unless it returns
	defer func() { observed.End(ctx, err) }()

	for {
		c.ctx, c.fn = ctx, fn
		o := m.locked(c)
		if o.detour() == nil {
			return c.conclude(o)
		}
		c.vacate()
		if c, err = m.follow(o.detour(), c, rows); err != nil {
			return err
		}
		err = errCrashed
	}
}

// follow takes a detour, and returns c's next round.
func (m method) follow(d *detour, c *call, rows Rows) (*call, error) {
	detours := maps.Clone(c.detours)
	switch {
	case d.obstacle != nil:
		// A call that only locks the row, and refuses, waits for it as any other would.
		scout := &call{ctx: c.ctx, fn: func(*Writes) error { return d }, options: Option{wait: c.options.wait}, deadline: c.deadline}
		scout.targets = []target{{table: d.obstacle.table, id: d.obstacle.id, key: d.obstacle.key, slot: new(slot), create: true, rowlock: true}}
		if o := m.locked(scout); o.detour() == nil && !errors.Is(o.err, ErrNotFound) {
			return nil, scout.conclude(o)
		}
	case detours[d.key] != nil:
		return nil, failure(d.key, ErrConflict, errors.New("the spelling of its id keeps changing"))
	case detours == nil:
		detours = map[string]*detour{d.key: d}
	default:
		detours[d.key] = d
	}
	next, err := newCall(rows, c.options, detours)
	if err == nil && d.obstacle != nil {
		next.deadline = c.deadline
	}
	return next, err
}

// locked commits c while it holds c's keys. A lock that is lost after the commit, or
// a release that is slow, changes nothing about the outcome.
func (m method) locked(c *call) outcome {
	if err := c.refuseNesting(); err != nil {
		return outcome{err: err}
	}
	var group *tiered.Group
	if m.together {
		group = c.lead().group
	}
	var room [1]*tiered.Lease
	leases, err := c.lock(room[:0], tiered.ForCommit(group))
	defer func() {
		for _, lease := range slices.Backward(leases) {
			_ = lease.Unlock()
		}
	}()
	if err != nil {
		return outcome{err: err}
	}

	c.held = leases[len(leases)-1].Context()
	c.degraded = slices.ContainsFunc(leases, (*tiered.Lease).Degraded)
	for i := range c.targets {
		t := &c.targets[i]
		settings := t.table.pipeline.Policy(t.key).Commit
		t.rowlock = t.rowlock || settings.Check == policy.RowLock || t.table.version == nil
		if i == 0 {
			c.settings = settings
		}
	}
	if c.deadline.IsZero() {
		c.deadline = time.Now().Add(c.settings.Timeout)
	}
	if d, ok := c.ctx.Deadline(); ok && d.Before(c.deadline) {
		c.deadline = d
	}
	return m.commit(c)
}

// lock takes c's keys in byte order and appends the leases, each nested in the one
// before. There are several only if a take has stripes to choose from.
func (c *call) lock(leases []*tiered.Lease, as tiered.Option) ([]*tiered.Lease, error) {
	p, ctx, wait := c.lead().pipeline, c.ctx, c.options.waiting()
	keys := make([]string, 0, len(c.targets))
	for i := range c.targets {
		if !slices.ContainsFunc(c.takes, func(t *taking) bool { return t.choosing(i) }) {
			keys = append(keys, c.targets[i].key)
		}
	}
	lockMany := func(keys []string) error {
		if len(keys) == 0 {
			return nil
		}
		lease, err := p.LockMany(ctx, keys, as, wait)
		if err == nil {
			leases, ctx = append(leases, lease), lease.Context()
		}
		return err
	}

	for _, t := range c.takes { // in order of their keys
		if !t.choosing(t.first) {
			continue
		}
		slices.Sort(keys)
		before, _ := slices.BinarySearch(keys, t.key)
		if err := lockMany(keys[:before]); err != nil {
			return leases, err
		}
		keys = keys[before:]
		lease, stripe, err := p.LockAny(ctx, t.stripeKeys(), as, wait)
		if err != nil {
			return leases, err
		}
		leases, ctx = append(leases, lease), lease.Context()
		c.targets[t.first] = t.stripe(stripe, c.targets[t.first].slot)
	}
	err := lockMany(keys)
	return leases, err
}

// An outcome is how a call ends.
type outcome struct {
	err error
	// crash is set if the function or a hook did not return.
	crash *crash
	// repeats is the record of the earlier call that this one repeats.
	repeats *record
	// writes is set if the function ran and returned nil.
	writes *Writes
}

// conclude hands the outcome to the caller.
func (c *call) conclude(o outcome) error {
	if o.writes != nil {
		o.writes.restore()
		return nil
	}
	c.vacate()
	if o.crash != nil {
		o.crash.resume()
	}
	if o.repeats != nil {
		if err := c.options.once.fill(o.repeats.result); err != nil {
			return failure(c.key(), tiered.ErrInvalidOption, err)
		}
	}
	return o.err
}

// recordID returns the id under which c, which has Once, is stored.
func (c *call) recordID() recordID { return recordID{c.lead().name, c.options.once.id} }

// retriable reports whether err, from a unit that had only c, may go away if c runs again.
func (c *call) retriable(err error) bool {
	hit, ok := errors.AsType[collision](err)
	if !ok {
		return errors.Is(err, errStale) || contended(err)
	}
	// If the same rows are still absent, the duplicate is in another unique key.
	again := hit.absent != 0 && hit.absent == c.absent
	c.absent = hit.absent
	return !again
}

// updating is the context key for the call whose function is running, and its value.
type updating struct{ *call }

// refuseNesting refuses a call from the function of an Update on the same row. It
// would commit by itself, and then again on each retry of the Update that it foils.
func (c *call) refuseNesting() error {
	if tiered.FromContext(c.ctx) == nil {
		return nil
	}
	for ctx := c.ctx; ; {
		outer, ok := ctx.Value(updating{}).(updating)
		if !ok {
			return nil
		}
		for _, t := range c.targets {
			if slices.ContainsFunc(outer.targets, func(o target) bool { return o.key == t.key && o.table.is(t.table) }) {
				return failure(t.key, tiered.ErrInvalidKey, fmt.Errorf("an enclosing Update has this %v in its open transaction", t.table.typ))
			}
		}
		ctx = outer.ctx
	}
}
