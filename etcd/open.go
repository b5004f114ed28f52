package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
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

const (
	scheme = "etcd"
	// window is how many bytes a server may send ahead.
	window = 4 << 20
)

// Open returns a tier for a URL of the form
//
//	etcd://[user:password@]host[:port][,host[:port]…][/prefix]
//	etcd+tls://…[?ca=FILE&cert=FILE&key=FILE]
//
// It reads the certificate files, and does not touch the network. Each pipeline makes a
// client of its own, and closes it.
func Open(url string, opts ...Option) (*Tier, error) {
	cluster, err := clusterurl.Parse(url, scheme, 2379)
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	if cluster.Path != "" {
		opts = append([]Option{Prefix(cluster.Path + "/")}, opts...)
	}
	t := New(nil, opts...)
	t.cluster = &cluster
	return t, nil
}

// Driver lets a configuration file name etcd backends by their URL.
func Driver() tiered.Driver {
	return clusterurl.Driver(scheme, func(name, url string) (*Tier, error) { return Open(url, Name(name)) })
}

// dial returns the user's client or a new one, and the function that is done with it. A
// new client connects at its first call.
func (t *Tier) dial() (client *clientv3.Client, done func() error, err error) {
	if err := t.check(); err != nil {
		return nil, nil, err
	}
	if t.cluster == nil {
		return t.client, func() error { return nil }, nil
	}
	config := clientv3.Config{
		Endpoints: t.cluster.Hosts,
		TLS:       t.cluster.TLS,
		Logger:    zap.NewNop(),
		// Pings find a dead connection that no call uses. gRPC allows none more often.
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 3 * time.Second,
		// The pipeline does the retrying, and should have the cause of a failure to report.
		MaxUnaryRetries: 3,
		DialOptions: []grpc.DialOption{
			grpc.WithChainUnaryInterceptor(failFast),
			// Windows of a fixed size spare the ping with which gRPC measures the link after
			// each answer.
			grpc.WithInitialWindowSize(window),
			grpc.WithInitialConnWindowSize(window),
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: 5 * time.Second,
			}),
		},
	}
	if len(t.cluster.Hosts) > 1 {
		config.DialOptions = append(config.DialOptions, avoidSilence()...)
	}
	if t.cluster.User != "" {
		l := &login{user: t.cluster.User, password: t.cluster.Password}
		config.DialOptions = append(config.DialOptions, grpc.WithChainUnaryInterceptor(l.unary), grpc.WithChainStreamInterceptor(l.stream))
	}
	if client, err = clientv3.New(config); err != nil {
		return nil, nil, err
	}
	return client, sync.OnceValue(client.Close), nil
}

// failFast has a call fail while no member can be reached. It would otherwise wait, and
// end in a bare timeout.
func failFast(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(ctx, method, req, reply, cc, append(opts, grpc.WaitForReady(false))...)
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
