// Package etcd is the tier that locks on etcd, version 3.4 or later.
//
// A lock is a queue of keys under one directory, in order of creation. That is also
// what etcdctl lock and concurrency.Mutex make, so they and this tier exclude each
// other. All locks of one lease length share an etcd lease, and operations that are
// pending together share a transaction.
//
// [Value] keeps a small versioned value in an etcd key.
package etcd

import (
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/internal/clusterurl"
	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// txnOverhead is what a batch costs beside one operation for each op: the guard, the
	// offset, and the two operations in a branch of a nested transaction.
	txnOverhead = 4
	// maxBatch and maxPrefix keep a transaction below etcd's default limit of 1.5 MiB.
	maxBatch  = 128
	maxPrefix = 256
)

// A Tier is a [tiered.Backend] on an etcd cluster.
type Tier struct {
	name      string
	prefix    string
	maxTxnOps int
	// One of client and cluster is set.
	client  *clientv3.Client
	cluster *clusterurl.Cluster
}

// An Option configures a [Tier].
type Option func(*Tier)

// Name sets what policies call the tier. The default is "etcd".
func Name(name string) Option { return func(t *Tier) { t.name = name } }

// Prefix sets what all of the tier's keys start with, in 1 to 256 bytes. The default is
// "/tierlock/". Clients exclude each other only if their prefixes are the same.
func Prefix(prefix string) Option { return func(t *Tier) { t.prefix = prefix } }

// MaxTxnOps tells the tier the servers' --max-txn-ops, if that is below the default of
// 128. It must be at least 5.
func MaxTxnOps(n int) Option { return func(t *Tier) { t.maxTxnOps = n } }

// New returns a tier that uses client, which stays the caller's to close. It does no I/O.
func New(client *clientv3.Client, opts ...Option) *Tier {
	t := &Tier{name: "etcd", prefix: "/tierlock/", maxTxnOps: 128, client: client}
	for _, opt := range opts {
		opt(t)
	}
	return t
}

// Name implements [tiered.Tier].
func (t *Tier) Name() string { return t.name }

// Connect implements [tiered.Backend]. The Conn is also a [tiered.Inspector].
func (t *Tier) Connect(hints tiered.Hints) (tiered.Conn, error) {
	client, done, err := t.dial()
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	c := &conn{layout: layout(t.prefix), client: client, done: done}
	c.Conn = session.NewConn(session.Config[*link]{
		Open:   c.open,
		Prompt: true,
		Traits: tiered.Traits{MaxBatch: min(t.maxTxnOps-txnOverhead, maxBatch)},
	}, hints)
	return c, nil
}

func (t *Tier) check() error {
	switch {
	case t == nil:
		return errors.New("the tier is nil")
	case t.client == nil && t.cluster == nil:
		return errors.New("the client is nil")
	case t.prefix == "" || len(t.prefix) > maxPrefix:
		return fmt.Errorf("the prefix has %d bytes, and must have 1 to %d", len(t.prefix), maxPrefix)
	case t.maxTxnOps <= txnOverhead:
		return fmt.Errorf("MaxTxnOps is %d, and must be at least %d", t.maxTxnOps, txnOverhead+1)
	}
	return nil
}

type conn struct {
	*session.Conn[*link]
	layout
	client *clientv3.Client
	done   func() error
}

func (c *conn) Close() error { return errors.Join(c.Conn.Close(), c.done()) }
