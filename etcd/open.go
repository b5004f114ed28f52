package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/tierlock/tierlock/internal/clusterurl"
	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/tiered"
)

const scheme = "etcd"

// Open returns a tier for a URL of the form
//
//	etcd://[user:password@]host[:port][,host[:port]…][/prefix]
//	etcd+tls://…[?ca=FILE&cert=FILE&key=FILE]
//
// It reads the certificate files, and does not touch the network. Each pipeline makes a
// client at its first call, and closes it.
func Open(url string, opts ...Option) (*Tier, error) {
	cluster, err := clusterurl.Parse(url, scheme, 2379)
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	if cluster.Path != "" {
		opts = append([]Option{Prefix(cluster.Path + "/")}, opts...)
	}
	t := New(nil, opts...)
	t.config = &clientv3.Config{
		Endpoints: cluster.Hosts,
		Username:  cluster.User,
		Password:  cluster.Password,
		TLS:       cluster.TLS,
		Logger:    zap.NewNop(),
		// Pings take a silent member out of the rotation. gRPC allows none more often.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 3 * time.Second,
		DialTimeout:          5 * time.Second,
		// The pipeline does the retrying, and should have the cause of a failure to report.
		MaxUnaryRetries: 3,
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(failFast),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: 5 * time.Second,
			}),
		},
	}
	return t, nil
}

// Driver lets a configuration file name etcd backends by their URL.
func Driver() tiered.Driver {
	return clusterurl.Driver(scheme, func(name, url string) (*Tier, error) { return Open(url, Name(name)) })
}

// failFast has a call fail while no member can be reached. It would otherwise wait, and
// end in a bare timeout.
func failFast(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(ctx, method, req, reply, cc, append(opts, grpc.WaitForReady(false))...)
}

// A source yields the user's client, or makes one when it is first needed: clientv3.New
// logs in.
type source struct {
	config *clientv3.Config // nil if the client is the user's
	ctx    context.Context
	cancel context.CancelFunc
	// turn is a mutex that a context can stop waiting for. It guards client.
	turn   chan struct{}
	client *clientv3.Client
}

func newSource(client *clientv3.Client, config *clientv3.Config) *source {
	s := &source{config: config, client: client, turn: make(chan struct{}, 1)}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *source) get(ctx context.Context) (*clientv3.Client, error) {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s.ctx.Err() != nil {
		return nil, tiered.ErrClosed
	}
	if s.client != nil {
		return s.client, nil
	}
	// The client lives as long as the source, but ctx may cut its log-in short.
	life, abort := context.WithCancel(s.ctx)
	stop := context.AfterFunc(ctx, abort)
	config := *s.config
	config.Context = life
	client, err := clientv3.New(config)
	if !stop() {
		if err == nil {
			_ = client.Close() // It was cancelled, and says so.
		}
		return nil, ctx.Err()
	}
	if err != nil {
		abort()
		return nil, classify(err)
	}
	s.client = client
	return client, nil
}

func (s *source) close() error {
	s.cancel()
	s.turn <- struct{}{}
	defer func() { <-s.turn }()
	client := s.client
	s.client = nil
	if s.config == nil || client == nil {
		return nil
	}
	return client.Close()
}

// classify tells the errors that end a session, and those that no retry cures, from the
// rest.
func classify(err error) error {
	switch err = rpctypes.Error(err); {
	case err == nil:
		return nil
	case errors.Is(err, rpctypes.ErrLeaseNotFound):
		return session.ErrLost
	case errors.Is(err, rpctypes.ErrTooManyOps):
		return session.Refuse(fmt.Errorf("%w: set etcd.MaxTxnOps to the servers' --max-txn-ops", err))
	case errors.Is(err, rpctypes.ErrUserEmpty):
		return session.Refuse(fmt.Errorf("%w: the cluster needs a user and a password", err))
	case errors.Is(err, rpctypes.ErrNoSpace):
		return fmt.Errorf("%w: compact, defragment and disarm the alarm", err)
	case errors.Is(err, rpctypes.ErrAuthFailed), errors.Is(err, rpctypes.ErrPermissionDenied),
		errors.Is(err, rpctypes.ErrLeaseTTLTooLarge), errors.Is(err, rpctypes.ErrRequestTooLarge),
		// gRPC passes on a failed handshake as text only.
		strings.Contains(err.Error(), "tls: failed to verify certificate"):
		return session.Refuse(err)
	}
	return err
}
