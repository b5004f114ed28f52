package etcd

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/tierlock/tierlock/internal/session"
)

// avoidSilence returns options that keep a client's calls away from a member that hangs.
//
// The client takes members in turn, and gRPC needs 13 s to give one up, which is more
// than a lease. So a connection on which a call has timed out in silence is closed. It
// returns to the rotation when the member answers a new handshake.
func avoidSilence() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithContextDialer(dialMember), grpc.WithChainUnaryInterceptor(hangUpOnSilence)}
}

func hangUpOnSilence(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	var p peer.Peer
	start := time.Now()
	// A member that is cut off from the others would keep the call too, but can say so.
	err := invoke(clientv3.WithRequireLeader(ctx), method, req, reply, cc, append(opts, grpc.Peer(&p))...)
	if end, ok := p.LocalAddr.(localEnd); ok && err != nil && time.Since(start) >= session.Silence {
		if time.Since(*end.conn.heard.Load()) >= session.Silence {
			_ = end.conn.Close() // It may be closed already.
		}
	}
	return err
}

// A memberConn knows when it last heard from its member.
type memberConn struct {
	net.Conn
	heard atomic.Pointer[time.Time]
}

// A localEnd leads from a call's peer to its connection, which gRPC does not reveal.
type localEnd struct {
	net.Addr
	conn *memberConn
}

func dialMember(ctx context.Context, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	c := &memberConn{Conn: conn}
	c.heard.Store(new(time.Now()))
	return c, nil
}

func (c *memberConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.heard.Store(new(time.Now()))
	return n, err
}

func (c *memberConn) LocalAddr() net.Addr { return localEnd{c.Conn.LocalAddr(), c} }
