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

func (w *world) fence(key string, token int64) error {
	return w.db.Transaction(func(tx *gorm.DB) error { return dbversion.Fence(tx, key, token) })
}

func TestFenceRefusesAStaleToken(t *testing.T) {
	onAll(t, func(w *world) {
		paused, err := w.node().p.Lock(w.Context(), "job")
		require.NoError(w, err)
		defer func() { _ = paused.Unlock() }()
		require.NoError(w, w.fence("job", paused.Token()))
		require.NoError(w, w.fence("job", paused.Token()), "a holder may commit many times")

		w.locks.Lose("job")
		next, err := w.node().p.Lock(w.Context(), "job")
		require.NoError(w, err)
		defer func() { _ = next.Unlock() }()
		require.NoError(w, w.fence("job", next.Token()))
		assert.ErrorIs(w, w.fence("job", paused.Token()), dbversion.ErrStaleToken)
		assert.NoError(w, errors.Join(w.fence("JOB", 1), w.fence("job ", 1)))

		assert.ErrorIs(w, w.fence("", 1), tiered.ErrInvalidKey)
		assert.ErrorContains(w, w.fence("job", 0), "no fencing token")
		assert.ErrorContains(w, dbversion.Fence(w.db, "job", next.Token()), "open transaction")
	})
}

func TestFenceLooksPastTheSnapshotAndKeepsOthersOut(t *testing.T) {
	onServers(t, func(w *world) {
		require.NoError(w, w.fence("job", 1))
		old := w.db.Begin()
		defer old.Rollback()
		require.NoError(w, old.Find(&[]Account{}).Error)
		require.NoError(w, w.fence("job", 2))
		assert.ErrorIs(w, dbversion.Fence(old, "job", 1), dbversion.ErrStaleToken)
		require.NoError(w, old.Rollback().Error)

		holder := w.db.Begin()
		defer holder.Rollback()
		require.NoError(w, dbversion.Fence(holder, "job", 2))
		assert.Error(w, w.db.Exec("SELECT token FROM tierlock_fences FOR UPDATE NOWAIT").Error)
	})
}
