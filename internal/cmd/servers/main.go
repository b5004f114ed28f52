// Servers runs throw-away servers for trying the example and the benchmarks,
// until it is interrupted. Start it with scripts/servers.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/tierlock/tierlock/internal/testserver"
)

const usage = `usage: scripts/servers [SERVER...]

Starts servers on free loopback ports, prints their URLs, and on Ctrl-C stops
them and deletes their data. SERVER is redis, mysql, postgres, etcd or zookeeper;
the default is redis and mysql.
`

type server interface {
	URL() string
	Stop()
}

var starters = map[string]func() (server, error){
	"redis": func() (server, error) {
		// One sync a second, as Redis is usually run. The other servers sync every commit.
		return testserver.StartRedis(testserver.RedisConfig{Args: []string{"--appendonly", "yes"}})
	},
	"mysql":     func() (server, error) { return testserver.StartMySQL(testserver.SQLConfig{Durable: true}) },
	"postgres":  func() (server, error) { return testserver.StartPostgres(testserver.SQLConfig{Durable: true}) },
	"etcd":      func() (server, error) { return testserver.StartEtcd(testserver.EtcdConfig{Durable: true}) },
	"zookeeper": func() (server, error) { return testserver.StartZooKeeper(testserver.ZooKeeperConfig{Durable: true}) },
}

func main() {
	// With SIGPIPE caught, a reader that goes away leaves no folders behind either.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// run serves until ctx ends.
func run(ctx context.Context, names []string, out io.Writer) error {
	if len(names) == 0 {
		names = []string{"redis", "mysql"}
	}
	for _, name := range names {
		if name == "-h" || name == "-help" || name == "--help" {
			fmt.Fprint(out, usage)
			return nil
		}
		if starters[name] == nil {
			return fmt.Errorf("unknown server %q: choose from %s", name, strings.Join(slices.Sorted(maps.Keys(starters)), ", "))
		}
	}

	urls := make(map[string]string)
	for _, name := range names {
		if ctx.Err() != nil {
			return nil
		}
		if urls[name] != "" {
			continue
		}
		s, err := starters[name]()
		if err != nil {
			return err
		}
		defer s.Stop()
		urls[name] = s.URL()
		fmt.Fprintf(out, "%-10s %s\n", name, s.URL())
	}

	if redis, db := urls["redis"], cmp.Or(urls["mysql"], urls["postgres"]); redis != "" && db != "" {
		fmt.Fprintf(out, "\nIn another terminal:\n\n  go run ./examples/payment -redis '%s' -db '%s'\n", redis, db)
	}
	fmt.Fprintln(out, "\nCtrl-C stops the servers and deletes their data.")
	<-ctx.Done()
	return nil
}
