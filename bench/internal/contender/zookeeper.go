package contender

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/bench/internal/scenario"
)

func zookeeperPeers() []Contender {
	return bareAndGated("zk.Lock", locksOn(scenario.ZooKeeper), openZKLock)
}

// openZKLock shares one connection, on which the client pipelines concurrent calls.
// zk.Lock cannot give up, so at the end of a run its queue drains.
func openZKLock(_ context.Context, env *Env, _ bool) (Func, error) {
	conn, _, err := zk.Connect(env.backend().Hosts, lease, zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	env.onClose(func() error { conn.Close(); return nil })

	acl := zk.WorldACL(zk.PermAll)
	root := "/" + env.Namespace
	if _, err := conn.Create(root, nil, 0, acl); err != nil && !errors.Is(err, zk.ErrNodeExists) {
		return nil, fmt.Errorf("create %s: %w", root, err)
	}
	return func(_ context.Context, c *Call) error {
		lock := zk.NewLock(conn, root+"/"+c.Key, acl)
		if err := lock.Lock(); err != nil {
			return err
		}
		c.Hold(0)
		return lock.Unlock()
	}, nil
}
