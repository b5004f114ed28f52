package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/testserver"
)

// None of these servers keeps anything on disk, so each comes back empty.

const (
	// downAfter is the silence that starts a failover.
	downAfter = time.Second
	// failoverTime covers that, the vote, and the promotion.
	failoverTime = downAfter + 3*time.Second
)

func startRedis(*testserver.SQL) (service, error) {
	r, err := testserver.StartRedis(testserver.RedisConfig{})
	if err != nil {
		return service{}, err
	}
	flushed := fault{name: "Redis flushed", victim: holding, inject: func(scene) (func() error, error) {
		_, err := r.Do("FLUSHALL")
		return func() error { return nil }, err
	}}
	return service{
		backend: fleet.Backend{Name: "redis", Servers: []string{r.Addr()}, URL: r.URL()},
		stop:    r.Stop,
		faults: []fault{
			killed("Redis", these(r.Server)).forgetting(),
			paused("Redis", these(r.Server)),
			restarted("Redis", these(r.Server), testserver.Group.Restart),
			flushed.forgetting(),
		},
	}, nil
}

// restarted brings servers back empty, at once: the old holders' leases still run.
func restarted(who string, t target, restart func(testserver.Group) error) fault {
	f := serverFault(who+" restarted empty", t, testserver.Group.Kill, restart)
	f.lasts = span{}
	return f.forgetting()
}

func startRedlock(*testserver.SQL) (service, error) {
	var g testserver.Group
	for range 5 {
		r, err := testserver.StartRedis(testserver.RedisConfig{})
		if err != nil {
			g.Stop()
			return service{}, err
		}
		g = append(g, r.Server)
	}
	return service{
		backend:  fleet.Backend{Name: "redlock", Servers: g.Addrs(), URL: "redis+redlock://" + strings.Join(g.Addrs(), ",")},
		noTokens: true,
		stop:     g.Stop,
		faults: []fault{
			killed("minority", anyOf(2, g)).survived().forgetting(),
			paused("minority", anyOf(2, g)).survived(),
			paused("majority", anyOf(3, g)),
			restarted("minority", anyOf(2, g), testserver.Group.Restart),
			restarted("majority", anyOf(3, g), testserver.Group.Restart),
		},
	}, nil
}

// replicatedFaults are those of masters that have so many replicas each.
func replicatedFaults(nodes []*testserver.Redis, replicas int, restartMaster func(testserver.Group) error) []fault {
	master, replica := inRole("master", nodes), inRole("slave", nodes)
	silentReplica := paused("replica", replica)
	// A master that does not hear from its only replica may be the one that is cut off.
	silentReplica.survivable = replicas > 1
	return []fault{
		killed("master", master).survived().forgetting(),
		paused("master", master).survived().forgetting(),
		restarted("master", master, restartMaster),
		killed("replica", replica).survived(),
		silentReplica,
	}
}

func inRole(role string, nodes []*testserver.Redis) target {
	return func(r *rand.Rand) (testserver.Group, error) {
		var g testserver.Group
		for _, node := range nodes {
			if expect(node, 1, "role:"+role, "INFO", "replication") == nil {
				g = append(g, node.Server)
			}
		}
		if len(g) == 0 {
			return nil, fmt.Errorf("no server is a %s", role)
		}
		return anyOf(1, g)(r)
	}
}

// expect returns nil if the reply to a command holds want exactly n times.
func expect(node *testserver.Redis, n int, want string, command ...any) error {
	reply, err := node.Do(command...)
	if err == nil && strings.Count(reply, want) != n {
		return fmt.Errorf("%s: %v: want %d of %q in %q", node.Addr(), command, n, want, reply)
	}
	return err
}

func startSentinel(*testserver.SQL) (service, error) {
	s, err := testserver.StartSentinel(testserver.SentinelConfig{Replicas: 2, DownAfter: downAfter})
	if err != nil {
		return service{}, err
	}
	nodes := append([]*testserver.Redis{s.Master}, s.Replicas...)
	// A server's command line has the role that it began with, not the one that it has now.
	restartMaster := func(g testserver.Group) error {
		if err := g.Restart(); err != nil {
			return err
		}
		_, err := nodes[slices.Index(s.Group, g[0])].Do("REPLICAOF", "NO", "ONE")
		return err
	}
	return service{
		backend:  fleet.Backend{Name: "redis", Servers: s.Addrs(), Sentinels: s.SentinelAddrs(), Master: s.MasterName},
		recovery: failoverTime,
		ready:    func() error { return sentinelReady(s, nodes) },
		stop:     s.Stop,
		faults:   append(replicatedFaults(nodes, len(s.Replicas), restartMaster), killed("sentinel", anyOf(1, s.Group[len(nodes):])).survived()),
	}, nil
}

// sentinelReady also sends stray servers to the master, which the sentinels would do
// only after some ten seconds.
func sentinelReady(s *testserver.Sentinel, nodes []*testserver.Redis) error {
	reply, err := s.Sentinels[0].Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", s.MasterName)
	if err != nil {
		return err
	}
	host, port, _ := strings.Cut(strings.Trim(reply, "[]"), " ")
	for _, sentinel := range s.Sentinels {
		err = errors.Join(err,
			expect(sentinel, 1, " port "+port+" ", "SENTINEL", "MASTER", s.MasterName),
			expect(sentinel, 1, " flags master ", "SENTINEL", "MASTER", s.MasterName),
			expect(sentinel, len(s.Replicas), " flags slave ", "SENTINEL", "REPLICAS", s.MasterName))
	}
	if err != nil {
		return err
	}
	for _, node := range nodes {
		if node.Addr() == host+":"+port {
			err = errors.Join(err, expect(node, len(s.Replicas), "state=online", "INFO", "replication"))
		} else {
			_, refused := node.Do("REPLICAOF", host, port)
			err = errors.Join(err, refused, expect(node, 1, "master_link_status:up", "INFO", "replication"))
		}
	}
	return err
}

func startCluster(*testserver.SQL) (service, error) {
	c, err := testserver.StartCluster(testserver.ClusterConfig{Replicas: 1, NodeTimeout: downAfter})
	if err != nil {
		return service{}, err
	}
	nodes := slices.Concat(c.Masters, c.Replicas)
	return service{
		backend:  fleet.Backend{Name: "redis", Servers: c.Addrs(), Cluster: true},
		recovery: failoverTime,
		ready:    func() error { return clusterReady(nodes, len(c.Replicas)) },
		stop:     c.Stop,
		faults:   replicatedFaults(nodes, 1, testserver.Group.Restart),
	}, nil
}

func clusterReady(nodes []*testserver.Redis, replicas int) (err error) {
	for _, node := range nodes {
		err = errors.Join(err,
			expect(node, 1, "cluster_state:ok", "CLUSTER", "INFO"),
			expect(node, replicas, "slave ", "CLUSTER", "NODES"),
			expect(node, 0, "fail", "CLUSTER", "NODES"),
			expect(node, 0, "master_link_status:down", "INFO", "replication"))
	}
	return err
}
