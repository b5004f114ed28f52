package scenario

import (
	"cmp"
	"time"
)

// Patterns for contenders' names.
const (
	redisPeers = `redsync|rueidislock|redislock`
	etcdMutex  = `^concurrency\.Mutex$`
	zkLock     = `zk\.Lock`
	lockTable  = `^lock-table$`
	forUpdate  = `^for-update$`
	guarded    = `^guarded-update$`
	plainSQL   = forUpdate + `|` + guarded
	stacked    = `^mutex\+redislock\+version$`
	mobyLocker = `^moby/locker$`
	rowLock    = `rowlock`
	nobody     = `^$`

	// The Redis peers that lead in the full fields.
	bestContended = `^mutex\+(rueidislock|redislock)$`
	bestDistinct  = `^(rueidislock|redislock/auto)$`
)

const ms = time.Millisecond

func times(bound float64, versus string) Target {
	return Target{Metric: Throughput, Bound: bound, Versus: versus}
}

func timesBase(bound float64, base string) Target {
	return Target{Metric: Throughput, Bound: bound, Base: base}
}

// keeps is the target for the part of its speed that tierlock keeps with metrics on.
func keeps(bound float64) []Target {
	return []Target{{Metric: Throughput, Of: "tierlock+metrics", Bound: bound, Versus: `^tierlock$`}}
}

// Suite returns the default selection. A scenario comes after its targets' bases,
// and beside the others that use its servers.
func Suite() []Scenario {
	scales := []Target{timesBase(0.8, "redis/hot"), {Metric: Starved, Bound: 0}}
	sheds := []Target{timesBase(0.8, "redis/work"), {Metric: HeapGrowth, Bound: 1.1}}

	suite := []Scenario{
		{Name: "local/lone", Backend: None, Keys: Distinct, Callers: 1, Targets: []Target{
			{Metric: Throughput, Of: "tierlock/table", Bound: 1, Versus: mobyLocker},
			times(0.25, mobyLocker),
			{Metric: Allocs, Bound: 2},
		}},
		{Name: "local/policies", Op: Match, Backend: None, Keys: Distinct, Callers: 1, Targets: []Target{
			times(1.0/3, `two-policies`),
			{Metric: Allocs, Bound: 0},
		}},

		{Name: "redis/hot", Headline: "Redis lock, one hot key", Targets: []Target{
			times(100, redisPeers),
			{Metric: LeastShare, Bound: 0.2},
			{Metric: MostShare, Bound: 0.3},
			{Metric: Longest, Bound: 1, Versus: redisPeers},
		}},
		{Name: "redis/zipf", Headline: "Redis lock, Zipf keys", Keys: Zipf, Targets: []Target{times(4, redisPeers)}},
		{Name: "redis/distinct", Headline: "Redis lock, distinct keys", Keys: Distinct, Targets: []Target{times(2, redisPeers)}},
		{Name: "redis/lone", Headline: "Redis lock, a single caller", Keys: Distinct, Callers: 1, Targets: []Target{
			times(0.9, redisPeers),
			{Metric: RoundTrips, Bound: 2.01},
		}},
		{Name: "redis/lone-rtt", Keys: Distinct, Callers: 1, RTT: ms, Only: `^redislock$`},
		{Name: "redis/metrics", Keys: Distinct, Metrics: true, Only: `metrics`, Repeats: 3, Targets: keeps(0.9)},
		{Name: "redis/cached", Callers: 1, Cache: true, Only: `^redislock`, Targets: []Target{times(20, redisPeers)}},
		{Name: "redis/work-rtt", Work: ms, RTT: ms, Targets: []Target{times(2, redisPeers), times(0.8, `^sync\.Mutex$`)}},
		{Name: "redis/16-callers", Callers: 16, Only: bestContended},
		{Name: "redis/4096-callers", Callers: 4096, Only: bestContended, Targets: scales},
		{Name: "redis/1-node", Nodes: 1, Only: bestContended},
		{Name: "redis/16-nodes", Nodes: 16, Only: bestContended, Targets: scales},
		{Name: "redis/open-loop", Keys: Zipf, Rate: 5000, Only: bestContended},

		{Name: "redis/work", Work: ms, Only: bestContended},
		{Name: "redis/stripes", Op: Stripes, Work: ms, Targets: []Target{timesBase(10, "redis/work")}},
		{Name: "redis/semaphore", Op: Semaphore, Work: ms},
		{Name: "redis/readwrite", Op: ReadWrite, Work: ms},
		// A millisecond of work caps a key at 1,000 calls a second.
		{Name: "redis/overload-queue", Work: ms, Rate: 10_000, Queue: 25, Only: nobody, Targets: sheds},
		{Name: "redis/overload-deadline", Work: ms, Rate: 10_000, Patience: 100 * ms, Only: `^mutex\+redislock$`, Targets: sheds},

		{Name: "apply/hot", Headline: "Payments, one hot account", Op: Apply, Targets: []Target{
			times(10, plainSQL),
			{Metric: P99, Bound: 1, Versus: plainSQL},
			times(15, stacked),
		}},
		{Name: "apply/zipf", Headline: "Payments, Zipf accounts", Op: Apply, Keys: Zipf, Targets: []Target{times(4, plainSQL+`|`+stacked)}},
		{Name: "apply/distinct", Headline: "Payments, distinct accounts", Op: Apply, Keys: Distinct, Targets: []Target{times(3, plainSQL)}},
		{Name: "apply/transfer", Op: Transfer, Keys: Distinct, Targets: []Target{times(5, guarded)}},
		{Name: "apply/once-hot", Op: Apply, Once: true, Only: nobody, Targets: []Target{timesBase(0.7, "apply/hot")}},
		{Name: "apply/once-zipf", Op: Apply, Keys: Zipf, Once: true, Only: nobody, Targets: []Target{timesBase(0.7, "apply/zipf")}},
		{Name: "apply/metrics", Op: Apply, Metrics: true, Only: `metrics`, Repeats: 3, Targets: keeps(0.95)},
		{Name: "apply/wide", Op: Apply, Keys: Zipf, Wide: true, Only: guarded},
		{Name: "apply/lone", Op: Apply, Keys: Distinct, Callers: 1, Only: guarded + `|` + rowLock},
		{Name: "apply/rtt", Op: Apply, RTT: ms, Only: guarded + `|` + rowLock},
		{Name: "apply/open-loop", Op: Apply, Keys: Zipf, Rate: 1000, Only: guarded},
		{Name: "update/hot", Op: Update, Only: forUpdate + `|` + stacked, Targets: []Target{
			times(1.2, stacked),
			{Metric: P99, Bound: 1, Versus: forUpdate},
		}},
		{Name: "http/hot", Op: HTTP, Targets: []Target{times(4, `for-update`)}},
		{Name: "apply/postgres-hot", Op: Apply, Database: Postgres, Only: plainSQL + `|` + rowLock, Targets: []Target{times(10, plainSQL)}},
		{Name: "apply/postgres-zipf", Op: Apply, Keys: Zipf, Database: Postgres, Only: plainSQL + `|` + rowLock, Targets: []Target{times(4, plainSQL)}},

		{Name: "postgres/hot", Backend: Postgres, Targets: []Target{times(100, lockTable)}},
		{Name: "postgres/zipf", Backend: Postgres, Keys: Zipf, Only: lockTable, Targets: []Target{times(4, lockTable)}},
		{Name: "postgres/distinct", Backend: Postgres, Keys: Distinct, Targets: []Target{times(3, lockTable)}},
		{Name: "postgres/lone", Backend: Postgres, Keys: Distinct, Callers: 1, Targets: []Target{times(0.9, lockTable)}},

		{Name: "mysql/hot", Backend: MySQL, Targets: []Target{times(100, lockTable)}},
		{Name: "mysql/zipf", Backend: MySQL, Keys: Zipf, Targets: []Target{times(4, lockTable)}},
		{Name: "mysql/distinct", Backend: MySQL, Keys: Distinct, Targets: []Target{times(3, lockTable)}},
		{Name: "mysql/lone", Backend: MySQL, Keys: Distinct, Callers: 1, Targets: []Target{times(0.9, lockTable)}},

		{Name: "etcd/hot", Backend: Etcd, Targets: []Target{times(100, etcdMutex)}},
		{Name: "etcd/zipf", Backend: Etcd, Keys: Zipf, Targets: []Target{times(4, etcdMutex)}},
		{Name: "etcd/distinct", Headline: "etcd lock, distinct keys", Backend: Etcd, Keys: Distinct, Targets: []Target{times(3, etcdMutex)}},
		{Name: "etcd/lone", Backend: Etcd, Keys: Distinct, Callers: 1, Targets: []Target{times(0.9, etcdMutex)}},

		{Name: "zookeeper/hot", Backend: ZooKeeper, Targets: []Target{times(100, zkLock)}},
		{Name: "zookeeper/zipf", Backend: ZooKeeper, Keys: Zipf, Targets: []Target{times(3, zkLock)}},
		{Name: "zookeeper/distinct", Backend: ZooKeeper, Keys: Distinct, Targets: []Target{times(2, zkLock)}},
		{Name: "zookeeper/lone", Backend: ZooKeeper, Keys: Distinct, Callers: 1, Targets: []Target{times(0.9, zkLock)}},

		{Name: "sentinel/distinct", Backend: Sentinel, Keys: Distinct, Only: bestDistinct + `|no-wait`},
		{Name: "cluster/distinct", Backend: Cluster, Keys: Distinct, Only: bestDistinct},
		{Name: "redlock/hot", Backend: Redlock},
		{Name: "redlock/distinct", Backend: Redlock, Keys: Distinct},
	}
	for i := range suite {
		suite[i].fillDefaults()
	}
	return suite
}

// fillDefaults makes s a lock on one hot key in Redis, with 256 callers on 4 nodes,
// except where it says otherwise.
func (s *Scenario) fillDefaults() {
	s.Op = cmp.Or(s.Op, Lock)
	s.Keys = cmp.Or(s.Keys, Hot)
	s.Backend = cmp.Or(s.Backend, Redis)
	s.Callers = cmp.Or(s.Callers, 256)
	s.Nodes = min(cmp.Or(s.Nodes, 4), s.Callers)
	if s.Op.Pays() {
		s.Database = cmp.Or(s.Database, MySQL)
	}
}
