package dbversion_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/tiered"
)

type (
	Basket struct {
		ID      int64
		Apples  []Apple
		Version int64
	}
	Apple struct{ ID, BasketID, Grams int64 }
)

func TestAnUnsavedAssociationIsRefused(t *testing.T) {
	on(t, func(w *world) {
		w.migrate(&Basket{}, &Apple{})
		require.NoError(w, w.db.Create(&Basket{ID: 1, Apples: []Apple{{Grams: 1}}}).Error)
		n := w.node()
		baskets, err := dbversion.New[Basket](n.db.Preload("Apples"), n.p, "basket")
		require.NoError(w, err)

		for _, way := range ways {
			err := change(w.Context(), way, baskets.Row(1), func(b *Basket) { b.Apples = append(b.Apples, Apple{Grams: 2}) })
			assert.ErrorIs(w, err, tiered.ErrInvalidOption, way.name)
			assert.ErrorContains(w, err, "Basket.Apples", way.name)
			assert.NoError(w, change(w.Context(), way, baskets.Row(1), func(*Basket) {}), way.name)
		}
		assert.ErrorIs(w, change(w.Context(), ways[1], baskets.Row(1), func(b *Basket) { b.Apples[0].Grams++ }), tiered.ErrInvalidOption)
		assert.NoError(w, baskets.Update(w.Context(), 1, func(b *Basket, tx *gorm.DB) error {
			return tx.Model(b).Association("Apples").Append(&Apple{Grams: 3})
		}))
		assert.EqualValues(w, 3, load[Basket](w).Version)
		assert.EqualValues(w, 3, load[Apple](w, 2).Grams)
	}, "sqlite")
}

func TestRowsOfGeneratedColumnsAloneAreAllInserted(t *testing.T) {
	type Serial struct{ ID int64 }
	onAll(t, func(w *world) {
		w.fund(1, 100)
		w.migrate(&Serial{})
		n := w.node()
		var issued [3]Serial
		issue := func(s *Serial) func() error {
			return n.apply(1, func(_ *Account, w *dbversion.Writes) error { w.Insert(s); return nil })
		}
		require.NoError(w, errors.Join(n.together(issue(&issued[0]), issue(&issued[1]), issue(&issued[2]))...))

		var stored []Serial
		require.NoError(w, w.db.Order("id").Find(&stored).Error)
		assert.Equal(w, issued[:], stored)
	})
}
