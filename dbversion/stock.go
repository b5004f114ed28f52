package dbversion

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/tiered"
)

// The limits of a [Stock].
const (
	MaxStripes = 256
	MaxItemLen = 180
)

// A Stock keeps quantities of items, each spread over several rows, so that buyers of
// one item need not wait for each other. It never gives out more than it has, and never
// says [ErrSoldOut] while it has enough. It is safe for concurrent use.
type Stock struct {
	table   *table
	stripes int
	// scarce remembers, by hash and forgetfully, the items of which a stripe is unlikely
	// to hold enough. Their takes go to all stripes at once.
	scarce [256]atomic.Uint64
}

// A stripe is one row of an item.
type stripe struct {
	Item     string `gorm:"primaryKey;column:item"`
	Stripe   int    `gorm:"primaryKey;column:stripe;autoIncrement:false"`
	Name     string `gorm:"column:name"`
	Stripes  int    `gorm:"column:stripes"`
	Quantity int64  `gorm:"column:quantity"`
	Version  int64  `gorm:"column:version"`
}

func (stripe) TableName() string { return "tierlock_stock" }

// NewStock returns the stock of the given name, whose items have the given number of
// stripes, locked in p under the keys name:item:1 and so on. All processes must agree on
// that number. It does no I/O, and needs [Migrate].
func NewStock(db *gorm.DB, p *tiered.Pipeline, name string, stripes int) (*Stock, error) {
	if stripes < 1 || stripes > MaxStripes {
		return nil, fmt.Errorf("dbversion: stock %.40q: it can have 1 to %d stripes, not %d", name, MaxStripes, stripes)
	}
	t, err := New[stripe](db, p, name)
	if err != nil {
		return nil, err
	}
	// Whatever else db says is meant for the user's own tables.
	t.table.scoped, t.table.handle = t.table.clean.Where("name = ?", name).Session(&gorm.Session{}), handle{}
	return &Stock{table: t.table, stripes: stripes}, nil
}

// Take stands for n of an item among the rows of [Apply] or [Update]. They are taken in
// the call's transaction, from a free stripe, or from all if that has too few. If all
// together have too few, the call fails with [ErrSoldOut] and its function does not run.
func (s *Stock) Take(item string, n int64) Ref { return movement{s, item, n, -1} }

// Put is the opposite of [Stock.Take], as for an order that is cancelled.
func (s *Stock) Put(item string, n int64) Ref { return movement{s, item, n, +1} }

// Add adds n to an item, which need not exist yet.
func (s *Stock) Add(ctx context.Context, item string, n int64, opts ...Option) error {
	return Apply(ctx, Rows{s.Put(item, n)}, func(*Writes) error { return nil }, opts...)
}

// Left returns how many there are of an item. It takes no lock.
func (s *Stock) Left(ctx context.Context, item string) (int64, error) {
	t := &taking{stock: s, item: item}
	if err := t.name(); err != nil {
		return 0, err
	}
	tx, err := s.table.store.begin(ctx, s.table) // only a transaction is sure to reach the primary
	if err != nil {
		return 0, databaseFailure(t.key, err)
	}
	defer tx.close()
	var left int64
	err = tx.session(s.table).Model(&stripe{}).Where("name = ? AND item = ?", s.table.name, item).
		Select("COALESCE(SUM(quantity), 0)").Scan(&left).Error
	if err != nil {
		return 0, databaseFailure(t.key, explain(err))
	}
	return left, nil
}

// A movement is a Take or a Put.
type movement struct {
	stock   *Stock
	item    string
	n, sign int64
}

// A taking is the sum of one call's movements of one item.
type taking struct {
	stock *Stock
	item  string
	key   string // what the keys of its stripes begin with
	n     int64  // negative if it is put
	// It has the call's targets from first on: one for each stripe if it is wide, and
	// otherwise one, which locking chooses.
	first int
	wide  bool
}

var stockSeed = maphash.MakeSeed()

// name checks the item and sets the key.
func (t *taking) name() error {
	if t.stock == nil || t.stock.table == nil {
		return errNoRow
	}
	t.key = t.stock.table.name + ":" + partEscaper.Replace(t.item) + ":"
	if t.item == "" || len(t.item) > MaxItemLen || !utf8.ValidString(t.item) || strings.Contains(t.item, "\x00") {
		return failure(t.key, tiered.ErrInvalidKey, fmt.Errorf("an item is 1 to %d bytes of UTF-8 without NUL", MaxItemLen))
	}
	return nil
}

func (m movement) addTo(c *call) error {
	t := &taking{stock: m.stock, item: m.item, n: -m.sign * m.n, first: len(c.targets)}
	if err := t.name(); err != nil {
		return err
	}
	if m.n <= 0 {
		return failure(t.key, tiered.ErrInvalidOption, fmt.Errorf("quantity %d is not positive", m.n))
	}
	at, named := slices.BinarySearchFunc(c.takes, t.key, func(t *taking, key string) int { return strings.Compare(t.key, key) })
	if named {
		return c.takes[at].merge(t)
	}
	c.takes = slices.Insert(c.takes, at, t)

	hint, hash := t.hint()
	t.wide = t.n < 0 || t.stock.stripes == 1 || hint.Load() == hash || c.detours[t.key] != nil
	slots := make([]slot, t.width())
	for i := range slots {
		if err := c.add(t.stripe(i, &slots[i])); err != nil {
			return err
		}
	}
	return nil
}

var errQuantity = errors.New("the quantity overflows")

func (t *taking) merge(other *taking) error {
	sum := t.n + other.n
	switch {
	case !t.stock.table.is(other.stock.table) || t.stock.stripes != other.stock.stripes:
		return failure(t.key, tiered.ErrInvalidKey, errors.New("the call names two stocks of one name"))
	case (sum > t.n) != (other.n > 0) || sum == math.MinInt64:
		return failure(t.key, tiered.ErrInvalidOption, errQuantity)
	}
	t.n = sum
	return nil
}

func (t *taking) hint() (*atomic.Uint64, uint64) {
	hash := maphash.String(stockSeed, t.item)
	return &t.stock.scarce[hash%uint64(len(t.stock.scarce))], hash
}

func (t *taking) width() int {
	if t.wide {
		return t.stock.stripes
	}
	return 1
}

// choosing reports whether the call's target of the given index stands for any stripe.
func (t *taking) choosing(target int) bool { return !t.wide && t.first == target }

func (t *taking) stripeKey(i int) string { return t.key + strconv.Itoa(i+1) }

func (t *taking) stripeKeys() []string {
	keys := make([]string, t.stock.stripes)
	for i := range keys {
		keys[i] = t.stripeKey(i)
	}
	return keys
}

// stripe returns the target of a stripe, counted from zero. An absent one is empty.
func (t *taking) stripe(i int, s *slot) target {
	return target{table: t.stock.table, id: ID{t.item, i + 1}, key: t.stripeKey(i), slot: s, create: true}
}

// apply moves the quantity in the call's copies of the stripes. If it has them all, it
// spreads the rest evenly, so that the next takes find enough in any one.
func (t *taking) apply(c *call) error {
	targets := c.targets[t.first:][:t.width()]
	var total int64
	for _, target := range targets {
		s := target.slot.value.Addr().Interface().(*stripe)
		if target.slot.isNew {
			s.Name, s.Stripes = t.stock.table.name, t.stock.stripes
		}
		if s.Stripes != t.stock.stripes {
			return failure(t.key, tiered.ErrCapacity, fmt.Errorf("the item has %d stripes, not %d", s.Stripes, t.stock.stripes))
		}
		total += s.Quantity
	}

	if !t.wide && (t.n > total || t.n < 0) {
		return &detour{key: t.key}
	}
	if t.n < 0 && total > math.MaxInt64+t.n {
		return failure(t.key, tiered.ErrInvalidOption, errQuantity)
	}
	rest, width := total-t.n, int64(len(targets))
	if hint, hash := t.hint(); t.wide && rest/width < max(t.n, 1) {
		hint.Store(hash)
	} else if t.wide {
		hint.CompareAndSwap(hash, 0)
	}
	if rest < 0 {
		return failure(t.key, ErrSoldOut, fmt.Errorf("%d wanted, %d left", t.n, total))
	}
	for i, target := range targets {
		s := target.slot.value.Addr().Interface().(*stripe)
		if s.Quantity = rest / width; int64(i) < rest%width {
			s.Quantity++
		}
	}
	return nil
}
