package contender

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/tierlock/tierlock/bench/internal/ledger"
	"github.com/tierlock/tierlock/bench/internal/scenario"
)

const (
	serviceTables  = "tierlock_shop_"
	serviceOpening = 1_000_000_000_000
)

// services returns the example service, with each of its two payment handlers. Each
// node starts an instance, and its callers are that instance's clients.
func services() []Contender {
	enters := func(s scenario.Scenario) bool { return s.Op == scenario.HTTP }
	return []Contender{
		{Name: "http/tierlock", Role: Subject, Enters: enters, Open: openService()},
		{Name: "http/for-update", Role: Peer, Enters: enters, Open: openService("-plain")},
	}
}

// openServiceBooks builds the service, and drops its tables, which it makes anew.
func openServiceBooks(ctx context.Context, env *Env) (Audit, error) {
	dir, err := os.MkdirTemp("", "tierlock-bench-")
	if err != nil {
		return nil, err
	}
	env.onClose(func() error { return os.RemoveAll(dir) })
	// Not "go tool", whose own build flags would have every package compiled again.
	path := filepath.Join(dir, "payment")
	if err := run(exec.CommandContext(ctx, "go", "build", "-o", path, "github.com/tierlock/tierlock/examples/payment")); err != nil {
		return nil, fmt.Errorf("build the example service, which works only from the folder bench: %w", err)
	}
	env.Service = path

	db, err := env.DB(env.Database)
	if err != nil {
		return nil, err
	}
	if err := dropTables(db.WithContext(ctx), "tierlock_"); err != nil {
		return nil, err
	}
	return func(ctx context.Context, acknowledged ledger.Total) error {
		var balance int64
		if err := db.WithContext(ctx).Table(serviceTables+"accounts").Select("balance").Where("id = ?", env.Namespace).Scan(&balance).Error; err != nil {
			return err
		}
		if paid := serviceOpening - balance; paid != acknowledged.Amount {
			return fmt.Errorf("the books are off: callers paid %d, but the account lost %d", acknowledged.Amount, paid)
		}
		return run(exec.CommandContext(ctx, path, "audit", "-db", env.Addresses[env.Database].URL))
	}, nil
}

// run runs cmd. An error holds all that it said.
func run(cmd *exec.Cmd) error {
	if said, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, said)
	}
	return nil
}

func openService(args ...string) func(context.Context, *Env) (Func, error) {
	return func(ctx context.Context, env *Env) (Func, error) {
		addr, err := startService(ctx, env, args)
		if err != nil {
			return nil, err
		}
		idle := make(chan *httpClient, env.nodeCallers())
		for range cap(idle) {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err != nil {
				return nil, err
			}
			env.onClose(conn.Close)
			idle <- &httpClient{conn, bufio.NewReader(conn)}
		}
		post := func(path, key, body string) error {
			client := <-idle
			defer func() { idle <- client }()
			return client.post(path, key, body)
		}
		// Every node sends this under one key, so all but the first are repeats.
		err = post("/accounts", env.Namespace, fmt.Sprintf(`{"id":%q,"balance":%d}`, env.Namespace, serviceOpening))
		return func(_ context.Context, c *Call) error {
			return post("/payments", fmt.Sprint(env.Namespace, "-", c.Serial), fmt.Sprintf(`{"account":%q,"amount":%d}`, env.Namespace, c.Payment.Amount))
		}, err
	}
}

// startService starts an instance, and returns its address.
func startService(ctx context.Context, env *Env, args []string) (string, error) {
	args = append([]string{"serve", "-addr", "127.0.0.1:0", "-redis", env.backend().URL, "-db", env.Addresses[env.Database].URL}, args...)
	cmd := exec.CommandContext(ctx, env.Service, args...)
	cmd.Stderr = os.Stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", err
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	env.ServicePID = cmd.Process.Pid
	env.onClose(func() error { return errors.Join(cmd.Process.Signal(syscall.SIGTERM), cmd.Wait()) })
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	_, addr, found := strings.Cut(strings.TrimSpace(line), "http://")
	if !found {
		return "", errors.New("the service did not start")
	}
	return addr, nil
}

// An httpClient is one kept-alive connection. It does without net/http's transport,
// whose goroutines would take as much of the machine as the service does.
type httpClient struct {
	net.Conn
	replies *bufio.Reader
}

func (c *httpClient) post(path, key, body string) error {
	const request = "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nIdempotency-Key: %s\r\nContent-Length: %d\r\n\r\n%s"
	if _, err := fmt.Fprintf(c, request, path, c.RemoteAddr(), key, len(body), body); err != nil {
		return err
	}
	response, err := http.ReadResponse(c.replies, nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusCreated {
		return fmt.Errorf("POST %s: %s: %s", path, response.Status, reply)
	}
	return err
}
