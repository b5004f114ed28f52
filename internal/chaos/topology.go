package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/testserver"
)

// A Topology is a set of lock services, and a database for the accounts.
type Topology struct {
	Name     string
	database func(testserver.SQLConfig) (*testserver.SQL, error)
	services []starter
}

func (t Topology) String() string { return t.Name }

// A starter starts a lock service, which may live in the accounts' database.
type starter func(*testserver.SQL) (service, error)

// Topologies returns all there are.
func Topologies() []Topology {
	mysql, postgres := testserver.StartMySQL, testserver.StartPostgres
	return []Topology{
		{"redis", postgres, []starter{startRedis}},
		{"sentinel", mysql, []starter{startSentinel}},
		{"cluster", postgres, []starter{startCluster}},
		{"redlock", mysql, []starter{startRedlock}},
		{"etcd", postgres, []starter{startEtcd}},
		{"zookeeper", mysql, []starter{startZooKeeper}},
		{"mysql", mysql, []starter{startLockTable}},
		{"postgres", postgres, []starter{startLockTable}},
		{"redis+etcd", mysql, []starter{startRedis, startEtcd}},
	}
}

// A service is a running lock backend.
type service struct {
	backend fleet.Backend
	faults  []fault
	// recovery is how long the servers themselves may take to get over a fault.
	recovery time.Duration
	noTokens bool
	// ready returns nil once the servers could survive the next fault. It is optional.
	ready func() error
	stop  func()
}

// A site is a topology that runs.
type site struct {
	database *testserver.SQL
	services []service
}

func (t Topology) start() (*site, error) {
	database, err := t.database(testserver.SQLConfig{})
	if err != nil {
		return nil, err
	}
	s := &site{database: database}
	for _, start := range t.services {
		service, err := start(database)
		if err != nil {
			s.stop()
			return nil, err
		}
		s.services = append(s.services, service)
	}
	return s, nil
}

func (s *site) stop() {
	for _, service := range s.services {
		service.stop()
	}
	s.database.Stop()
}

func (s *site) backends() []fleet.Backend {
	var backends []fleet.Backend
	for _, service := range s.services {
		backends = append(backends, service.backend)
	}
	return backends
}

func (s *site) faults() []fault {
	faults := []fault{
		killed("database", these(s.database.Server)),
		paused("database", these(s.database.Server)),
	}
	for _, service := range s.services {
		faults = append(faults, service.faults...)
	}
	return faults
}

func (s *site) recovery() time.Duration {
	var longest time.Duration
	for _, service := range s.services {
		longest = max(longest, service.recovery)
	}
	return longest
}

func (s *site) noTokens() bool {
	return !slices.ContainsFunc(s.services, func(s service) bool { return !s.noTokens })
}

// canForget reports whether one backend's amnesia can bring about two holders. Where
// there are several, the others still exclude them.
func (s *site) canForget() bool { return len(s.services) == 1 }

// settle waits until the servers are ready for the next fault.
func (s *site) settle(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for _, service := range s.services {
		for service.ready != nil {
			err := service.ready()
			if err == nil {
				break
			}
			select {
			case <-time.After(100 * time.Millisecond):
			case <-ctx.Done():
				return fmt.Errorf("%s has not settled: %w", service.backend.Name, errors.Join(err, ctx.Err()))
			}
		}
	}
	return nil
}
