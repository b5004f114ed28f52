package etcd

import (
	"context"
	"errors"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A login trades a password for tokens as calls need them.
//
// The client's own way has two drawbacks. It does I/O in clientv3.New, and it sends the
// stale token along when it asks for a new one. Older servers refuse that, so the client
// never recovers from a restart or from five idle minutes.
type login struct {
	user, password string
	token          atomic.Pointer[string]
}

func (l *login) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	if method == pb.Auth_Authenticate_FullMethodName {
		return invoke(ctx, method, req, reply, cc, opts...)
	}
	if token := l.token.Load(); token != nil {
		if err := invoke(withToken(ctx, *token), method, req, reply, cc, opts...); !isStale(err) {
			return err
		}
	}
	ctx, err := l.renew(ctx, cc)
	if err != nil {
		return err
	}
	return invoke(ctx, method, req, reply, cc, opts...)
}

// stream always logs in, because a stream cannot be repeated once its token proves stale.
func (l *login) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, open grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, err := l.renew(ctx, cc)
	if err != nil {
		return nil, err
	}
	return open(ctx, desc, cc, method, opts...)
}

// renew returns a context that bears a new token. That is empty while the cluster has
// authentication turned off.
func (l *login) renew(ctx context.Context, cc *grpc.ClientConn) (context.Context, error) {
	resp, err := pb.NewAuthClient(cc).Authenticate(ctx, &pb.AuthenticateRequest{Name: l.user, Password: l.password})
	if err != nil && !errors.Is(rpctypes.Error(err), rpctypes.ErrAuthNotEnabled) {
		return nil, err
	}
	token := resp.GetToken()
	l.token.Store(&token)
	return withToken(ctx, token), nil
}

func withToken(ctx context.Context, token string) context.Context {
	if token == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
}

// isStale reports whether a call was turned down for its token, and so not applied.
func isStale(err error) bool {
	err = rpctypes.Error(err)
	return errors.Is(err, rpctypes.ErrInvalidAuthToken) || errors.Is(err, rpctypes.ErrAuthOldRevision) || errors.Is(err, rpctypes.ErrUserEmpty)
}
