package testserver

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"strings"
)

var etcdProgram = program{
	title:   "etcd",
	env:     "TIERLOCK_TEST_ETCD",
	places:  []string{"etcd"},
	install: "etcd-server (Debian, Ubuntu) or etcd (Homebrew)",
}

// EtcdConfig describes an etcd cluster. With etcd's default election timeout,
// which Args can change, the shortest lease is 2 s.
type EtcdConfig struct {
	Nodes    int      // default 1
	Durable  bool     // sync writes to disk; they survive Kill either way
	Password string   // turns authentication on, with the one user "root"
	TLS      *Cert    // serve clients over TLS only
	Args     []string // for example "--max-txn-ops=16"
}

// StartEtcd starts an etcd cluster. As in production, a member cannot rejoin
// after it alone was wiped.
func StartEtcd(c EtcdConfig) (*Ensemble, error) {
	bin, err := etcdProgram.find()
	if err != nil {
		return nil, err
	}
	g, err := startGroup("etcd", max(c.Nodes, 1), 2, func(g Group) {
		peers := make([]string, len(g))
		for i, s := range g {
			peers[i] = fmt.Sprintf("node%d=http://%s", i, s.ports[1].addr())
		}
		for i, s := range g {
			name, peerURL, _ := strings.Cut(peers[i], "=")
			s.argv = append([]string{
				bin, "--name=" + name, "--data-dir=etcd", "--logger=zap", "--bcrypt-cost=4",
				"--listen-client-urls=" + c.clientURL(s), "--advertise-client-urls=" + c.clientURL(s),
				"--listen-peer-urls=" + peerURL, "--initial-advertise-peer-urls=" + peerURL,
				"--initial-cluster=" + strings.Join(peers, ","),
			}, c.flags()...)
			if runtime.GOARCH != "amd64" {
				s.env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH} // etcd 3.4 asks for it
			}
			s.probe = func(ctx context.Context) error { return c.probe(ctx, s) }
		}
	})
	if err != nil {
		return nil, err
	}
	e := &Ensemble{Group: g, urlPrefix: "etcd://", leads: func(ctx context.Context, s *Server) bool {
		metrics, _ := c.call(ctx, s, http.MethodGet, "/metrics", "")
		return strings.Contains(metrics, "\netcd_server_is_leader 1\n")
	}}
	if c.Password != "" {
		e.urlPrefix += url.UserPassword("root", c.Password).String() + "@"
	}
	return e, nil
}

func (c EtcdConfig) flags() []string {
	var flags []string
	if !c.Durable {
		flags = append(flags, "--unsafe-no-fsync")
	}
	if c.TLS != nil {
		flags = append(flags, "--cert-file="+c.TLS.CertFile, "--key-file="+c.TLS.KeyFile)
	}
	return append(flags, c.Args...)
}

func (c EtcdConfig) clientURL(s *Server) string {
	if c.TLS != nil {
		return "https://" + s.Addr()
	}
	return "http://" + s.Addr()
}

// probe succeeds once the member is healthy and, if there is a password, takes it.
func (c EtcdConfig) probe(ctx context.Context, s *Server) error {
	if _, err := c.call(ctx, s, http.MethodGet, "/health", ""); err != nil || c.Password == "" {
		return err
	}
	root, err := json.Marshal(map[string]string{"name": "root", "password": c.Password})
	if err != nil {
		return err
	}
	// A step fails if an earlier run or another member has done it. The login decides.
	for _, step := range []struct{ path, body string }{
		{"user/add", string(root)},
		{"role/add", `{"name":"root"}`},
		{"user/grant", `{"user":"root","role":"root"}`},
		{"enable", `{}`},
		{"authenticate", string(root)},
	} {
		_, err = c.call(ctx, s, http.MethodPost, "/v3/auth/"+step.path, step.body)
	}
	return err
}

// call uses etcd's HTTP gateway, which keeps gRPC out of this package.
func (c EtcdConfig) call(ctx context.Context, s *Server, method, path, body string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.clientURL(s)+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	transport := &http.Transport{TLSClientConfig: c.TLS.Config(), DisableKeepAlives: true}
	defer transport.CloseIdleConnections()
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, resp.Status, reply)
	}
	return string(reply), err
}
