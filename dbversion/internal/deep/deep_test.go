package deep_test

import (
	"math/big"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/tierlock/tierlock/dbversion/internal/deep"
)

type base struct{ Notes []string }

type order struct {
	base
	ID      int
	Lines   []*line
	Pair    [1]map[string]any
	Total   big.Int
	At      time.Time
	From    netip.Addr
	Client  *int `gorm:"-"`
	private *int
}

type line struct {
	ID    int
	Order *order
}

func newOrder() *order {
	o := &order{
		base: base{[]string{"a"}}, Pair: [1]map[string]any{{"k": []int{1}}}, Total: *big.NewInt(5),
		At: time.Unix(1, 0), From: netip.MustParseAddr("127.0.0.1"), Client: new(1), private: new(2),
	}
	o.Lines = []*line{{Order: o}}
	return o
}

func TestACopySharesOnlyWhatIsNotStoredOrCannotChange(t *testing.T) {
	original := newOrder()
	dup := new(deep.Copier).Copy(reflect.ValueOf(original)).Interface().(*order)
	assert.Equal(t, original, dup)
	assert.Same(t, dup, dup.Lines[0].Order)
	assert.Same(t, original.Client, dup.Client)
	assert.Same(t, original.private, dup.private)
	assert.Same(t, original.At.Location(), dup.At.Location())
	assert.True(t, dup.From.Is4())

	dup.Notes[0], dup.Lines[0].ID, dup.Pair[0]["k"].([]int)[0] = "b", 7, 2
	dup.Total.SetInt64(6)
	assert.Equal(t, newOrder(), original)
}

func TestRestoreWritesInPlace(t *testing.T) {
	var c deep.Copier
	original := newOrder()
	held := original.Lines[0]
	v := c.Copy(reflect.ValueOf(original))
	dup := v.Interface().(*order)
	dup.ID, dup.Lines[0].ID, dup.At, dup.Notes = 1, 2, time.Unix(3, 0), []string{"b", "c"}
	dup.Total.SetInt64(6)

	c.Restore(reflect.ValueOf(original), v)
	assert.Equal(t, dup, original)
	assert.Same(t, held, original.Lines[0])
	assert.Same(t, original, held.Order)
}

func TestFlat(t *testing.T) {
	assert.True(t, deep.Flat(reflect.TypeFor[struct {
		Name string
		At   time.Time
	}]()))
	assert.False(t, deep.Flat(reflect.TypeFor[line]()))
}
