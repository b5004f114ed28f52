package dbversion_test

import (
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/tiered"
)

// Money is a custom type that changes in place, behind an unexported field.
type Money struct{ cents big.Int }

func (m Money) Value() (driver.Value, error) { return m.cents.String(), nil }

func (m *Money) Scan(v any) error {
	if b, ok := v.([]byte); ok {
		v = string(b)
	}
	return m.cents.UnmarshalText(fmt.Append(nil, v))
}

type Address struct{ City string }

type Product struct {
	gorm.Model
	Stock    int
	Active   bool
	Weight   float32
	Note     *string
	Code     sql.NullString
	Seen     *time.Time
	Blob     []byte
	Price    Money             `gorm:"type:varchar(40)"`
	Tags     map[string]string `gorm:"serializer:json;type:json"`
	Address  Address           `gorm:"embedded"`
	Maker    string            `gorm:"<-:create"`
	Touched  int64             `gorm:"autoUpdateTime:milli"`
	Revision *uint32           `tierlock:"version"`
}

func TestColumnsWorkAsInPlainGORM(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Product{})
		past := time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
		for range 3 {
			require.NoError(w, w.db.Create(&Product{
				gorm.Model{UpdatedAt: past}, 5, true, 0.1, new("note"), sql.NullString{String: "x", Valid: true}, &past, []byte{0, 255},
				Money{}, map[string]string{"a": "b"}, Address{"Oslo"}, "acme", 1, nil,
			}).Error)
		}
		n := w.node()
		products := tableOf[Product](n, "product")
		edit := func(p *Product) {
			p.Stock, p.Active, p.Note, p.Code, p.Maker = 0, false, nil, sql.NullString{}, "ignored"
			p.Weight, p.Seen, p.Address.City = float32(p.ID)/10+1, new(past.AddDate(int(p.ID), 0, 0)), strings.Repeat("é'?", int(p.ID))
			p.Blob[0], p.Tags["id"] = byte(p.ID), fmt.Sprint(p.ID)
			p.Price.cents.Lsh(big.NewInt(int64(p.ID)), 70)
		}
		apply := func(id int) func() error {
			return func() error { return change(w.Context(), ways[1], products.Row(id), edit) }
		}
		require.NoError(w, change(w.Context(), ways[0], products.Row(1), edit))
		require.NoError(w, errors.Join(n.together(apply(2), apply(3))...))
		assert.Equal(w, []int{1, 2}, n.events.groups())
		assert.Empty(w, n.events.of(tiered.EventConflict))

		for id := 1; id <= 3; id++ {
			got := load[Product](w, id)
			want := Product{Model: got.Model, Blob: []byte{0, 255}, Tags: map[string]string{"a": "b"}, Touched: got.Touched, Revision: new(uint32(1))}
			edit(&want)
			assert.True(w, want.Seen.Equal(*got.Seen))
			assert.Equal(w, want.Price.cents.String(), got.Price.cents.String())
			want.Maker, want.Seen, want.Price = "acme", got.Seen, got.Price
			assert.Equal(w, want, got)
			assert.WithinDuration(w, time.Now(), got.UpdatedAt, time.Hour)
			assert.WithinDuration(w, time.Now(), time.UnixMilli(got.Touched), time.Hour)
		}

		remove := func() error {
			return change(w.Context(), ways[1], products.Row(1), func(p *Product) { p.DeletedAt = gorm.DeletedAt{Time: past, Valid: true} })
		}
		errs := n.together(remove, apply(1))
		assert.NoError(w, errs[0])
		assert.ErrorIs(w, errs[1], dbversion.ErrNotFound)
		assert.ErrorIs(w, apply(1)(), dbversion.ErrNotFound)

		all, err := dbversion.New[Product](n.db.Unscoped(), n.p, "product")
		require.NoError(w, err)
		require.NoError(w, change(w.Context(), ways[1], all.Row(1), func(p *Product) { p.DeletedAt = gorm.DeletedAt{} }))
		assert.NoError(w, apply(1)())
	})
}

func TestOnlyChangedColumnsAreWritten(t *testing.T) {
	on(t, bothWays(func(n *node, way way, id int64) {
		sent := n.statements(func(s *gorm.Statement) string { return s.SQL.String() })
		require.NoError(n, change(n.Context(), way, n.accounts.Row(id), spend))
		assert.Contains(n, sent()[1], "balance")
		assert.NotContains(n, sent()[1], "owner")
	}), "sqlite")
}

type Wallet struct {
	ID      int64 `gorm:"primaryKey;autoIncrement:false"`
	Balance int64
	Saves   int
	Label   string `gorm:"size:20;default:new"`
	Version int8
}

func (w *Wallet) BeforeUpdate(tx *gorm.DB) error {
	switch {
	case w.Balance == -13:
		panic("unlucky")
	case w.Balance < 0:
		return errFunds
	}
	w.Saves++
	tx.Statement.SetColumn("Label", fmt.Sprint("save ", w.Saves))
	return nil
}

func (w *Wallet) AfterUpdate(tx *gorm.DB) error {
	return tx.Create(&Entry{AccountID: w.ID, After: w.Balance}).Error
}

func TestUpdateHooksRunOncePerCall(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Wallet{})
		n := w.node()
		wallets := tableOf[Wallet](n, "wallet")
		var labels []string
		add := func(way way, amount int64) func() error {
			return func() (err error) {
				defer func() {
					if v := recover(); v != nil {
						err = fmt.Errorf("%v", v)
					}
				}()
				return change(w.Context(), way, wallets.Row(1).OrCreate(), func(w *Wallet) {
					labels = append(labels, w.Label)
					w.Balance += amount
				})
			}
		}
		require.NoError(w, errors.Join(n.together(add(ways[1], 1), add(ways[1], 2), add(ways[1], 3))...))
		assert.Equal(w, []string{"", "new", "save 1"}, labels, "each call sees what defaults and hooks have done")
		assert.Equal(w, []int{3}, n.events.groups())

		w.exec("UPDATE wallets SET version = ?", math.MaxInt8)
		errs := n.together(add(ways[1], -7), add(ways[1], -19), add(ways[1], 4))
		assert.ErrorIs(w, errs[0], errFunds)
		assert.EqualError(w, errs[1], "unlucky")
		assert.NoError(w, errs[2])
		require.NoError(w, add(ways[0], 5)())

		assert.Equal(w, Wallet{ID: 1, Balance: 15, Saves: 4, Label: "save 4", Version: math.MinInt8 + 1}, load[Wallet](w))
		var history []int64
		for _, e := range w.entries() {
			history = append(history, e.After)
		}
		assert.Equal(w, []int64{3, 6, 10, 15}, history)
	})
}

type (
	Region string
	// UUID is a key that is stored as text.
	UUID [2]byte
	Seat struct {
		Region  Region `gorm:"primaryKey;size:20"`
		Hall    UUID   `gorm:"primaryKey;type:varchar(4)"`
		Number  uint16 `gorm:"primaryKey;autoIncrement:false"`
		Sold    int
		Version int
	}
)

func (Region) String() string               { return "not the key" }
func (u UUID) Value() (driver.Value, error) { return hex.EncodeToString(u[:]), nil }

func (u *UUID) Scan(v any) error {
	_, err := hex.Decode(u[:], fmt.Appendf(nil, "%.4s", v))
	return err
}

func TestCompositeAndCustomKeys(t *testing.T) {
	onAll(t, func(w *world) {
		w.migrate(&Seat{})
		n := w.node()
		seats := tableOf[Seat](n, "seat")
		assert.Equal(w, `seat:a\:b':0aff:7`, seats.Key(dbversion.ID{"a:b'", "0AFF", "07"}))
		sell := func(way way, number, amount int) func() error {
			return func() error {
				row := seats.Row(dbversion.ID{Region("a:b'"), UUID{10, 255}, number}).OrCreate()
				return change(w.Context(), way, row, func(s *Seat) { s.Sold += amount })
			}
		}
		for range 2 {
			require.NoError(w, errors.Join(n.together(sell(ways[1], 1, 1), sell(ways[1], 2, 2), sell(ways[1], 3, 3))...))
		}
		require.NoError(w, sell(ways[0], 1, 10)())
		var sold []int
		require.NoError(w, w.db.Model(&Seat{}).Order("number").Pluck("sold", &sold).Error)
		assert.Equal(w, []int{12, 4, 6}, sold)

		for _, id := range []any{7, dbversion.ID{"a", "0aff"}, dbversion.ID{"", "0aff", 1}, dbversion.ID{"a", "0aff", 0}, dbversion.ID{"a", "0aff", 1 << 16}, dbversion.ID{"a", "xx", 1}} {
			assert.ErrorIs(w, change(w.Context(), ways[1], seats.Row(id), func(*Seat) {}), tiered.ErrInvalidKey, "%v", id)
		}
	})
}

func TestConditionsOnTheDBBoundTheTable(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(3, 100)
		n := w.nodeOn(w.open(w.url).Where("id = 1").Or("id = 2"))
		assert.ErrorIs(w, n.apply(3, debit(1))(), dbversion.ErrNotFound)
		require.NoError(w, n.apply(2, debit(1))())
		require.NoError(w, n.transfer(1, 2, true))
		assert.Equal(w, 3, w.audit(3, 100))
	})
}

func TestGORMSettingsChangeNothing(t *testing.T) {
	onAll(t, func(w *world) {
		w.fund(2, 100)
		n := w.nodeOn(w.open(w.url, func(c *gorm.Config) {
			c.PrepareStmt, c.TranslateError, c.QueryFields, c.CreateBatchSize = true, true, true, 1
		}))
		transfer := func() error { return n.transfer(1, 2, false, dbversion.Once("id", nil, nil)) }
		require.NoError(w, errors.Join(n.together(transfer, transfer, n.apply(1, debit(1)))...))
		require.NoError(w, n.transfer(1, 2, true))
		assert.Equal(w, 5, w.audit(2, 100))
	})
}

func TestBadInputIsRefused(t *testing.T) {
	on(t, func(w *world) {
		w.fund(1, 100)
		n := w.node()
		assert.Equal(w, "account:7", n.accounts.Key(7))
		for _, id := range []any{"07", "+7", uint8(7), new(7), []byte("7")} {
			assert.Equal(w, "account:7", n.accounts.Key(id))
		}
		for _, id := range []any{nil, 0, "0", "", "7x", 7.5, uint64(math.MaxUint64), (*int)(nil), dbversion.ID{1, 2}, struct{}{}} {
			assert.Empty(w, n.accounts.Key(id))
			assert.ErrorIs(w, n.accounts.Apply(w.Context(), id, debit(1)), tiered.ErrInvalidKey, "%#v", id)
		}
		foreign := w.node().accounts.Row(1)
		for _, rows := range []dbversion.Rows{nil, {nil}, {new(dbversion.Row[Account])}, {n.accounts.Row(1), foreign}} {
			assert.ErrorIs(w, ways[1].run(w.Context(), rows, nothing), tiered.ErrInvalidKey)
		}
		assert.ErrorContains(w, n.accounts.Apply(w.Context(), 1, nil), "nil")
		assert.ErrorContains(w, n.accounts.Update(w.Context(), 1, nil), "nil")
		assert.ErrorIs(w, n.apply(1, debit(1), dbversion.WithWait(-1))(), tiered.ErrInvalidOption)
		assert.ErrorContains(w, change(w.Context(), ways[1], n.accounts.Row(1), func(a *Account) { a.ID++ }), "primary key")
		assert.Zero(w, w.account(1).Version)

		type (
			keyless struct{ Version int }
			textual struct {
				ID      int
				Version string
			}
		)
		for want, err := range map[string]error{
			"not opened":      errorOf(dbversion.New[Account](nil, n.p, "a")),
			"pipeline is nil": errorOf(dbversion.New[Account](n.db, nil, "a")),
			"a name has":      errorOf(dbversion.New[Account](n.db, n.p, "")),
			"be a struct":     errorOf(dbversion.New[*Account](n.db, n.p, "a")),
			"no primary key":  errorOf(dbversion.New[keyless](n.db, n.p, "a")),
			"integer column":  errorOf(dbversion.New[textual](n.db, n.p, "a")),
			"unsupported":     errorOf(dbversion.DDL("oracle")),
		} {
			assert.ErrorContains(w, err, want)
		}
	}, "sqlite")
}

func errorOf[T any](_ T, err error) error { return err }
