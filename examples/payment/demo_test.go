package main

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/examples/payment/shop"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/testserver"
)

func TestDemoNeedsNothingAndLeavesNothing(t *testing.T) {
	tmp := filepath.Join(t.TempDir(), "an odd?name %41#")
	require.NoError(t, os.Mkdir(tmp, 0o700))
	t.Setenv("TMPDIR", tmp)
	t.Chdir(tmp)

	code, stdout, stderr := payment(t, "-duration", "600ms", "-callers", "8")
	require.Zero(t, code, stderr)
	for _, want := range []string{"local lock → sql lock → version check", " payments\n", "per second", "latency p99", "the books balance"} {
		assert.Contains(t, stdout, want)
	}
	for dir, want := range map[string]int{tmp: 0, filepath.Dir(tmp): 1} {
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Len(t, files, want)
	}
}

func TestDemoOnServersKeepsToItsOwnTablesAndAudits(t *testing.T) {
	t.Parallel()
	url := mysqlDB(t)
	db, err := dburl.Open(url)
	require.NoError(t, err)
	defer dburl.Close(db)
	require.NoError(t, db.Exec("CREATE TABLE accounts (id INT)").Error)
	args := []string{"-duration", "100ms", "-callers", "8", "-db", url, "-redis", privateRedis(t).URL(), "-policy", patientPolicy(t)}

	code, stdout, stderr := payment(t, args...)
	require.Zero(t, code, stderr)
	assert.Contains(t, stdout, "local lock → redis lock → version check")
	tables, err := db.Migrator().GetTables()
	require.NoError(t, err)
	for _, table := range tables {
		assert.Regexp(t, "^(accounts$|tierlock_)", table)
	}
	requireBalanced(t, url)

	require.NoError(t, db.Exec("UPDATE tierlock_shop_accounts SET balance = balance + 1 LIMIT 1").Error)
	for _, args := range [][]string{args, {"audit", "-db", url}} {
		code, stdout, stderr = payment(t, args...)
		assert.Equal(t, 1, code)
		assert.Contains(t, stderr, "the books are off")
		assert.NotContains(t, stdout, "the books balance")
	}
}

func TestDemoCatchesAPaymentThatWasConfirmedButNotMade(t *testing.T) {
	t.Parallel()
	a, err := settings{db: sqliteDB(t), policy: patientPolicy(t)}.open(t.Context())
	require.NoError(t, err)
	defer func() { assert.NoError(t, a.close()) }()

	pretend := func(context.Context, string, shop.Payment) (shop.Receipt, error) { return shop.Receipt{}, nil }
	_, err = load{callers: 1, duration: time.Nanosecond}.run(t.Context(), a.shop, pretend, io.Discard)
	assert.ErrorContains(t, err, "the books are off")
}

func TestBadCommandLines(t *testing.T) {
	t.Parallel()
	guarded := testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{Password: "right"})
	mysql := testserver.SharedMySQL(t).Database()
	mysql.User, mysql.Password = "nobody", "s3cret"
	for want, c := range map[string]struct {
		code int
		args []string
	}{
		"Usage":                   {0, []string{"serve", "-h"}},
		"must be serve or audit":  {2, []string{"srve"}},
		"not defined":             {2, []string{"-addr", "x"}},
		"only flags":              {2, []string{"audit", mysql.URL()}},
		"-callers must":           {1, []string{"-callers", "0"}},
		"-settle-every":           {1, []string{"serve", "-settle-every", "0s"}},
		"-gateway-failures":       {1, []string{"serve", "-gateway-failures", "NaN"}},
		"must start with":         {1, []string{"-db", "root:s3cret@tcp(db)/shop"}},
		"connect to the database": {1, []string{"-db", mysql.URL()}},
		"WRONGPASS":               {1, []string{"-redis", "redis://:s3cret@" + guarded.Addr()}},
		"policy.yaml:1":           {1, []string{"-policy", writePolicy(t, `policies: [{match: "*", wait: soon}]`)}},
		"no books":                {1, []string{"audit", "-db", sqliteDB(t)}},
	} {
		code, _, stderr := payment(t, c.args...)
		assert.Equal(t, c.code, code, want)
		assert.Contains(t, stderr, want)
		assert.NotContains(t, stderr, "s3cret")
	}
}
