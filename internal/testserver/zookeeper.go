package testserver

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

var zooKeeperProgram = program{
	title:   "ZooKeeper",
	env:     "TIERLOCK_TEST_ZOOKEEPER",
	install: "zookeeper (Debian, Ubuntu, Homebrew)",
}

// Ticks are short, so that sessions expire on time. The limits that are counted
// in ticks are long, so that an ensemble holds together on a loaded machine. But
// an election that goes wrong is repeated only after initLimit, which tests must outwait.
const zooKeeperSettings = `clientPortAddress=` + loopback + `
tickTime=100
minSessionTimeout=200
maxSessionTimeout=120000
initLimit=50
syncLimit=50
maxClientCnxns=0
4lw.commands.whitelist=*
admin.enableServer=false
`

// ZooKeeperConfig describes a ZooKeeper ensemble. It grants sessions of 200 ms
// to 2 minutes, and answers all four-letter words.
type ZooKeeperConfig struct {
	Nodes    int      // default 1
	Durable  bool     // sync writes to disk; they survive Kill either way
	Settings []string // lines of zoo.cfg, which override the defaults
	JVMArgs  []string // for example "-Dznode.container.checkIntervalMs=100"
}

// StartZooKeeper starts a ZooKeeper ensemble.
func StartZooKeeper(c ZooKeeperConfig) (*Ensemble, error) {
	classPath, err := zooKeeperClassPath()
	if err != nil {
		return nil, err
	}
	java, err := exec.LookPath("java")
	if err != nil {
		return nil, fmt.Errorf("testserver: Java, which ZooKeeper needs, is %w", ErrNotInstalled)
	}
	jvm := []string{java, "-cp", classPath, "-Xmx512m", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true"}
	settings := zooKeeperSettings
	if !c.Durable {
		jvm = append(jvm, "-XX:TieredStopAtLevel=1") // a quick start, at the cost of peak speed
		settings += "forceSync=no\npreAllocSize=1024\n"
	}

	g, err := startGroup("zookeeper", max(c.Nodes, 1), 3, func(g Group) {
		var members strings.Builder
		if len(g) > 1 {
			for i, s := range g {
				fmt.Fprintf(&members, "server.%d=%s:%s\n", i+1, s.ports[1].addr(), s.ports[2])
			}
		}
		for i, s := range g {
			s.argv = slices.Concat(jvm, c.JVMArgs, []string{"org.apache.zookeeper.server.quorum.QuorumPeerMain", "./zoo.cfg"})
			s.prepare = func() error {
				if err := s.writeFile("myid", strconv.Itoa(i+1)); err != nil {
					return err
				}
				return s.writeFile("zoo.cfg", fmt.Sprintf("dataDir=%s\nclientPort=%s\n%s%s%s\n",
					s.dataDir(), s.ports[0], settings, members.String(), strings.Join(c.Settings, "\n")))
			}
			s.probe = func(ctx context.Context) error {
				_, err := zooKeeperMode(ctx, s)
				return err
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return &Ensemble{Group: g, urlPrefix: "zookeeper://", leads: func(ctx context.Context, s *Server) bool {
		mode, _ := zooKeeperMode(ctx, s)
		return mode == "leader" || mode == "standalone"
	}}, nil
}

func zooKeeperClassPath() (string, error) {
	hasJars := func(dir string) bool {
		jars, _ := filepath.Glob(filepath.Join(dir, "zookeeper*.jar"))
		return len(jars) > 0
	}
	if dir := os.Getenv(zooKeeperProgram.env); dir != "" {
		if !hasJars(dir) {
			return "", fmt.Errorf("testserver: %s: no zookeeper*.jar in %s", zooKeeperProgram.env, dir)
		}
		return filepath.Abs(filepath.Join(dir, "*"))
	}
	// Debian's jar names its dependencies in its manifest, except for a logger and what TLS needs.
	if dir := "/usr/share/java"; hasJars(dir) {
		return fmt.Sprintf("%s/zookeeper.jar:%[1]s/slf4j-simple.jar:%[1]s/netty-codec.jar", dir), nil
	}
	if dir := "/opt/homebrew/opt/zookeeper/libexec"; hasJars(dir) {
		return dir + "/*", nil
	}
	return "", zooKeeperProgram.missing()
}

// zooKeeperMode returns the role of a member, or an error if it does not serve.
func zooKeeperMode(ctx context.Context, s *Server) (string, error) {
	reply, err := FourLetterWord(ctx, s.Addr(), "srvr")
	if err != nil {
		return "", err
	}
	for line := range strings.Lines(reply) {
		if mode, ok := strings.CutPrefix(line, "Mode: "); ok {
			return strings.TrimSpace(mode), nil
		}
	}
	return "", fmt.Errorf("srvr: %q", reply)
}

// FourLetterWord sends a command such as "mntr" or "wchs" to the ZooKeeper
// server at addr, and returns the reply.
func FourLetterWord(ctx context.Context, addr, word string) (string, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, word); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	return string(reply), err
}
