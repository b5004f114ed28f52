package servers

import (
	"os"
	"path/filepath"
	"time"

	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/internal/testserver"
)

// start starts a server of s's kind. If it fails, s must still be stopped.
func (s *Server) start() (err error) {
	switch s.Kind {
	case scenario.Redis:
		return s.addRedis(1)
	case scenario.Redlock:
		return s.addRedis(3)
	case scenario.Etcd:
		return s.addEnsemble(testserver.StartEtcd(testserver.EtcdConfig{Durable: true}))
	case scenario.ZooKeeper:
		return s.addEnsemble(testserver.StartZooKeeper(testserver.ZooKeeperConfig{Durable: true}))
	case scenario.MySQL:
		return s.addSQL(testserver.StartMySQL(testserver.SQLConfig{Durable: true}))
	case scenario.Postgres:
		return s.addSQL(testserver.StartPostgres(testserver.SQLConfig{Durable: true}))
	case scenario.Sentinel:
		// A saturated master must not be taken for dead.
		sentinel, err := testserver.StartSentinel(testserver.SentinelConfig{DownAfter: 30 * time.Second})
		if err == nil {
			s.processes, s.Hosts, s.Master = sentinel.Group, sentinel.SentinelAddrs(), sentinel.MasterName
		}
		return err
	case scenario.Cluster:
		cluster, err := testserver.StartCluster(testserver.ClusterConfig{})
		if err == nil {
			s.processes, s.Hosts = cluster.Group, cluster.Addrs()
		}
		return err
	default:
		s.dir, err = os.MkdirTemp("", "tierlock-bench-")
		s.URL = "sqlite://" + filepath.Join(s.dir, "bench.db")
		return err
	}
}

func (s *Server) addRedis(count int) error {
	for range count {
		redis, err := testserver.StartRedis(testserver.RedisConfig{})
		if err != nil {
			return err
		}
		s.add(redis.URL(), redis.Server)
	}
	return nil
}

func (s *Server) addEnsemble(ensemble *testserver.Ensemble, err error) error {
	if err == nil {
		s.add(ensemble.URL(), ensemble.Group...)
	}
	return err
}

func (s *Server) addSQL(database *testserver.SQL, err error) error {
	if err == nil {
		s.add(database.URL(), database.Server)
	}
	return err
}

func (s *Server) add(url string, processes ...*testserver.Server) {
	s.processes = append(s.processes, processes...)
	s.URL, s.Hosts = url, s.processes.Addrs()
}
