package testserver

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"
)

// SentinelConfig describes a master and its replicas, watched by three sentinels.
type SentinelConfig struct {
	Node      RedisConfig   // of master and replicas; the sentinels share its TLS, and have no password
	Replicas  int           // default 1
	DownAfter time.Duration // the silence that starts a failover; default 2 s
}

// Sentinel is a Redis master with replicas and sentinels. The fields tell the
// roles at the start.
type Sentinel struct {
	Group      // all servers, sentinels included
	MasterName string
	Master     *Redis
	Replicas   []*Redis
	Sentinels  []*Redis
}

// StartSentinel starts the servers, and waits until they could fail over.
func StartSentinel(c SentinelConfig) (*Sentinel, error) {
	s := &Sentinel{MasterName: "tierlock"}
	if err := s.start(c); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// SentinelAddrs returns the host and port of every sentinel.
func (s *Sentinel) SentinelAddrs() []string { return s.Group[1+len(s.Replicas):].Addrs() }

func (s *Sentinel) start(c SentinelConfig) (err error) {
	const sentinels, quorum = 3, 2

	if s.Master, err = StartRedis(c.Node); err != nil {
		return err
	}
	s.Group = append(s.Group, s.Master.Server)
	c.Node.ReplicaOf = s.Master.Addr()
	for range cmp.Or(c.Replicas, 1) {
		r, err := StartRedis(c.Node)
		if err != nil {
			return err
		}
		s.Replicas, s.Group = append(s.Replicas, r), append(s.Group, r.Server)
	}

	downAfter := cmp.Or(c.DownAfter, 2*time.Second)
	conf := fmt.Sprintf("sentinel monitor %s %s %s %d\n", s.MasterName, loopback, s.Master.ports[0], quorum) +
		fmt.Sprintf("sentinel down-after-milliseconds %s %d\n", s.MasterName, downAfter.Milliseconds()) +
		fmt.Sprintf("sentinel failover-timeout %s 5000\n", s.MasterName)
	if c.Node.Password != "" {
		conf += fmt.Sprintf("sentinel auth-pass %s %q\n", s.MasterName, c.Node.Password)
	}
	for range sentinels {
		r, err := startRedis(RedisConfig{TLS: c.Node.TLS}, 1, func(server *Server) []string {
			server.prepare = func() error { return server.writeFile("sentinel.conf", conf) }
			return []string{"sentinel.conf", "--sentinel"}
		})
		if err != nil {
			return err
		}
		s.Sentinels, s.Group = append(s.Sentinels, r), append(s.Group, r.Server)
	}

	for _, r := range s.Sentinels {
		if err := r.await(len(s.Replicas), "master-link-status ok", "SENTINEL", "REPLICAS", s.MasterName); err != nil {
			return err
		}
		if err := r.await(sentinels-1, "flags sentinel ", "SENTINEL", "SENTINELS", s.MasterName); err != nil {
			return err
		}
	}
	return nil
}

// ClusterConfig describes a Redis Cluster.
type ClusterConfig struct {
	Node        RedisConfig
	Masters     int           // default 3
	Replicas    int           // of each master
	NodeTimeout time.Duration // the silence that starts a failover; default 3 s
}

// Cluster is a Redis Cluster. The fields tell the roles at the start: the
// masters own equal ranges of slots, in order, and Replicas[i] follows
// Masters[i%len(Masters)].
type Cluster struct {
	Group    // all nodes
	Masters  []*Redis
	Replicas []*Redis
}

// StartCluster starts the nodes, and waits until they agree on all roles and slots.
func StartCluster(c ClusterConfig) (*Cluster, error) {
	cluster := new(Cluster)
	if err := cluster.start(c); err != nil {
		cluster.Stop()
		return nil, err
	}
	return cluster, nil
}

// Restart restarts all nodes, and waits until the cluster serves again.
func (cl *Cluster) Restart() error {
	if err := cl.Group.Restart(); err != nil {
		return err
	}
	return cl.settle()
}

// Wipe restarts all nodes empty, and forms the cluster anew. A node that is
// wiped alone forgets that it belongs to one.
func (cl *Cluster) Wipe() error {
	if err := cl.Group.Wipe(); err != nil {
		return err
	}
	return cl.form()
}

func (cl *Cluster) start(c ClusterConfig) error {
	masters := cmp.Or(c.Masters, 3)
	timeout := strconv.FormatInt(cmp.Or(c.NodeTimeout, 3*time.Second).Milliseconds(), 10)
	for i := range masters * (1 + c.Replicas) {
		r, err := startRedis(c.Node, 2, func(s *Server) []string {
			return []string{"--cluster-enabled", "yes", "--cluster-port", s.ports[1].String(), "--cluster-node-timeout", timeout}
		})
		if err != nil {
			return err
		}
		cl.Group = append(cl.Group, r.Server)
		if i < masters {
			cl.Masters = append(cl.Masters, r)
		} else {
			cl.Replicas = append(cl.Replicas, r)
		}
	}
	return cl.form()
}

func (cl *Cluster) nodes() []*Redis { return slices.Concat(cl.Masters, cl.Replicas) }

func (cl *Cluster) form() error {
	nodes := cl.nodes()
	for i, r := range nodes {
		if err := r.join(nodes[:i], len(cl.Masters)); err != nil {
			return r.explain(err)
		}
	}
	for i, r := range cl.Replicas {
		if err := r.follow(cl.Masters[i%len(cl.Masters)]); err != nil {
			return err
		}
	}
	return cl.settle()
}

func (cl *Cluster) settle() error {
	for _, r := range cl.nodes() {
		if err := r.await(1, "cluster_state:ok", "CLUSTER", "INFO"); err != nil {
			return err
		}
		if err := r.await(len(cl.Replicas), "slave ", "CLUSTER", "NODES"); err != nil {
			return err
		}
	}
	return nil
}

// join makes r the next node after peers. It meets them all, as gossip is slow.
func (r *Redis) join(peers []*Redis, masters int) error {
	const slots = 16384
	i := len(peers)
	commands := [][]any{{"CLUSTER", "SET-CONFIG-EPOCH", i + 1}}
	if i < masters {
		commands = append(commands, []any{"CLUSTER", "ADDSLOTSRANGE", i * slots / masters, (i+1)*slots/masters - 1})
	}
	for _, peer := range peers {
		commands = append(commands, []any{"CLUSTER", "MEET", loopback, peer.ports[0].number, peer.ports[1].number})
	}
	for _, command := range commands {
		if _, err := r.Do(command...); err != nil {
			return fmt.Errorf("%v: %w", command, err)
		}
	}
	return nil
}

func (r *Redis) follow(master *Redis) error {
	id, err := master.Do("CLUSTER", "MYID")
	if err != nil {
		return master.explain(err)
	}
	if err := r.await(1, "OK", "CLUSTER", "REPLICATE", id); err != nil { // refused until the two have met
		return err
	}
	return r.awaitMaster()
}
