package sqllock

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/tiered"
)

// A conn is one pipeline's client of the table.
type conn struct {
	table  table
	db     database
	prefix string
	hints  tiered.Hints
	// listener is nil unless the database can push.
	listener *listener

	// ready is set once the database has been found fit, and the goroutines run.
	ready atomic.Bool

	stop       context.CancelFunc
	started    chan struct{} // closed when ready is set
	goroutines sync.WaitGroup

	mu sync.Mutex
	// waiting has the owners that were last answered Queued.
	waiting map[string]struct{}
	// seen has, by name, the last journal seen, for the next write of its row to fold.
	// Only rows with a claim of this conn are in it, so a release, which is such a
	// write, is to come.
	seen map[string]string
}

func newConn(t *Tier, db database, hints tiered.Hints) *conn {
	ctx, stop := context.WithCancel(context.Background())
	c := &conn{
		table: newTable(ctx, db), db: db, prefix: t.prefix, hints: hints,
		stop: stop, started: make(chan struct{}),
		waiting: map[string]struct{}{}, seen: map[string]string{},
	}
	// Connect does no I/O, so background work begins with the first Exec.
	whenStarted := func(run func(context.Context)) {
		c.goroutines.Go(func() {
			select {
			case <-c.started:
				run(ctx)
			case <-ctx.Done():
			}
		})
	}
	whenStarted(c.table.sweepRegularly)
	if db.dialect == sqldb.Postgres && !t.noListen {
		c.listener = &listener{pool: db.pool, hints: hints}
		whenStarted(c.listener.run)
	}
	return c
}

func (c *conn) Traits() tiered.Traits { return tiered.Traits{MaxBatch: maxRows} }

func (c *conn) Close() error {
	c.stop()
	c.goroutines.Wait()
	c.db.close()
	return nil
}

// Exec reads the rows of the owners that wait, in one statement, and then writes
// all that this has not answered, in another.
func (c *conn) Exec(ctx context.Context, ops []tiered.Op) ([]tiered.Result, error) {
	b := batch{ops: ops, results: make([]tiered.Result, len(ops)), answered: make([]bool, len(ops))}
	err := c.start(ctx)
	if err == nil {
		err = c.poll(ctx, b)
	}
	if err == nil {
		err = c.write(ctx, b)
	}
	if err == nil {
		return b.results, nil
	}

	status := tiered.Failed
	if permanent(err) {
		status = tiered.Refused
	}
	for i := range ops {
		if !b.answered[i] {
			c.settle(b, i, tiered.Result{Status: status, Err: err})
		}
	}
	return b.results, nil
}

// A batch is the arguments and results of an Exec.
type batch struct {
	ops      []tiered.Op
	results  []tiered.Result
	answered []bool
}

func (c *conn) start(ctx context.Context) error {
	if c.ready.Load() {
		return nil
	}
	if c.db.dialect == sqldb.MySQL {
		var autocommit bool
		if err := c.db.pool.QueryRowContext(ctx, "SELECT @@autocommit").Scan(&autocommit); err != nil {
			return explain(err)
		}
		if !autocommit {
			return explain(errAutocommit)
		}
	}
	if !c.ready.Swap(true) {
		close(c.started)
	}
	return nil
}

// poll answers the repeated Acquires that need no write.
func (c *conn) poll(ctx context.Context, b batch) error {
	var (
		polled []int
		names  []string
	)
	c.mu.Lock()
	for i, op := range b.ops {
		if _, waits := c.waiting[op.Owner]; waits && op.Kind == tiered.Acquire {
			polled, names = append(polled, i), append(names, c.prefix+op.Key)
		}
	}
	c.mu.Unlock()
	if len(polled) == 0 {
		return nil
	}

	rows, err := c.table.read(ctx, names)
	if err != nil {
		return err
	}
	for n, i := range polled {
		if v := viewOf(rows[names[n]]); v.settles(b.ops[i]) {
			c.conclude(b, i, names[n], v)
		}
	}
	return nil
}

// write appends the ops that have no answer yet, and answers them.
func (c *conn) write(ctx context.Context, b batch) error {
	writes := make([]write, 0, len(b.ops))
	for i, op := range b.ops {
		if b.answered[i] {
			continue
		}
		r, err := recordOf(op)
		if err != nil {
			c.settle(b, i, tiered.Result{Status: tiered.Refused, Err: err})
			continue
		}
		name := c.prefix + op.Key
		seen := c.takeSeen(name)
		if len(b.ops) == 1 && r.verb == opRelease {
			if done, err := c.table.vacate(ctx, name, op.Owner, seen); err != nil {
				return err
			} else if done {
				c.settle(b, i, tiered.Result{Status: tiered.OK})
				continue
			}
		}
		writes = append(writes, writeOf(name, r, shortcutFrom(seen)))
	}
	if len(writes) == 0 {
		return nil
	}

	rows, err := c.table.append(ctx, writes)
	if err != nil {
		return err
	}
	var (
		woken  []string
		tidies []write
	)
	for i, op := range b.ops {
		if b.answered[i] {
			continue
		}
		name := c.prefix + op.Key
		v := viewOf(rows[name])
		c.conclude(b, i, name, v)
		if v.err != nil {
			continue
		}
		for _, owner := range v.woken {
			if owner != op.Owner && !c.waits(owner) {
				woken = append(woken, owner)
			}
		}
		tidies = v.appendTidy(tidies, name)
	}
	c.notify(ctx, woken)
	c.table.tidy(ctx, tidies)
	return nil
}

// conclude answers an op from a view, and makes use of what else that shows.
func (c *conn) conclude(b batch, i int, name string, v view) {
	op := b.ops[i]
	c.settle(b, i, v.answer(op, c.listener.hears()))
	if v.err != nil {
		return
	}
	// A renewal keeps none, because the release may have overtaken it.
	if v.find(op.Owner) != nil && op.Kind != tiered.Renew {
		c.keepSeen(name, v.journal)
	}
	for _, holder := range v.holders() {
		if c.waits(holder.owner) {
			c.hints.Wake(holder.owner)
		}
	}
}

func (c *conn) settle(b batch, i int, result tiered.Result) {
	b.results[i], b.answered[i] = result, true
	c.mu.Lock()
	defer c.mu.Unlock()
	if result.Status == tiered.Queued {
		c.waiting[b.ops[i].Owner] = struct{}{}
	} else {
		delete(c.waiting, b.ops[i].Owner)
	}
}

func (c *conn) waits(owner string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ok := c.waiting[owner]
	return ok
}

func (c *conn) keepSeen(name, journal string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen[name] = journal
}

func (c *conn) takeSeen(name string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	journal := c.seen[name]
	delete(c.seen, name)
	return journal
}

// notify wakes owners in other processes, if the database can. Failing to costs
// them time only.
func (c *conn) notify(ctx context.Context, owners []string) {
	if c.db.dialect == sqldb.Postgres {
		_ = notify(ctx, c.db.pool, owners)
	}
}
