// Package redis is a distributed tier on Redis 7 or later, or Valkey: one server,
// Sentinel, Cluster, or Redlock over independent servers.
//
// A lock is one string key with a time to live, at the prefix followed by the
// lock's key. So it excludes whoever takes that key by SET NX PX, and is excluded
// by them. Waiters are served in order of arrival, and woken by Pub/Sub.
//
// # How it works
//
// The string lists the lock's holders and waiters, so a lock is evicted, replicated
// and moved between the nodes of a cluster as a whole. A batch of operations is one
// call of a Lua script on each server.
//
// Redis can forget a lock in a restart or a failover. Grants therefore wait for the
// replicas, and a server that may have lost data grants nothing until its earlier
// clients have checked their leases, or those have run out.
package redis

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/tiered"
)

// maxPrefixLen is far above real use, and keeps names within a request's length fields.
const maxPrefixLen = 1024

// A Tier is a [tiered.Backend] on Redis.
type Tier struct {
	name     string
	names    names
	replicas *int // nil for all that are online
	maxPause time.Duration

	redlock bool
	// open returns one client, or one for each server of a Redlock.
	open func() []goredis.UniversalClient
	// owned says that open makes new clients, for the Conn to close.
	owned bool
}

// An Option configures a [Tier].
type Option func(*Tier)

// Name sets what policies, errors and metrics call the tier. The default is "redis".
func Name(name string) Option { return func(t *Tier) { t.name = name } }

// Prefix puts up to 1,024 bytes before every key. The default is "tierlock:".
func Prefix(prefix string) Option { return func(t *Tier) { t.names = names{prefix} } }

// Replicas sets how many replicas must have a grant or a renewal before it counts. The
// default is all that the master has online, which may be none; silent ones are left out
// while the rest make a majority with the master. Zero never waits.
func Replicas(n int) Option { return func(t *Tier) { t.replicas = &n } }

// MaxPause limits how long a server that may have lost data holds back new grants for
// this client's sake, if the client does not report back. The pause is otherwise as long
// as its longest lease. The default is 30 seconds. Zero suits locks that only spare a
// version check its conflicts.
func MaxPause(d time.Duration) Option { return func(t *Tier) { t.maxPause = d } }

// New returns a tier on a client for one server, Sentinel or Cluster, which stays the
// caller's to close. It does no I/O. Other clients, such as a Ring, move keys between
// independent servers, and are refused when the pipeline is built.
func New(client goredis.UniversalClient, opts ...Option) *Tier {
	return newTier(opts, func() []goredis.UniversalClient { return []goredis.UniversalClient{client} })
}

// NewRedlock returns a tier that holds a lock while a majority of three or more
// independent servers do. The clients stay the caller's to close. It does no I/O.
//
// Its grants have no tokens. It refuses semaphores and scheduled jobs, which majorities
// cannot count or order.
func NewRedlock(clients []goredis.UniversalClient, opts ...Option) *Tier {
	clients = slices.Clone(clients)
	t := newTier(opts, func() []goredis.UniversalClient { return clients })
	t.redlock = true
	return t
}

func newTier(opts []Option, open func() []goredis.UniversalClient) *Tier {
	t := &Tier{name: "redis", names: names{"tierlock:"}, maxPause: 30 * time.Second, open: open}
	for _, opt := range opts {
		opt(t)
	}
	return t
}

// Name implements [tiered.Tier].
func (t *Tier) Name() string { return t.name }

// Connect implements [tiered.Backend]. The Conn is also a [tiered.Inspector].
func (t *Tier) Connect(hints tiered.Hints) (tiered.Conn, error) {
	if err := t.check(); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	clients := t.open()
	if err := t.checkClients(clients); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	if t.redlock {
		return newQuorum(t, clients, hints), nil
	}
	return newConn(t, clients[0], hints), nil
}

func (t *Tier) check() error {
	switch {
	case t.name == "":
		return errors.New("the tier's name is empty")
	case len(t.names.prefix) > maxPrefixLen:
		return fmt.Errorf("the prefix has %d bytes, and may have %d", len(t.names.prefix), maxPrefixLen)
	case t.replicas != nil && *t.replicas < 0:
		return fmt.Errorf("the option Replicas is negative: %d", *t.replicas)
	case t.maxPause < 0:
		return fmt.Errorf("the option MaxPause is negative: %v", t.maxPause)
	}
	return nil
}

func (t *Tier) checkClients(clients []goredis.UniversalClient) error {
	var addresses []string
	for i, client := range clients {
		if err := checkClient(client); err != nil {
			return err
		}
		// All of Sentinel's clients have the same stand-in for an address.
		address := strconv.Itoa(i)
		if plain, ok := client.(*goredis.Client); ok && plain.Options().Addr != "FailoverClient" {
			address = plain.Options().Addr
		}
		addresses = append(addresses, address)
	}
	if t.redlock {
		return checkQuorum(addresses)
	}
	return nil
}

func checkClient(client goredis.UniversalClient) error {
	switch client {
	case nil, (*goredis.Client)(nil), (*goredis.ClusterClient)(nil):
		return errors.New("the client is nil")
	}
	switch client.(type) {
	case *goredis.Client, *goredis.ClusterClient:
		return nil
	case *goredis.Ring:
		return errors.New("a Ring moves keys to another server when one is down, which grants a lock twice; use Cluster or NewRedlock")
	}
	return fmt.Errorf("a %T may move keys between servers; pass a *redis.Client or a *redis.ClusterClient", client)
}
