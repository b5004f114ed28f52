// Package servers provides the servers that scenarios run on: those given by URL,
// and otherwise its own, which it starts when they are first needed.
//
// Its own databases, etcd and ZooKeeper sync every commit to disk. Its own Redis
// keeps nothing on disk, as is usual for locks. All contenders meet the same servers.
package servers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/internal/testserver"
)

// An Address says how to reach a server.
type Address struct {
	// URL is of no use for Sentinel, Cluster and Redlock.
	URL string
	// Hosts holds the host and port of each server, or of each sentinel.
	Hosts []string
	// Master is the name by which sentinels know their master.
	Master string
}

// A Server is a running server, or group of servers.
type Server struct {
	Address
	Kind scenario.Server
	// Version names the product and its release.
	Version string
	// processes is empty for a server that was given, and for SQLite.
	processes testserver.Group
	dir       string // holds SQLite's file
}

func (s *Server) stop() {
	s.processes.Stop()
	_ = os.RemoveAll(s.dir)
}

// A Set holds at most one server of each kind. It is not safe for concurrent use.
type Set struct {
	given   map[scenario.Server]Address
	running map[scenario.Server]*Server
}

// NewSet returns a set that uses the servers at urls instead of starting its own.
func NewSet(urls []string) (*Set, error) {
	set := &Set{given: make(map[scenario.Server]Address), running: make(map[scenario.Server]*Server)}
	for _, url := range urls {
		kind, address, err := parse(url)
		if err != nil {
			return nil, err
		}
		set.given[kind] = address
	}
	return set, nil
}

// parse repeats no part of a URL in its errors, since it may hold a password.
func parse(url string) (scenario.Server, Address, error) {
	scheme, rest, _ := strings.Cut(url, "://")
	kind := scenario.Server(scheme)
	hosts := rest[strings.LastIndex(rest, "@")+1:]
	if end := strings.IndexAny(hosts, "/?"); end >= 0 {
		hosts = hosts[:end]
	}
	switch kind {
	case scenario.MySQL, scenario.Postgres:
	case scenario.Redis, scenario.Etcd, scenario.ZooKeeper:
		if hosts != strings.TrimSuffix(rest, "/") {
			return "", Address{}, fmt.Errorf("a %s URL may hold only host and port, which all peers understand", kind)
		}
	default:
		return "", Address{}, errors.New("a server's URL must start with redis://, etcd://, zookeeper://, mysql:// or postgres://")
	}
	return kind, Address{URL: url, Hosts: strings.Split(hosts, ",")}, nil
}

// Get returns the server of a kind, starting it if need be.
func (s *Set) Get(ctx context.Context, kind scenario.Server) (*Server, error) {
	if server, ok := s.running[kind]; ok {
		return server, nil
	}
	address, given := s.given[kind]
	server := &Server{Kind: kind, Address: address}
	if !given {
		if err := server.start(); err != nil {
			server.stop()
			return nil, fmt.Errorf("start %s: %w", kind, err)
		}
	}
	var err error
	if server.Version, err = server.version(ctx); err != nil {
		server.stop()
		return nil, fmt.Errorf("ask %s for its version: %w", kind, err)
	}
	s.running[kind] = server
	return server, nil
}

// Keep stops the servers that s has started, except those of the given kinds.
func (s *Set) Keep(kinds ...scenario.Server) {
	for kind, server := range s.running {
		if !slices.Contains(kinds, kind) {
			server.stop()
			delete(s.running, kind)
		}
	}
}

// Delayed returns an address at which each round trip to the server takes rtt
// longer, and a function that closes it.
func (s *Server) Delayed(rtt time.Duration) (Address, func(), error) {
	if rtt == 0 {
		return s.Address, func() {}, nil
	}
	var proxies []*netfault.Proxy
	closeAll := func() {
		for _, proxy := range proxies {
			proxy.Close()
		}
	}
	var delayed Address
	for _, host := range s.Hosts {
		proxy, err := netfault.Listen(host)
		if err != nil {
			closeAll()
			return Address{}, nil, err
		}
		proxy.SetLatency(rtt / 2)
		proxies = append(proxies, proxy)
		delayed.Hosts = append(delayed.Hosts, proxy.Addr())
	}
	delayed.URL = strings.Replace(s.URL, strings.Join(s.Hosts, ","), strings.Join(delayed.Hosts, ","), 1)
	return delayed, closeAll, nil
}
