package redis

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// patience bounds every wait for something that must happen.
	patience = 25 * time.Second
	// longLease is first renewed after patience, so what happens sooner owes nothing to a timer.
	longLease = 4 * patience
	key       = "order:42"
)

func TestMain(m *testing.M) {
	logging.Disable()
	locktest.ServeChild(openTiers)
	testserver.Main(m)
}

// route returns what to add to a URL so that proxies can be put before servers which a
// client learns of by itself.
func route(servers ...string) (routes string) {
	for _, server := range servers {
		routes += routeVia(server, server)
	}
	return routes
}

// routeVia spells the server so that a search for its address finds only the proxy's place.
func routeVia(server, proxy string) string {
	return " " + strings.ReplaceAll(server, ":", "/") + "=" + proxy
}

// dialVia returns a dialer for pairs of a server and its proxy.
func dialVia(pairs ...string) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, server string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, strings.NewReplacer(pairs...).Replace(server))
	}
}

// openRouted is Open for a URL that may be followed by routes.
func openRouted(address string, opts ...Option) (*Tier, error) {
	url, routes, _ := strings.Cut(address, " ")
	t, err := Open(url, opts...)
	if err != nil || routes == "" {
		return t, err
	}
	var pairs []string
	for r := range strings.FieldsSeq(routes) {
		from, to, _ := strings.Cut(r, "=")
		pairs = append(pairs, strings.ReplaceAll(from, "/", ":"), to)
	}
	a, err := parseAddress(url)
	a.client.Dialer = dialVia(pairs...)
	t.open = a.clients
	return t, err
}

func openTiers(address, namespace string) ([]tiered.Tier, error) {
	t, err := openRouted(address, Prefix(namespace+":"))
	return []tiered.Tier{t}, err
}

func sentinelURL(s *testserver.Sentinel) string {
	return "redis+sentinel://" + strings.Join(s.SentinelAddrs(), ",") + "/" + s.MasterName
}

func clusterURL(c *testserver.Cluster) string {
	return "redis+cluster://" + strings.Join(c.Addrs(), ",")
}

func redlockURL(addresses []string) string { return "redis+redlock://" + strings.Join(addresses, ",") }

func startServer(t *testing.T, args ...string) *testserver.Redis {
	t.Helper()
	return testserver.Private(t, testserver.StartRedis, testserver.RedisConfig{Args: args})
}

// startServers returns n independent servers, and their addresses.
func startServers(t *testing.T, n int) (servers []*testserver.Redis, addresses []string) {
	t.Helper()
	for range n {
		r := startServer(t)
		servers, addresses = append(servers, r), append(addresses, r.Addr())
	}
	return servers, addresses
}

// do runs a command that must succeed.
func do(t *testing.T, r *testserver.Redis, command ...any) string {
	t.Helper()
	reply, err := r.Do(command...)
	require.NoError(t, err, command)
	return reply
}

func plainClient(t *testing.T, r *testserver.Redis) *goredis.Client {
	t.Helper()
	return clientOf(t, r.Addr())
}

func clientOf(t *testing.T, address string) *goredis.Client {
	t.Helper()
	client := goredis.NewClient(&goredis.Options{Addr: address, ReadTimeout: patience})
	t.Cleanup(func() { require.NoError(t, client.Close()) })
	return client
}

func newPrefix() string { return rand.Text()[:8] + ":" }

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "waited in vain until %s", what)
	}
}

func await[T any](t *testing.T, what string, ch <-chan T) T {
	t.Helper()
	select {
	case v := <-ch:
		return v
	case <-time.After(patience):
		require.FailNow(t, "waited in vain until "+what)
		panic("unreachable")
	}
}

// A process is a pipeline, as one process of a fleet would have it.
type process struct {
	*tiered.Pipeline
	t *testing.T
}

func newProcess(t *testing.T, address string, opts ...Option) process {
	t.Helper()
	tier, err := openRouted(address, opts...)
	require.NoError(t, err)
	return processOn(t, tier)
}

func processOn(t *testing.T, tier *Tier) process {
	t.Helper()
	policies, err := policy.New(policy.Policy{Match: "*", Lease: longLease, Wait: patience})
	require.NoError(t, err)
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New(), tier}, Policies: policies, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	return process{p, t}
}

// lock takes a lock, and sits out an outage.
func (p process) lock(key string, opts ...tiered.Option) (lease *tiered.Lease) {
	p.t.Helper()
	eventually(p.t, "the server is available", func() bool {
		var err error
		if lease, err = p.Lock(p.t.Context(), key, opts...); err != nil {
			require.ErrorIs(p.t, err, tiered.ErrUnavailable)
		}
		return err == nil
	})
	return lease
}

// cycle takes and frees a lock, and returns its token.
func (p process) cycle(key string) int64 {
	p.t.Helper()
	lease := p.lock(key)
	require.NotErrorIs(p.t, lease.Unlock(), tiered.ErrLost)
	return lease.Token()
}

// A probe drives a Conn by hand.
type probe struct {
	tiered.Conn
	t     *testing.T
	woken chan string // owners, and "*" for all
}

func newProbe(t *testing.T, address string, opts ...Option) *probe {
	t.Helper()
	tier, err := openRouted(address, opts...)
	require.NoError(t, err)
	return probeOn(t, tier)
}

func probeOn(t *testing.T, tier *Tier) *probe {
	t.Helper()
	p := &probe{t: t, woken: make(chan string, 1000)}
	var err error
	p.Conn, err = tier.Connect(p)
	require.NoError(t, err)
	t.Cleanup(func() { _ = p.Close() }) // The test may have closed it.
	return p
}

func (p *probe) WakeAll() { p.Wake("*") }

func (p *probe) Wake(owner string) {
	select {
	case p.woken <- owner:
	default:
	}
}

func (p *probe) awaitHint(owner string) {
	p.t.Helper()
	for await(p.t, "a hint comes for "+owner, p.woken) != owner {
		continue
	}
}

func (p *probe) inspector() tiered.Inspector { return p.Conn.(tiered.Inspector) }

// diagnose returns the severity of each check.
func (p *probe) diagnose() map[string]tiered.Severity {
	p.t.Helper()
	findings, err := p.inspector().Diagnose(p.t.Context())
	require.NoError(p.t, err)
	severities := map[string]tiered.Severity{}
	for _, f := range findings {
		severities[f.Check] = f.Severity
	}
	return severities
}

func newOp(kind tiered.OpKind, key, owner string) tiered.Op {
	return tiered.Op{Kind: kind, Key: key, Owner: owner, Lease: longLease}
}

// once sends an op one time.
func (p *probe) once(op tiered.Op) tiered.Result {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.t.Context(), patience)
	defer cancel()
	results, err := p.Exec(ctx, []tiered.Op{op})
	require.NoError(p.t, err)
	return results[0]
}

// expect repeats an op while it fails, and then requires a status.
func (p *probe) expect(want tiered.Status, op tiered.Op) (r tiered.Result) {
	p.t.Helper()
	eventually(p.t, "the op is answered", func() bool {
		r = p.once(op)
		op.Doubt = true
		return r.Status != tiered.Failed
	})
	require.Equal(p.t, want, r.Status, "%+v was answered %+v", op, r)
	return r
}

// knows reports whether p has other in its copy of a roster.
func (p *probe) knows(other *probe) bool {
	for _, n := range p.Conn.(*conn).allNodes() {
		n.mu.Lock()
		_, ok := n.roster[other.Conn.(*conn).id]
		n.mu.Unlock()
		if ok {
			return true
		}
	}
	return false
}
