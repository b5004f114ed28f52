package contender

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/tierlock/tierlock/bench/internal/scenario"
)

func etcdPeers() []Contender {
	return bareAndGated("concurrency.Mutex", locksOn(scenario.Etcd), openEtcdMutex)
}

// openEtcdMutex gives each caller a session, made beforehand: goroutines that share
// one do not exclude each other.
func openEtcdMutex(_ context.Context, env *Env, _ bool) (Func, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: env.backend().Hosts, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	env.onClose(client.Close)

	sessions := make(chan *concurrency.Session, env.nodeCallers())
	env.onClose(func() error {
		var closing errgroup.Group
		for range len(sessions) {
			closing.Go((<-sessions).Close)
		}
		return closing.Wait()
	})
	var opening errgroup.Group
	for range cap(sessions) {
		opening.Go(func() error {
			session, err := concurrency.NewSession(client)
			if err == nil {
				sessions <- session
			}
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return nil, fmt.Errorf("open a session: %w", err)
	}

	prefix := "/" + env.Namespace + "/"
	return func(ctx context.Context, c *Call) error {
		session := <-sessions
		defer func() { sessions <- session }()
		mutex := concurrency.NewMutex(session, prefix+c.Key)
		if err := mutex.Lock(ctx); err != nil {
			return err
		}
		c.Hold(0)
		return mutex.Unlock(context.WithoutCancel(ctx))
	}, nil
}
