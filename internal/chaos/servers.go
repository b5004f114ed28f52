package chaos

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/sqllock"
)

// A target picks the servers for a fault, by the roles that they have now.
type target func(*rand.Rand) (testserver.Group, error)

func these(servers ...*testserver.Server) target {
	return func(*rand.Rand) (testserver.Group, error) { return servers, nil }
}

// anyOf picks n servers of g.
func anyOf(n int, g testserver.Group) target {
	return func(r *rand.Rand) (testserver.Group, error) {
		g := slices.Clone(g)
		r.Shuffle(len(g), func(i, j int) { g[i], g[j] = g[j], g[i] })
		return g[:n], nil
	}
}

func serverFault(name string, t target, strike func(testserver.Group), repair func(testserver.Group) error) fault {
	return fault{name: name, lasts: aWhile, inject: func(s scene) (func() error, error) {
		g, err := t(s.rand)
		if err != nil {
			return nil, err
		}
		strike(g)
		return func() error { return repair(g) }, nil
	}}
}

func killed(who string, t target) fault {
	return serverFault(who+" killed", t, testserver.Group.Kill, testserver.Group.Restart)
}

func paused(who string, t target) fault {
	return serverFault(who+" paused", t, testserver.Group.Pause, func(g testserver.Group) error { g.Resume(); return nil })
}

func (f fault) survived() fault {
	f.survivable = true
	return f
}

func (f fault) forgetting() fault {
	f.forgets = true
	return f
}

// ensembleService is three members that elect a leader. No fault excuses them.
func ensembleService(name string, e *testserver.Ensemble, recovery time.Duration) service {
	return service{
		backend:  fleet.Backend{Name: name, Servers: e.Addrs(), URL: e.URL()},
		recovery: recovery,
		stop:     e.Stop,
		faults: []fault{
			killed("leader", leaderOf(e)).survived(),
			paused("leader", leaderOf(e)).survived(),
			killed("follower", followerOf(e)).survived(),
			paused("follower", followerOf(e)).survived(),
			paused("majority", anyOf(2, e.Group)),
			killed("all members", these(e.Group...)),
		},
	}
}

func leaderOf(e *testserver.Ensemble) target {
	return func(*rand.Rand) (testserver.Group, error) {
		leader, err := e.Leader()
		return testserver.Group{leader}, err
	}
}

func followerOf(e *testserver.Ensemble) target {
	return func(r *rand.Rand) (testserver.Group, error) {
		leader, err := e.Leader()
		if err != nil {
			return nil, err
		}
		return anyOf(1, slices.DeleteFunc(slices.Clone(e.Group), func(s *testserver.Server) bool { return s == leader }))(r)
	}
}

func startEtcd(*testserver.SQL) (service, error) {
	e, err := testserver.StartEtcd(testserver.EtcdConfig{Nodes: 3})
	if err != nil {
		return service{}, err
	}
	// An election takes up to two timeouts of 1 s, and adds one more to every lease.
	return ensembleService("etcd", e, 3*time.Second), nil
}

func startZooKeeper(*testserver.SQL) (service, error) {
	e, err := testserver.StartZooKeeper(testserver.ZooKeeperConfig{Nodes: 3, Settings: []string{"syncLimit=20", "initLimit=30"}})
	if err != nil {
		return service{}, err
	}
	// Followers give a silent leader up after 2 s, and then elect another. Now and then
	// they fail to join that one, and vote again after 3 s.
	s := ensembleService("zookeeper", e, 7*time.Second)
	wiped := serverFault("follower restarted empty", followerOf(e), testserver.Group.Kill, testserver.Group.Wipe)
	s.faults = append(s.faults, wiped.survived())
	return s, nil
}

// startLockTable keeps the locks beside the accounts, so the database's faults are theirs.
func startLockTable(server *testserver.SQL) (service, error) {
	db, err := dburl.Open(server.URL())
	if err != nil {
		return service{}, err
	}
	return service{
		backend: fleet.Backend{Name: "sql", Servers: []string{server.Addr()}, URL: server.URL()},
		stop:    func() {},
	}, errors.Join(sqllock.Migrate(db), dburl.Close(db))
}
