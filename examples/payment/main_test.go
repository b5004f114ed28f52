package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/examples/payment/api"
	"github.com/tierlock/tierlock/internal/testserver"
)

const (
	// childEnv makes the test binary be the program.
	childEnv = "PAYMENT_TEST_CHILD"

	patience = 2 * time.Minute
	tick     = 20 * time.Millisecond
)

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) != "" {
		go func() { // The pipe ends when the tests do, however that happens.
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(3)
		}()
		main()
	}
	testserver.Main(m)
}

func sqliteDB(t *testing.T) string {
	t.Helper()
	return sqliteURL(filepath.Join(t.TempDir(), "books.db"))
}

func mysqlDB(t *testing.T) string {
	t.Helper()
	return testserver.SharedMySQL(t).Fresh(t).URL()
}

// privateRedis keeps a test's locks and slots from those of others, which use the same keys.
func privateRedis(t *testing.T) *testserver.Redis {
	t.Helper()
	return testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{})
}

func writePolicy(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// patientPolicy keeps a busy machine from turning into timeouts and lost locks.
func patientPolicy(t *testing.T) string {
	t.Helper()
	return writePolicy(t, `policies: [{match: "*", wait: 2m, lease: 1m, commit: {timeout: 2m}}]`)
}

// payment runs the program in this process, to its end.
func payment(t *testing.T, args ...string) (code int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	code = run(t.Context(), args, &out, &errs)
	return code, out.String(), errs.String()
}

func requireBalanced(t *testing.T, db string) (output string) {
	t.Helper()
	code, stdout, stderr := payment(t, "audit", "-db", db)
	require.Zero(t, code, stderr)
	require.Contains(t, stdout, "the books balance")
	return stdout
}

// An instance is `payment serve` in a process of its own.
type instance struct {
	cmd    *exec.Cmd
	url    func() string // waits until it listens
	wait   func() error
	log    bytes.Buffer // to be read after wait
	client *http.Client
}

func startInstance(t *testing.T, args ...string) *instance {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	in := &instance{
		cmd:    exec.Command(self, append([]string{"serve", "-addr", "127.0.0.1:0"}, args...)...),
		client: &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 256}},
	}
	in.cmd.Stderr = &in.log
	in.cmd.Env = append(os.Environ(), childEnv+"=1", "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	_, err = in.cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := in.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, in.cmd.Start())

	in.wait = sync.OnceValue(in.cmd.Wait)
	in.url = sync.OnceValue(func() string {
		line, _ := bufio.NewReader(stdout).ReadString('\n')
		return strings.TrimSpace(strings.TrimPrefix(line, "Listening on"))
	})
	t.Cleanup(func() {
		in.client.CloseIdleConnections()
		_ = in.cmd.Process.Kill()
		_ = in.wait()
		assert.NotContains(t, in.log.String(), "DATA RACE")
		if t.Failed() {
			t.Logf("log of %s:\n%s", in.url(), &in.log)
		}
	})
	return in
}

// stop asks the instance to drain, and requires a clean exit.
func (in *instance) stop(t *testing.T) {
	t.Helper()
	in.client.CloseIdleConnections()
	require.NoError(t, in.cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, in.wait())
}

type response struct {
	status int
	header http.Header
	body   string
}

// text returns a string field of the body, if it has one.
func (r response) text(field string) string {
	var fields map[string]any
	_ = json.Unmarshal([]byte(r.body), &fields)
	text, _ := fields[field].(string)
	return text
}

func (in *instance) send(ctx context.Context, method, path, key, body string) (response, error) {
	req, err := http.NewRequestWithContext(ctx, method, in.url()+path, strings.NewReader(body))
	if err != nil {
		return response{}, err
	}
	req.GetBody = nil // or net/http would repeat a request that has a key, unseen
	if key != "" {
		req.Header.Set(api.KeyHeader, key)
	}
	resp, err := in.client.Do(req)
	if err != nil {
		return response{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return response{resp.StatusCode, resp.Header, string(text)}, err
}

// post requires the given status.
func (in *instance) post(t *testing.T, status int, path, key, body string) response {
	t.Helper()
	r, err := in.send(t.Context(), http.MethodPost, path, key, body)
	require.NoError(t, err)
	require.Equal(t, status, r.status, r.body)
	return r
}

func (in *instance) get(t *testing.T, status int, path string) response {
	t.Helper()
	r, err := in.send(t.Context(), http.MethodGet, path, "", "")
	require.NoError(t, err)
	require.Equal(t, status, r.status, r.body)
	return r
}

// await polls path until its body contains want.
func (in *instance) await(t *testing.T, path, want string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		r, err := in.send(t.Context(), http.MethodGet, path, "", "")
		require.NoError(c, err)
		assert.Contains(c, r.body, want)
	}, patience, 5*tick)
}

func (in *instance) balance(t *testing.T, account string) int64 {
	t.Helper()
	var a struct{ Balance int64 }
	require.NoError(t, json.Unmarshal([]byte(in.get(t, http.StatusOK, "/accounts/"+account).body), &a))
	return a.Balance
}
