package main

import (
	"testing"

	goredis "github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestEachPaymentIsChargedOnce(t *testing.T) {
	client := goredis.NewClient(&goredis.Options{Addr: testserver.SharedRedis(t).Addr()})
	defer client.Close()
	db, err := dburl.Open(testserver.SharedMySQL(t).Fresh(t).URL())
	require.NoError(t, err)
	defer func() { assert.NoError(t, dburl.Close(db)) }()

	require.NoError(t, run(t.Context(), client, db))
	var (
		account Account
		entries int64
	)
	require.NoError(t, db.First(&account).Error)
	require.NoError(t, db.Model(&Entry{}).Count(&entries).Error)
	assert.EqualValues(t, 700, account.Balance)
	assert.EqualValues(t, 100, entries)
}
