package dbversion_test

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) {
	// GORM's cache of prepared statements cannot be stopped.
	testserver.Main(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1"))
}

// patience bounds every wait for something that must happen.
const patience = time.Minute

type Account struct {
	ID      int64 `gorm:"primaryKey;autoIncrement:false"`
	Balance int64
	Owner   string `gorm:"size:40"`
	Version int64
}

type Entry struct {
	ID        int64
	AccountID int64
	Amount    int64
	After     int64
	Ref       *string `gorm:"size:40;uniqueIndex"`
}

var errFunds = errors.New("insufficient funds")

func debit(amount int64) func(*Account, *dbversion.Writes) error {
	return func(a *Account, w *dbversion.Writes) error {
		if a.Balance < amount {
			return errFunds
		}
		a.Balance -= amount
		w.Insert(&Entry{AccountID: a.ID, Amount: -amount, After: a.Balance})
		return nil
	}
}

// A world is a fresh database and a lock service.
type world struct {
	*testing.T
	dialect string
	server  testserver.Database // unless it is SQLite
	url     string
	// db is for setting up, checking, and playing code that knows nothing of locks.
	db    *gorm.DB
	locks *locktest.Memory
	// slice is long unless nodes compete, so that calls can be held back on one grant.
	slice time.Duration
}

func onAll(t *testing.T, test func(*world))     { on(t, test, "mysql", "postgres", "sqlite") }
func onServers(t *testing.T, test func(*world)) { on(t, test, "mysql", "postgres") }

func on(t *testing.T, test func(*world), dialects ...string) {
	t.Parallel()
	for _, dialect := range dialects {
		t.Run(dialect, func(t *testing.T) {
			t.Parallel()
			test(newWorld(t, dialect))
		})
	}
}

func newWorld(t *testing.T, dialect string) *world {
	w := &world{T: t, dialect: dialect, locks: locktest.NewMemory(), slice: patience}
	switch dialect {
	case "mysql":
		w.server = testserver.SharedMySQL(t).Fresh(t)
		w.url = w.server.URL()
	case "postgres":
		w.server = testserver.SharedPostgres(t).Fresh(t)
		w.url = w.server.URL()
	default:
		// Deferred transactions let a test write between a call's read and its write.
		w.url = "sqlite://" + filepath.Join(t.TempDir(), "test.db") + "?_pragma=synchronous(OFF)&_txlock=deferred"
	}
	w.db = w.open(w.url)
	require.NoError(t, dbversion.Migrate(w.db))
	w.migrate(&Account{}, &Entry{})
	return w
}

func (w *world) open(url string, options ...func(*gorm.Config)) *gorm.DB {
	db, err := dburl.Open(url, options...)
	require.NoError(w, err)
	w.Cleanup(func() { require.NoError(w, dburl.Close(db)) })
	return db
}

func (w *world) migrate(models ...any) { require.NoError(w, w.db.Migrator().CreateTable(models...)) }

func (w *world) exec(sql string, args ...any) { require.NoError(w, w.db.Exec(sql, args...).Error) }

// fund opens the accounts 1 to n.
func (w *world) fund(n int, balance int64) {
	accounts := make([]Account, n)
	for i := range accounts {
		accounts[i] = Account{ID: int64(i + 1), Balance: balance}
	}
	require.NoError(w, w.db.CreateInBatches(accounts, 500).Error)
}

func (w *world) account(id int64) Account { return load[Account](w, id) }

func load[T any](w *world, conditions ...any) (row T) {
	require.NoError(w, w.db.Unscoped().Take(&row, conditions...).Error)
	return row
}

func (w *world) entries() (entries []Entry) {
	require.NoError(w, w.db.Order("id").Find(&entries).Error)
	return entries
}

// lockRow keeps an account locked in the database until the result is called.
func (w *world) lockRow(id int64) (release func()) {
	tx := w.db.Begin()
	require.NoError(w, tx.Exec("UPDATE accounts SET owner = 'outsider' WHERE id = ?", id).Error)
	release = sync.OnceFunc(func() { require.NoError(w, tx.Commit().Error) })
	w.Cleanup(release)
	return release
}

// A node stands for one process: it has its own pool and pipeline.
type node struct {
	*world
	db       *gorm.DB
	p        *tiered.Pipeline
	accounts *dbversion.Table[Account]
	events   *recorder
}

func (w *world) node(policies ...policy.Policy) *node { return w.nodeOn(w.open(w.url), policies...) }

func (w *world) nodeOn(db *gorm.DB, policies ...policy.Policy) *node {
	set, err := policy.New(append(policies, policy.Policy{
		Match: "*", Wait: patience, Lease: patience, Slice: w.slice, Commit: policy.Commit{Timeout: patience},
	})...)
	require.NoError(w, err)
	n := &node{world: w, db: db, events: new(recorder)}
	n.p, err = tiered.New(tiered.Config{
		Tiers: []tiered.Tier{local.New(), w.locks}, Policies: set,
		Observers: []tiered.Observer{n.events}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(w, err)
	w.Cleanup(func() { require.NoError(w, n.p.Close()) })
	n.accounts = tableOf[Account](n, "account")
	return n
}

// fleet returns nodes that write at the same time.
func (w *world) fleet(size int, policies ...policy.Policy) []*node {
	w.slice = time.Millisecond
	nodes := make([]*node, size)
	for i := range nodes {
		url := w.url
		if w.dialect == "sqlite" {
			url = url[:len(url)-len("deferred")] + "immediate"
		}
		nodes[i] = w.nodeOn(w.open(url), policies...)
	}
	return nodes
}

// proxied returns a node that reaches the database through a proxy.
func (w *world) proxied(policies ...policy.Policy) (*node, *netfault.Proxy) {
	proxy := netfault.New(w, w.server.Addr)
	db := w.open(w.server.Via(proxy.Addr()).URL())
	w.Cleanup(proxy.Cut) // ends what still waits for an answer
	return w.nodeOn(db, policies...), proxy
}

func tableOf[T any](n *node, name string) *dbversion.Table[T] {
	table, err := dbversion.New[T](n.db, n.p, name)
	require.NoError(n, err)
	return table
}

func commits(c policy.Commit) policy.Policy { return policy.Policy{Match: "account:*", Commit: c} }

// unlocked is a policy under which processes do not keep each other out.
var unlocked = policy.Policy{
	Match: "*:*", Tiers: []policy.Tier{{Name: "local"}},
	Commit: policy.Commit{Retries: 1000, Backoff: time.Millisecond},
}

// together runs calls of Apply so that they start in one group, in order.
func (n *node) together(calls ...func() error) []error {
	release := dbversion.HoldQueue(n.accounts)
	errs := make([]error, len(calls))
	var wg sync.WaitGroup
	for i, call := range calls {
		wg.Go(func() { errs[i] = call() })
		n.until(func() bool { return dbversion.Queued(n.accounts) == i+1 })
	}
	release()
	wg.Wait()
	return errs
}

func (n *node) apply(id int64, fn func(*Account, *dbversion.Writes) error, opts ...dbversion.Option) func() error {
	return func() error { return n.accounts.Apply(n.Context(), id, fn, opts...) }
}

func (w *world) until(cond func() bool) {
	w.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(200 * time.Microsecond) {
		require.True(w, time.Now().Before(deadline), "the condition never came true")
	}
}

func (w *world) await(signal <-chan struct{}) {
	w.Helper()
	select {
	case <-signal:
	case <-time.After(patience):
		require.FailNow(w, "the signal never came")
	}
}

// start runs f in the background, and returns a function that waits for its result.
func start(f func() error) func() error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return sync.OnceValue(func() error { return <-result })
}

// parallel runs f for 0 to n-1, all at once.
func parallel(n int, f func(i int) error) []error {
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = f(i) })
	}
	wg.Wait()
	return errs
}

func count(errs []error, target error) (n int) {
	for _, err := range errs {
		if errors.Is(err, target) {
			n++
		}
	}
	return n
}

// A way is Update or Apply, for what both promise.
type way struct {
	name string
	run  func(ctx context.Context, rows dbversion.Rows, fn func() error, opts ...dbversion.Option) error
}

var ways = []way{
	{"Update", func(ctx context.Context, rows dbversion.Rows, fn func() error, opts ...dbversion.Option) error {
		return dbversion.Update(ctx, rows, func(*gorm.DB) error { return fn() }, opts...)
	}},
	{"Apply", func(ctx context.Context, rows dbversion.Rows, fn func() error, opts ...dbversion.Option) error {
		return dbversion.Apply(ctx, rows, func(*dbversion.Writes) error { return fn() }, opts...)
	}},
}

// change runs fn on one row.
func change[T any](ctx context.Context, w way, row *dbversion.Row[T], fn func(*T), opts ...dbversion.Option) error {
	return w.run(ctx, dbversion.Rows{row}, func() error { fn(row.Get()); return nil }, opts...)
}

func spend(a *Account) { a.Balance-- }

// A recorder is an observer that keeps all events.
type recorder struct {
	mu     sync.Mutex
	events []tiered.Event
}

func (r *recorder) Begin(ctx context.Context, _, _ string) context.Context { return ctx }

func (r *recorder) Observe(_ context.Context, e tiered.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, e)
}

func (r *recorder) of(kind tiered.EventKind) []tiered.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e tiered.Event) bool { return e.Kind != kind })
}

// groups returns the sizes of the transactions that did not fail.
func (r *recorder) groups() (sizes []int) {
	for _, e := range r.of(tiered.EventGroup) {
		if e.Err == nil {
			sizes = append(sizes, e.Count)
		}
	}
	return sizes
}
