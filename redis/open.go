package redis

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/tierlock/tierlock/internal/clusterurl"
	"github.com/tierlock/tierlock/tiered"
)

// A topology is what follows redis or rediss in a URL's scheme.
type topology string

const (
	oneServer topology = ""
	sentinel  topology = "+sentinel"
	clustered topology = "+cluster"
	redlock   topology = "+redlock"
)

// Open returns a tier for a URL. It reads the certificate files, and does not touch the
// network. Each pipeline makes its own clients, and closes them.
//
//	redis://[[user]:password@]host[:port][/db]
//	redis+sentinel://[[user]:password@]host[:port],host[:port]…/master[/db]
//	redis+cluster://[[user]:password@]host[:port],host[:port]…
//	redis+redlock://[[user]:password@]host[:port],host[:port],host[:port]…[/db]
//
// With rediss in place of redis the connections use TLS, and the parameters ca, cert and
// key may name PEM files. The parameters prefix, replicas and max_pause stand for the
// options of those names. sentinel_username and sentinel_password log in to the sentinels.
func Open(url string, opts ...Option) (*Tier, error) {
	a, err := parseAddress(url)
	if err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	t := newTier(append(a.options, opts...), a.clients)
	t.owned, t.redlock = true, a.topology == redlock
	if err := t.check(); err != nil {
		return nil, fmt.Errorf("redis: %w", err)
	}
	return t, nil
}

// Driver lets a configuration file name this backend by the URLs of [Open].
func Driver() tiered.Driver {
	d := clusterurl.Driver("redis", func(name, url string) (*Tier, error) { return Open(url, Name(name)) })
	d.Schemes = nil
	for _, t := range []topology{oneServer, sentinel, clustered, redlock} {
		d.Schemes = append(d.Schemes, "redis"+string(t), "rediss"+string(t))
	}
	return d
}

// An address is what a URL says.
type address struct {
	topology topology
	client   goredis.UniversalOptions
	options  []Option
}

// parseAddress never quotes the URL, or any part that a mistyped password could end up in.
func parseAddress(raw string) (*address, error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(raw), "://")
	scheme, secure := strings.CutPrefix(strings.ToLower(scheme), "rediss")
	if !secure {
		var plain bool
		scheme, plain = strings.CutPrefix(scheme, "redis")
		found = found && plain
	}
	a := &address{topology: topology(scheme)}
	port, known := map[topology]int{oneServer: 6379, sentinel: 26379, clustered: 6379, redlock: 6379}[a.topology]
	if !found || !known {
		return nil, errors.New("the URL must start with redis://, redis+sentinel://, redis+cluster:// or redis+redlock://, or with rediss for TLS")
	}
	u, hosts, err := clusterurl.Split(rest)
	if err != nil {
		return nil, err
	}
	if a.client.Addrs, err = clusterurl.Hosts(hosts, port); err != nil {
		return nil, err
	}
	a.client.Username = u.User.Username()
	a.client.Password, _ = u.User.Password()
	return a, cmp.Or(a.check(), a.readPath(u.Path), a.readQuery(u.RawQuery, secure))
}

func (a *address) check() error {
	switch {
	case a.client.Username != "" && a.client.Password == "":
		return errors.New("the URL has a user and no password; write a password alone as redis://:password@host")
	case a.topology == oneServer && len(a.client.Addrs) > 1:
		return errors.New("several servers need redis+sentinel://, redis+cluster:// or redis+redlock://")
	case a.topology == redlock:
		return checkQuorum(a.client.Addrs)
	}
	return nil
}

func (a *address) readPath(path string) error {
	db := strings.Trim(path, "/")
	if a.topology == sentinel {
		if a.client.MasterName, db, _ = strings.Cut(db, "/"); a.client.MasterName == "" {
			return errors.New("the URL must name the master, as in redis+sentinel://host/mymaster")
		}
	}
	n, err := strconv.ParseUint(cmp.Or(db, "0"), 10, 31)
	switch {
	case err != nil:
		return errors.New("the URL's path must end in the number of a database, or in nothing")
	case n != 0 && a.topology == clustered:
		return errors.New("a cluster has database 0 only")
	}
	a.client.DB = int(n)
	return nil
}

func (a *address) readQuery(raw string, secure bool) error {
	query, err := url.ParseQuery(raw)
	if err != nil {
		return errors.New("the URL's parameters are malformed")
	}
	for name := range query {
		switch value := query.Get(name); name {
		case "prefix":
			a.options = append(a.options, Prefix(value))
		case "replicas":
			n, err := strconv.Atoi(value)
			if err != nil {
				return errors.New("the parameter replicas must be a number")
			}
			a.options = append(a.options, Replicas(n))
		case "max_pause":
			d, err := time.ParseDuration(value)
			if err != nil {
				return errors.New("the parameter max_pause must be a duration, such as 10s")
			}
			a.options = append(a.options, MaxPause(d))
		case "sentinel_username", "sentinel_password":
			if a.topology != sentinel {
				return fmt.Errorf("the parameter %s needs redis+sentinel://", name)
			}
			a.client.SentinelUsername, a.client.SentinelPassword = query.Get("sentinel_username"), query.Get("sentinel_password")
		case "ca", "cert", "key":
			if !secure {
				return fmt.Errorf("the parameter %s needs a scheme that starts with rediss", name)
			}
		default:
			return errors.New("the URL has an unknown parameter; the known ones are prefix, replicas, max_pause, ca, cert, key, " +
				"sentinel_username and sentinel_password, and for others pass a client to redis.New")
		}
	}
	var config *tls.Config
	if secure {
		config, err = clusterurl.TLS(query)
	}
	a.client.TLSConfig = config
	return err
}

func (a *address) clients() []goredis.UniversalClient {
	o := a.client
	// The pipeline does the retrying, and should have the cause of a failure to report.
	o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled = -1, 1, true
	o.DialTimeout, o.ReadTimeout = reportTimeout, reportTimeout
	// A pipeline has few requests under way, and no use for RESP3's pushes.
	o.PoolSize, o.Protocol, o.DisableIdentity = 16, 2, true
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	o.IsClusterMode = a.topology == clustered
	if a.topology != redlock {
		return []goredis.UniversalClient{goredis.NewUniversalClient(&o)}
	}
	var clients []goredis.UniversalClient
	for _, server := range a.client.Addrs {
		o.Addrs = []string{server}
		clients = append(clients, goredis.NewUniversalClient(&o))
	}
	return clients
}
