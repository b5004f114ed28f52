package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/dburl"
)

func TestServeByDefaultKeepsItsBooksInTheFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	code, _, stderr := payment(t, "audit")
	assert.Equal(t, 1, code)
	assert.Contains(t, stderr, "run serve in this folder first")
	assert.NoFileExists(t, "payment.db")

	first, second := startInstance(t), startInstance(t)
	id := first.open(t, 100)
	second.post(t, http.StatusCreated, "/payments", "", amount(id, 30))
	assert.EqualValues(t, 70, first.balance(t, id))

	assert.Contains(t, second.get(t, http.StatusOK, "/").body, "account:*")
	metrics := second.get(t, http.StatusOK, "/metrics").body
	assert.Regexp(t, `lock_wait_seconds_count\{policy="account:\*",tier="sql"\} [1-9]`, metrics)
	assert.NotContains(t, metrics, id)

	req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, first.url()+"/payments", strings.NewReader(amount(id, 1)))
	require.NoError(t, err)
	req.Header.Set("Sec-Fetch-Site", "cross-site")
	resp, err := first.client.Do(req)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, http.StatusForbidden, resp.StatusCode)

	first.stop(t)
	second.stop(t)
	code, stdout, stderr := payment(t, "audit")
	assert.Zero(t, code, stderr)
	assert.Contains(t, stdout, "ledger entries: 2")
}

func TestServeDrainsOnSIGTERM(t *testing.T) {
	t.Parallel()
	db := mysqlDB(t)
	in := startInstance(t, "-db", db, "-policy", patientPolicy(t), "-gateway-delay", "0s", "-gateway-failures", "0", "-reconcile-every", "1h")
	id := in.open(t, 0)

	// The capture stalls in the gateway until the instance has stopped listening. It then
	// needs one more lock and a commit.
	books, err := openDB(t.Context(), db)
	require.NoError(t, err)
	defer dburl.Close(books)
	stall := books.Begin()
	defer stall.Rollback()
	require.NoError(t, stall.Exec("SELECT * FROM tierlock_shop_charges FOR UPDATE").Error)
	answer := make(chan response, 1)
	go func() {
		r, err := in.send(t.Context(), http.MethodPost, "/captures", "", amount(id, 5))
		assert.NoError(t, err)
		answer <- r
	}()
	in.await(t, "/status?format=json", `"charge:0`)

	require.NoError(t, in.cmd.Process.Signal(syscall.SIGTERM))
	require.Eventually(t, func() bool {
		_, err := in.send(t.Context(), http.MethodGet, "/settlements", "", "")
		return err != nil
	}, patience, tick)
	require.Empty(t, answer)
	require.NoError(t, stall.Rollback().Error)

	assert.Equal(t, "captured", (<-answer).text("status"))
	require.NoError(t, in.wait())
	assert.Contains(t, requireBalanced(t, db), "pending captures: 0")
}

func TestServeFollowsItsPolicyFileThroughAnOutage(t *testing.T) {
	t.Parallel()
	const policies = `policies: [{match: "*", wait: 1m, lease: 1m}, {match: "account:down", wait: 1s}]`
	db, redis, path := sqliteDB(t), privateRedis(t), writePolicy(t, policies)
	in := startInstance(t, "-db", db, "-redis", redis.URL(), "-policy", path)
	in.get(t, http.StatusOK, "/settlements")

	redis.Kill()
	const body = `{"id":"down","balance":5}`
	refused := in.post(t, http.StatusServiceUnavailable, "/accounts", "k", body)
	assert.Equal(t, "1", refused.header.Get("Retry-After"))
	assert.NotContains(t, refused.body, redis.Addr())

	next := filepath.Join(filepath.Dir(path), "next")
	require.NoError(t, os.WriteFile(next, []byte(strings.Replace(policies, "wait: 1s", "degrade: true", 1)), 0o600))
	require.NoError(t, os.Rename(next, path))
	require.Eventually(t, func() bool {
		r, err := in.send(t.Context(), http.MethodPost, "/accounts", "k", body)
		return err == nil && r.status == http.StatusCreated
	}, patience, tick)
	requireBalanced(t, db)
}
