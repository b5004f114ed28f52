package dbversion_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
)

// The tests in this file are of models and handles for which a row in memory differs
// from the row that reading it again would give.

func edit[T any](w *world, table *dbversion.Table[T], fn func(*T, *dbversion.Writes) error) func() error {
	return func() error { return table.Apply(w.Context(), 1, fn) }
}

// A Purse keeps its coins in a field that hooks pack and unpack.
type Purse struct {
	ID      int64
	Packed  string
	Coins   map[string]int `gorm:"-"`
	Version int64
}

func (p *Purse) AfterFind(*gorm.DB) error {
	p.Packed = strings.TrimPrefix(p.Packed, "v1:")
	return json.Unmarshal([]byte(p.Packed), &p.Coins)
}

func (p *Purse) BeforeSave(*gorm.DB) error {
	packed, err := json.Marshal(p.Coins)
	p.Packed = "v1:" + string(packed)
	return err
}

func TestEachCallGetsWhatAfterFindMakes(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Purse{})
		require.NoError(w, w.db.Create(&Purse{ID: 1, Coins: map[string]int{"gold": 10}}).Error)
		n := w.node()
		purses := tableOf[Purse](n, "purse")
		take := func(amount int) func() error {
			return edit(w, purses, func(p *Purse, _ *dbversion.Writes) error {
				assert.NotContains(w, p.Packed, "v1:")
				if p.Coins["gold"] -= amount; p.Coins["gold"] < 0 {
					return errFunds
				}
				return nil
			})
		}
		assert.Equal(w, []error{errFunds, nil, errFunds, nil}, n.together(take(100), take(1), take(100), take(2)))
		assert.Equal(w, 7, load[Purse](w).Coins["gold"])
		assert.Equal(w, []int{4}, n.events.groups())
	})
}

type Credit struct {
	ID      int64
	Balance int64
	Usable  int64 `gorm:"->;type:bigint GENERATED ALWAYS AS (balance) STORED"`
	Pin     int   `gorm:"->:false;<-"`
	Version int64
}

func TestEachCallGetsWhatTheDatabaseComputes(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Credit{})
		require.NoError(w, w.db.Create(&Credit{ID: 1, Balance: 10, Pin: 1}).Error)
		n := w.node()
		pay := edit(w, tableOf[Credit](n, "credit"), func(c *Credit, _ *dbversion.Writes) error {
			if c.Usable < 10 {
				return errFunds
			}
			c.Balance, c.Pin = c.Balance-10, 2
			return nil
		})
		assert.Equal(w, []error{nil, errFunds}, n.together(pay, pay))
	})
}

func TestWhatIsNotWrittenDoesNotReachTheNextCall(t *testing.T) {
	type Note struct {
		ID      int64
		Author  string `gorm:"<-:create"`
		Draft   string `gorm:"-"`
		cached  bool
		Version int64
	}
	on(t, func(w *world) {
		w.migrate(&Note{})
		require.NoError(w, w.db.Create(&Note{ID: 1, Author: "ann"}).Error)
		n := w.node()
		scribble := edit(w, tableOf[Note](n, "note"), func(note *Note, _ *dbversion.Writes) error {
			assert.Equal(w, Note{ID: 1, Author: "ann", Version: note.Version}, *note)
			note.Author, note.Draft, note.cached = "bob", "x", true
			return nil
		})
		require.NoError(w, errors.Join(n.together(scribble, scribble)...))
		assert.EqualValues(w, 2, load[Note](w).Version)
	}, "sqlite")
}

func TestRowsStayWithinTheHandlesConditions(t *testing.T) {
	either := func(db *gorm.DB) *gorm.DB { return db.Where("owner = ?", "").Or("owner = ?", "other") }
	for name, bound := range map[string]func(*gorm.DB) *gorm.DB{
		"conditions": either,
		"scopes":     func(db *gorm.DB) *gorm.DB { return db.Scopes(either) },
	} {
		t.Run(name, func(t *testing.T) {
			onAll(t, func(w *world) {
				w.fund(2, 100)
				w.exec("UPDATE accounts SET owner = 'other' WHERE id = 2")
				n := w.nodeOn(bound(w.open(w.url)))
				leave := func(a *Account, _ *dbversion.Writes) error { a.Owner = "gone"; return nil }
				errs := n.together(n.apply(1, debit(1)), n.apply(1, leave), n.apply(1, debit(1)))
				require.NoError(w, errors.Join(errs[:2]...))
				assert.ErrorIs(w, errs[2], dbversion.ErrNotFound)
				assert.Equal(w, 1, w.audit(2, 100))

				assert.ErrorContains(w, n.apply(3, leave, dbversion.CreateIfAbsent())(), "does not meet the conditions")
				assert.NoError(w, n.apply(3, debit(0), dbversion.CreateIfAbsent())())
			})
		})
	}
}

// A Fee charges its account by itself.
type Fee struct {
	ID        int64
	AccountID int64
}

func (f *Fee) AfterCreate(tx *gorm.DB) error {
	return tx.Exec("UPDATE accounts SET balance = balance - 10 WHERE id = ?", f.AccountID).Error
}

type Slip struct {
	ID        int64
	AccountID int64
	Account   *Account
}

func TestInsertsThatWriteTheCallsRow(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Fee{}, &Slip{})
		w.fund(1, 100)
		n := w.nodeOn(w.open(w.url, func(c *gorm.Config) { c.FullSaveAssociations = true }))
		fee := n.apply(1, func(a *Account, writes *dbversion.Writes) error { writes.Insert(&Fee{AccountID: a.ID}); return nil })
		slip := func() error {
			row := n.accounts.Row(1)
			err := dbversion.Apply(w.Context(), dbversion.Rows{row}, func(writes *dbversion.Writes) error {
				row.Get().Balance--
				writes.Insert(&Slip{Account: row.Get()})
				return nil
			})
			assert.Positive(w, row.Get().Version)
			return err
		}
		require.NoError(w, errors.Join(n.together(slip, fee, slip, n.apply(1, debit(1)), fee, n.apply(1, debit(1)))...))
		assert.Equal(w, Account{ID: 1, Balance: 76, Version: 6}, w.account(1))
	})
}

func TestOnceStoresTheIDsInItsResult(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Order{}, &Line{})
		w.fund(1, 100)
		n := w.node()
		var entries [3]Entry
		var orders [3]struct{ Order *Order }
		var calls []func() error
		for i := range entries {
			calls = append(calls, n.apply(1, func(_ *Account, writes *dbversion.Writes) error {
				writes.Insert(&entries[i])
				return nil
			}, dbversion.Once("entry", nil, &entries[i])), n.apply(1, func(_ *Account, writes *dbversion.Writes) error {
				orders[i].Order = &Order{Lines: []*Line{{}}}
				writes.Insert(orders[i].Order)
				return nil
			}, dbversion.Once("order", nil, &orders[i])))
		}
		require.NoError(w, errors.Join(append(n.together(calls[:4]...), calls[4](), calls[5]())...))
		for i := range entries {
			assert.Equal(w, load[Entry](w), entries[i])
			assert.Equal(w, load[Line](w), *orders[i].Order.Lines[0])
		}
	})
}

type Ticket struct {
	ID      string `gorm:"size:20"`
	Version int
}

func (t *Ticket) BeforeCreate(*gorm.DB) error { t.ID = "generated"; return nil }

func TestMistakesAreNamed(t *testing.T) {
	on(t, func(w *world) {
		w.migrate(&Ticket{})
		w.fund(1, 100)
		n := w.node()
		for _, db := range []*gorm.DB{n.db.Limit(1), n.db.Select("id"), n.db.Omit("balance"), n.db.Session(&gorm.Session{DryRun: true})} {
			assert.ErrorContains(w, errorOf(dbversion.New[Account](db, n.p, "account")), "whole rows")
		}
		assert.ErrorContains(w, change(w.Context(), ways[1], tableOf[Ticket](n, "ticket").Row("a").OrCreate(), func(*Ticket) {}), "hook changed")
		assert.ErrorContains(w, n.apply(1, func(_ *Account, writes *dbversion.Writes) error {
			var e Entry
			writes.Insert(&e, &e)
			return nil
		})(), "twice")
		assert.ErrorIs(w, n.accounts.Update(w.Context(), 1, func(_ *Account, tx *gorm.DB) error { return tx.Commit().Error }), dbversion.ErrOutcomeUnknown)
		assert.ErrorContains(w, n.accounts.Update(w.Context(), 1, func(a *Account, tx *gorm.DB) error {
			a.Balance--
			return tx.Save(a).Error
		}), "function's own tx")
		assert.Equal(w, Account{ID: 1, Balance: 100}, w.account(1))
	}, "sqlite")
}
