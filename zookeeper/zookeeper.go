// Package zookeeper is the tier that locks on ZooKeeper, version 3.5 or later.
//
// A lock is a queue of ephemeral sequential nodes under one container. That is also what
// Curator's InterProcessMutex and zk.Lock make, so they and this tier exclude each other.
// All locks of one lease length share a session, and operations that are pending
// together share a transaction.
//
// [Value] keeps a small versioned value in a znode.
package zookeeper

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/internal/clusterurl"
	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/tiered"
)

const (
	scheme      = "zookeeper"
	defaultPort = 2181

	// maxBatch and maxPrefix keep a transaction below ZooKeeper's limit of 1 MiB.
	maxBatch  = 128
	maxPrefix = 256
	// sessionBudget does the same for the transaction that ends a session, which lists
	// all of its nodes. One that is too large breaks the ensemble.
	sessionBudget = 512 << 10
	// nodeOverhead is what that list spends on a node beside prefix, lock and owner.
	nodeOverhead = 48
)

// A Tier is a [tiered.Backend] on a ZooKeeper ensemble.
type Tier struct {
	name           string
	prefix         string
	servers        []string
	user, password string
	acl            []zk.ACL
	tls            *tls.Config
}

// An Option configures a [Tier].
type Option func(*Tier)

// Name sets what policies call the tier. The default is "zookeeper".
func Name(name string) Option { return func(t *Tier) { t.name = name } }

// Prefix sets the path under which the tier keeps its nodes, in up to 256 bytes. The
// default is "/tierlock". Clients exclude each other only if their prefixes are the same.
func Prefix(path string) Option { return func(t *Tier) { t.prefix = strings.TrimSuffix(path, "/") } }

// Digest has the tier log in with the digest scheme. Unless [ACL] says otherwise, the
// nodes that it makes are then open to that user alone.
func Digest(user, password string) Option {
	return func(t *Tier) { t.user, t.password = user, password }
}

// ACL sets the rights on the nodes that the tier makes. All who share the locks need
// read, write, create and delete. Without [Digest], the default is all rights for anyone.
func ACL(acl ...zk.ACL) Option { return func(t *Tier) { t.acl = slices.Clone(acl) } }

// TLS has the tier connect with TLS, to the servers' secureClientPort.
func TLS(config *tls.Config) Option { return func(t *Tier) { t.tls = config } }

// New returns a tier on the given servers, each a host or host:port. It does no I/O. The
// tier makes its own connections, because it has to know the state of their sessions.
func New(servers []string, opts ...Option) *Tier {
	t := &Tier{name: "zookeeper", prefix: "/tierlock", servers: slices.Clone(servers)}
	for _, opt := range opts {
		opt(t)
	}
	switch {
	case len(t.acl) > 0:
	case t.user != "":
		t.acl = zk.DigestACL(zk.PermAll, t.user, t.password)
	default:
		t.acl = zk.WorldACL(zk.PermAll)
	}
	return t
}

// Open returns a tier for a URL of the form
//
//	zookeeper://[user:password@]host[:port][,host[:port]…][/prefix]
//	zookeeper+tls://…[?ca=FILE&cert=FILE&key=FILE]
//
// It reads the certificate files, and does not touch the network.
func Open(url string, opts ...Option) (*Tier, error) {
	cluster, err := clusterurl.Parse(url, scheme, defaultPort)
	if err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	fromURL := []Option{Digest(cluster.User, cluster.Password), TLS(cluster.TLS)}
	if cluster.Path != "" {
		fromURL = append(fromURL, Prefix(cluster.Path))
	}
	return New(cluster.Hosts, append(fromURL, opts...)...), nil
}

// Driver lets a configuration file name ZooKeeper backends by their URL.
func Driver() tiered.Driver {
	return clusterurl.Driver(scheme, func(name, url string) (*Tier, error) { return Open(url, Name(name)) })
}

// Name implements [tiered.Tier].
func (t *Tier) Name() string { return t.name }

// Connect implements [tiered.Backend]. The Conn is also a [tiered.Inspector].
func (t *Tier) Connect(hints tiered.Hints) (tiered.Conn, error) {
	c, err := t.connect(hints)
	if err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	return c, nil
}

func (t *Tier) connect(hints tiered.Hints) (*conn, error) {
	if t == nil {
		return nil, errors.New("the tier is nil")
	}
	hosts, err := clusterurl.Hosts(t.servers, defaultPort)
	switch {
	case err != nil:
		return nil, err
	case len(t.prefix) > maxPrefix || !validPath(t.prefix):
		return nil, fmt.Errorf("the prefix %.40q must be a path such as /tierlock, of up to %d bytes", t.prefix, maxPrefix)
	case strings.Contains(t.user, ":") || (t.user == "") != (t.password == ""):
		return nil, errors.New("a digest needs a user without a colon, and a password")
	}
	c := &conn{tier: t, layout: layout(t.prefix), hosts: hosts}
	c.Conn = session.NewConn(session.Config[*link]{
		Open:     c.open,
		Traits:   tiered.Traits{MaxBatch: maxBatch},
		Budget:   sessionBudget,
		Overhead: len(t.prefix) + nodeOverhead,
	}, hints)
	return c, nil
}

type conn struct {
	*session.Conn[*link]
	layout
	tier  *Tier
	hosts []string
}
