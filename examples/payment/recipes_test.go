package main_test

import (
	"context"
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// Each Go block of the recipes page stands in this file or elsewhere in the example.
func TestRecipesAreQuotedFromTestedCode(t *testing.T) {
	squeeze := func(code []byte) string { return strings.Join(strings.Fields(string(code)), " ") }
	var sources strings.Builder
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		code, err := os.ReadFile(path)
		sources.WriteString(squeeze(code))
		return err
	}))
	page, err := os.ReadFile("../../docs/recipes.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllSubmatch(page, -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		assert.True(t, strings.Contains(sources.String(), squeeze(block[1])), "not in the example:\n%s", block[1])
	}
}

func pipeline(t *testing.T, backend tiered.Backend) *tiered.Pipeline {
	t.Helper()
	policies, err := policy.New(policy.Policy{Match: "*", Lease: time.Minute, Commit: policy.Commit{Timeout: time.Minute}})
	require.NoError(t, err)
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), backend}, Policies: policies})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, p.Close()) })
	return p
}

// Each recipe's work takes a second, so the time that n processes need to run it at once
// tells how many it lets in together.
func TestRecipesForLocks(t *testing.T) {
	work := func(context.Context) error { time.Sleep(time.Second); return nil }
	ship, rebuild, read, write, export := work, work, work, work, work
	for name, c := range map[string]struct {
		seconds int
		recipe  func(context.Context, *tiered.Pipeline) error
	}{
		"Do": {12, func(ctx context.Context, p *tiered.Pipeline) error {
			return p.Do(ctx, "order:42", func(ctx context.Context) error {
				return ship(ctx) // ctx ends if the lock is lost
			})
		}},
		"TryLock": {1, func(ctx context.Context, p *tiered.Pipeline) error {
			lease, err := p.TryLock(ctx, "cache:catalog")
			if errors.Is(err, tiered.ErrBusy) {
				return nil // somebody else is at it
			} else if err != nil {
				return err
			}
			return errors.Join(rebuild(lease.Context()), lease.Unlock())
		}},
		"DoMany": {12, func(ctx context.Context, p *tiered.Pipeline) error {
			return p.DoMany(ctx, []string{"seat:12B", "seat:12A"}, ship)
		}},
		"Readers": {1, func(ctx context.Context, p *tiered.Pipeline) error {
			return p.Do(ctx, "prices", read, tiered.Shared())
		}},
		"Writers": {12, func(ctx context.Context, p *tiered.Pipeline) error {
			return p.Do(ctx, "prices", write)
		}},
		"Semaphore": {4, func(ctx context.Context, p *tiered.Pipeline) error {
			exports, err := p.Semaphore("exports", 3)
			if err != nil {
				return err
			}
			return exports.Do(ctx, 1, export)
		}},
		"LockAny": {6, func(ctx context.Context, p *tiered.Pipeline) error {
			printers := []func(context.Context) error{work, work}
			lease, i, err := p.LockAny(ctx, []string{"printer:0", "printer:1"})
			if err != nil {
				return err
			}
			return errors.Join(printers[i](lease.Context()), lease.Unlock())
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				backend, start := locktest.NewMemory(), time.Now()
				var processes errgroup.Group
				for range 12 {
					p := pipeline(t, backend)
					processes.Go(func() error { return c.recipe(t.Context(), p) })
				}
				require.NoError(t, processes.Wait())
				assert.Equal(t, c.seconds, int(time.Since(start).Seconds()))
			})
		})
	}
}

type Account struct {
	ID      string
	Balance int64
	Version int64
}

// books returns a database in which each of the accounts has 100.
func books(t *testing.T, ids ...string) *gorm.DB {
	t.Helper()
	db, err := dburl.Open("sqlite://" + filepath.Join(t.TempDir(), "books.db") + "?_pragma=synchronous(OFF)")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dburl.Close(db)) })
	require.NoError(t, db.AutoMigrate(&Account{}))
	require.NoError(t, dbversion.Migrate(db))
	for _, id := range ids {
		require.NoError(t, db.Create(&Account{ID: id, Balance: 100}).Error)
	}
	return db
}

func balance(t *testing.T, db *gorm.DB, id string) int64 {
	t.Helper()
	a, err := gorm.G[Account](db).Where("id = ?", id).Take(t.Context())
	require.NoError(t, err)
	return a.Balance
}

func debit(a *Account, _ *dbversion.Writes) error {
	a.Balance -= 10
	return nil
}

func TestRecipeForFencing(t *testing.T) {
	t.Parallel()
	ctx, db, backend := t.Context(), books(t, "ann"), locktest.NewMemory()
	importBalance := func(lease *tiered.Lease, imported int64) error {
		return db.Transaction(func(tx *gorm.DB) error {
			if err := dbversion.Fence(tx, "import", lease.Token()); err != nil {
				return err // dbversion.ErrStaleToken: a later holder has written
			}
			return tx.Model(&Account{ID: "ann"}).Update("balance", imported).Error
		})
	}
	stale, err := pipeline(t, backend).Lock(ctx, "import")
	require.NoError(t, err)
	backend.Lose("import")
	fresh, err := pipeline(t, backend).Lock(ctx, "import")
	require.NoError(t, err)

	require.NoError(t, importBalance(fresh, 2))
	require.ErrorIs(t, importBalance(stale, 1), dbversion.ErrStaleToken)
	assert.EqualValues(t, 2, balance(t, db, "ann"))
}

func TestRecipeForTenants(t *testing.T) {
	t.Parallel()
	ctx, p := t.Context(), pipeline(t, locktest.NewMemory())
	databases := map[string]*gorm.DB{"acme": books(t, "ann"), "zenith": books(t, "ann")}
	open := func() (map[string]*dbversion.Table[Account], error) {
		accounts := make(map[string]*dbversion.Table[Account])
		for tenant, db := range databases {
			table, err := dbversion.New[Account](db, p, tenant+"/account")
			if err != nil {
				return nil, err
			}
			accounts[tenant] = table
		}
		return accounts, nil
	}
	accounts, err := open()
	require.NoError(t, err)

	lease, err := p.Lock(ctx, "zenith/account:ann")
	require.NoError(t, err)
	require.NoError(t, accounts["acme"].Apply(ctx, "ann", debit))
	require.ErrorIs(t, accounts["zenith"].Apply(ctx, "ann", debit, dbversion.WithWait(time.Millisecond)), tiered.ErrTimeout)
	require.NoError(t, lease.Unlock())
	assert.Equal(t, []int64{90, 100}, []int64{balance(t, databases["acme"], "ann"), balance(t, databases["zenith"], "ann")})
}

func TestRecipeForShards(t *testing.T) {
	t.Parallel()
	ctx, p := t.Context(), pipeline(t, locktest.NewMemory())
	const from, to, transferID = "ann", "bob", "t1"
	databases := []*gorm.DB{books(t, to), books(t, from)}
	shards := make([]*dbversion.Table[Account], len(databases))
	for i, db := range databases {
		var err error
		shards[i], err = dbversion.New[Account](db, p, "account")
		require.NoError(t, err)
	}
	shard := func(id string) *dbversion.Table[Account] {
		return shards[crc32.ChecksumIEEE([]byte(id))%uint32(len(shards))]
	}

	req, outage := 10, errors.New("outage")
	credit := func(a *Account, _ *dbversion.Writes) error {
		a.Balance += 10
		return outage
	}
	transfer := func() error {
		if err := shard(from).Apply(ctx, from, debit, dbversion.Once(transferID+"/debit", req, nil)); err != nil {
			return err
		}
		return shard(to).Apply(ctx, to, credit, dbversion.Once(transferID+"/credit", req, nil))
	}
	require.ErrorIs(t, transfer(), outage)
	outage = nil
	require.NoError(t, transfer())
	require.NoError(t, transfer())
	assert.Equal(t, []int64{90, 110}, []int64{balance(t, databases[1], from), balance(t, databases[0], to)})

	both := dbversion.Rows{shard(from).Row(from), shard(to).Row(to)}
	assert.Error(t, dbversion.Apply(ctx, both, func(*dbversion.Writes) error { return nil }))
}

func TestRecipeForReplicas(t *testing.T) {
	t.Parallel()
	const id = "ann"
	ctx, primary, replica := t.Context(), books(t, id), books(t, id) // The replica never catches up.
	accounts, err := dbversion.New[Account](primary, pipeline(t, locktest.NewMemory()), "account")
	require.NoError(t, err)

	write := func() (seen int64, err error) {
		row := accounts.Row(id)
		if err := dbversion.Apply(ctx, dbversion.Rows{row}, func(w *dbversion.Writes) error { return debit(row.Get(), w) }); err != nil {
			return 0, err
		}
		return row.Get().Version, nil
	}
	seen, err := write()
	require.NoError(t, err)
	read := func(seen int64) (Account, error) {
		a, err := gorm.G[Account](replica).Where("id = ? AND version >= ?", id, seen).Take(ctx)
		if errors.Is(err, gorm.ErrRecordNotFound) {
			return gorm.G[Account](primary).Where("id = ?", id).Take(ctx)
		}
		return a, err
	}
	for seen, want := range map[int64]Account{0: {id, 100, 0}, seen: {id, 90, seen}} {
		got, err := read(seen)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestRecipeForOldCode(t *testing.T) {
	t.Parallel()
	const id, amount = "ann", 1
	db, err := dburl.Open(testserver.SharedMySQL(t).Fresh(t).URL())
	require.NoError(t, err)
	defer dburl.Close(db)
	require.NoError(t, db.Exec("CREATE TABLE accounts (id VARCHAR(64) PRIMARY KEY, balance BIGINT)").Error)
	require.NoError(t, db.Exec("INSERT INTO accounts VALUES (?, 100)", id).Error)
	require.NoError(t, db.Exec("ALTER TABLE accounts ADD COLUMN version BIGINT NOT NULL DEFAULT 0").Error)
	accounts, err := dbversion.New[Account](db, pipeline(t, locktest.NewMemory()), "account")
	require.NoError(t, err)

	old := sync.OnceValue(func() error {
		return db.Exec("UPDATE accounts SET balance = balance - ? WHERE id = ? AND balance >= ?", amount, id, amount).Error
	})
	var read []int64
	require.NoError(t, accounts.Update(t.Context(), id, func(a *Account, _ *gorm.DB) error {
		read = append(read, a.Balance)
		a.Balance -= 10
		return old() // between this call's read and its write
	}))
	assert.Equal(t, []int64{100, 99}, read)
	assert.EqualValues(t, 89, balance(t, db, id))
}
