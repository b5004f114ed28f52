// Package scenario describes what is measured, as plain data: the load, the
// servers that it runs on, and the targets that tierlock is held to.
package scenario

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

// An Op is what each call does.
type Op string

// A lock operation takes a lock, does the scenario's Work, and unlocks. A payment
// debits an account and adds a ledger row, durably.
const (
	Lock      Op = "lock"      // an exclusive lock
	ReadWrite Op = "readwrite" // a read lock, and for every WriteEvery-th call, on average, a write lock
	Semaphore Op = "semaphore" // one of Width permits
	Stripes   Op = "stripes"   // any free one of Width locks
	Apply     Op = "apply"     // a payment, which tierlock makes with Apply
	Update    Op = "update"    // a payment, which tierlock makes with Update
	Transfer  Op = "transfer"  // a payment that also credits one merchant
	HTTP      Op = "http"      // a payment through the example service, with an idempotency key
	Match     Op = "match"     // no lock: the choice of a key's policy
)

const (
	// Width is the capacity of a semaphore, and the number of stripes.
	Width = 16
	// WriteEvery makes one call in so many a writer, under [ReadWrite].
	WriteEvery = 20
)

// Pays reports whether op is a payment.
func (op Op) Pays() bool { return op == Apply || op == Update || op == Transfer || op == HTTP }

// Keys says how calls are spread over keys, or accounts.
type Keys string

// The key distributions.
const (
	Hot      Keys = "hot"      // all calls on one key
	Zipf     Keys = "zipf"     // 10,000 keys, by Zipf's law with exponent 1.1
	Distinct Keys = "distinct" // each caller walks through keys of its own
)

// A Server is a kind of server, or of group of servers.
type Server string

// The servers. MySQL stands for MariaDB too; results name the one that ran.
const (
	None      Server = "none" // no lock service: one caller, alone in its process
	Redis     Server = "redis"
	Sentinel  Server = "sentinel"
	Cluster   Server = "cluster"
	Redlock   Server = "redlock"
	Etcd      Server = "etcd"
	ZooKeeper Server = "zookeeper"
	MySQL     Server = "mysql"
	Postgres  Server = "postgres"
	SQLite    Server = "sqlite"
)

// IsSQL reports whether the server is a database.
func (s Server) IsSQL() bool { return s == MySQL || s == Postgres || s == SQLite }

// A Scenario is one load, which each contender runs in turn.
type Scenario struct {
	Name string `json:"name"`
	// Headline puts the scenario into the chart, under this label.
	Headline string `json:"headline,omitempty"`

	Op   Op   `json:"op"`
	Keys Keys `json:"keys"`
	// Backend holds the locks, and Database the accounts of a payment.
	Backend  Server `json:"backend"`
	Database Server `json:"database,omitempty"`
	// Nodes is the number of processes, over which the Callers are spread evenly.
	Nodes   int `json:"nodes"`
	Callers int `json:"callers"`
	// Rate opens the loop: so many calls arrive each second, whether or not earlier
	// ones have returned, and each is timed from when it was due. At zero, each
	// caller makes its next call when the last returns.
	Rate int `json:"rate,omitempty"`
	// Work is how long a holder sleeps under the lock.
	Work time.Duration `json:"work_ns,omitempty"`
	// RTT is added to each round trip to a server.
	RTT time.Duration `json:"rtt_ns,omitempty"`
	// Wide gives accounts 40 columns instead of 3.
	Wide bool `json:"wide,omitempty"`
	// Once gives each payment an idempotency key.
	Once bool `json:"once,omitempty"`
	// Patience is how long a call waits for its lock before it gives up.
	Patience time.Duration `json:"patience_ns,omitempty"`

	// Cache and Queue depart from tierlock's default policy: they turn on cached
	// leases, and bound the waiters per key.
	Cache bool `json:"cache,omitempty"`
	Queue int  `json:"queue,omitempty"`
	// Metrics has tierlock run a second time, with Prometheus metrics on.
	Metrics bool `json:"metrics,omitempty"`
	// Retry and Pool replace the tuned pause between a polling peer's attempts, and
	// the tuned number of connections per node.
	Retry time.Duration `json:"retry_ns,omitempty"`
	Pool  int           `json:"pool,omitempty"`

	// Only saves time where a full field would tell nothing new: it is a regular
	// expression for the contenders that run beside tierlock.
	Only string `json:"only,omitempty"`
	// Repeats is the fewest runs of each contender, for a target too close for one.
	Repeats int      `json:"repeats,omitempty"`
	Targets []Target `json:"targets,omitempty"`
}

// Population is the number of keys, or of paying accounts.
func (s Scenario) Population() int {
	switch {
	case s.Keys == Hot:
		return 1
	case s.Keys == Distinct && !s.Op.Pays() && s.Backend != None:
		return 1 << 20
	}
	return 10_000
}

// CallersOn is the number of callers in the given node.
func (s Scenario) CallersOn(node int) int {
	return (s.Callers + s.Nodes - 1 - node) / s.Nodes
}

// Sheds reports whether calls are meant to be turned away.
func (s Scenario) Sheds() bool { return s.Patience > 0 || s.Queue > 0 }

// Servers lists the servers that s needs.
func (s Scenario) Servers() []Server {
	if s.Backend == None {
		return nil
	}
	if !s.Op.Pays() || s.Database == s.Backend {
		return []Server{s.Backend}
	}
	return []Server{s.Backend, s.Database}
}

// Validate reports a combination that cannot be run.
func (s Scenario) Validate() error {
	switch {
	case s.Nodes < 1 || s.Callers < s.Nodes:
		return errors.New("it needs a node, and a caller on each")
	case s.Backend == None && (s.Callers > 1 || s.Rate > 0 || s.Work > 0 || s.Op != Lock && s.Op != Match):
		return errors.New("without a lock service, one caller takes plain locks in a closed loop, with no work")
	case s.Op == Match && s.Backend != None:
		return errors.New("choosing a policy needs no lock service")
	case s.Op == HTTP && (s.Backend != Redis || s.Keys != Hot || s.Rate > 0 || s.Wide || s.Once):
		return errors.New("the example service is measured on Redis and one hot account, in a closed loop, with its own tables")
	case s.Keys == Distinct && s.Callers > s.Population():
		return fmt.Errorf("%d keys are too few for each caller to have its own", s.Population())
	case s.Op.Pays() && s.Database == "":
		return errors.New("payments need a database")
	case s.Op.Pays() && (s.Work > 0 || s.Sheds()):
		return errors.New("only locks can be given work or be turned away")
	case !s.Op.Pays() && (s.Wide || s.Once):
		return errors.New("only payments have columns and idempotency keys")
	case s.Op == Semaphore && s.Backend == Redlock:
		return errors.New("a majority of independent servers cannot count permits")
	case s.Op == Stripes && s.Keys != Hot:
		return errors.New("stripes divide one hot key")
	case s.RTT > 0 && (s.Backend == Sentinel || s.Backend == Cluster || s.Backend == SQLite || s.Database == SQLite):
		return errors.New("clients of Sentinel, Cluster and SQLite cannot be sent through a delaying proxy")
	}
	return nil
}

// Describe says in one line what the load is.
func (s Scenario) Describe() string {
	parts := []string{string(s.Op), string(s.Keys) + " keys", count(s.Nodes, "node")}
	add := func(when bool, part string) {
		if when {
			parts = append(parts, part)
		}
	}
	add(s.Rate == 0, count(s.Callers, "caller"))
	add(s.Rate > 0, count(s.Rate, "arrival")+" a second")
	add(s.Work > 0, s.Work.String()+" of work")
	add(s.RTT > 0, s.RTT.String()+" added round trip")
	add(s.Wide, "40 columns")
	add(s.Once, "Once")
	add(s.Patience > 0, "giving up after "+s.Patience.String())
	add(s.Cache, "cached leases")
	add(s.Queue > 0, "at most "+count(s.Queue, "waiter")+" a node")
	add(s.Retry > 0, "peers retry after "+s.Retry.String())
	add(s.Pool > 0, count(s.Pool, "connection")+" a node")
	return strings.Join(parts, ", ")
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
