package testserver

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

var redisProgram = program{
	title:   "Redis",
	env:     "TIERLOCK_TEST_REDIS",
	places:  []string{"redis-server", "valkey-server"},
	install: "redis-server (Debian, Ubuntu) or redis (Homebrew)",
}

// RedisConfig describes a Redis server. The zero value keeps nothing on disk,
// so that even Restart brings it back empty.
type RedisConfig struct {
	Durable   bool     // append every write to a file, and sync it
	Password  string   // of the default user
	TLS       *Cert    // serve TLS only
	ReplicaOf string   // host and port of a master with the same Password and TLS
	Args      []string // for example "--maxmemory", "2mb"
}

// Redis is a Redis or Valkey server.
type Redis struct {
	*Server
	config RedisConfig
}

// StartRedis starts a Redis server. A replica has caught up when it returns.
func StartRedis(c RedisConfig) (*Redis, error) {
	r, err := startRedis(c, 1, func(*Server) []string { return nil })
	if err != nil || c.ReplicaOf == "" {
		return r, err
	}
	if err := r.awaitMaster(); err != nil {
		r.Stop()
		return nil, err
	}
	return r, nil
}

// startRedis starts a server with the leading arguments that role returns.
func startRedis(c RedisConfig, ports int, role func(*Server) []string) (*Redis, error) {
	bin, err := redisProgram.find()
	if err != nil {
		return nil, err
	}
	r := &Redis{config: c}
	err = startServer("redis", ports, func(s *Server) {
		r.Server = s
		s.argv = slices.Concat([]string{bin}, role(s), c.flags(s.ports[0]), c.Args)
		s.probe = func(ctx context.Context) error {
			_, err := r.do(ctx, "PING")
			return err
		}
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (c RedisConfig) flags(p port) []string {
	flags := []string{"--bind", loopback, "--save", "", "--repl-diskless-sync-delay", "0"}
	if c.TLS == nil {
		flags = append(flags, "--port", p.String())
	} else {
		flags = append(flags, "--port", "0", "--tls-port", p.String(),
			"--tls-cert-file", c.TLS.CertFile, "--tls-key-file", c.TLS.KeyFile, "--tls-ca-cert-file", c.TLS.CertFile,
			"--tls-auth-clients", "optional", "--tls-replication", "yes", "--tls-cluster", "yes")
	}
	if c.Durable {
		flags = append(flags, "--appendonly", "yes", "--appendfsync", "always")
	}
	if c.Password != "" {
		flags = append(flags, "--requirepass", c.Password, "--masterauth", c.Password)
	}
	if host, port, ok := strings.Cut(c.ReplicaOf, ":"); ok {
		flags = append(flags, "--replicaof", host, port)
	}
	return flags
}

// URL returns redis://host:port, or rediss:// with TLS, with the password if any.
func (r *Redis) URL() string {
	u := url.URL{Scheme: "redis", Host: r.Addr()}
	if r.config.TLS != nil {
		u.Scheme = "rediss"
	}
	if r.config.Password != "" {
		u.User = url.UserPassword("", r.config.Password)
	}
	return u.String()
}

// Do runs one command on a connection of its own, and returns the reply as
// [fmt.Sprint] prints it. A null reply is the error [redis.Nil].
func (r *Redis) Do(command ...any) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return r.do(ctx, command...)
}

func (r *Redis) do(ctx context.Context, command ...any) (string, error) {
	client := redis.NewClient(&redis.Options{
		Addr:                  r.Addr(),
		Password:              r.config.Password,
		TLSConfig:             r.config.TLS.Config(),
		Protocol:              2,
		DisableIdentity:       true,
		MaxRetries:            -1,
		DialerRetries:         1,
		ReadTimeout:           -1,
		ContextTimeoutEnabled: true,
	})
	defer client.Close()
	reply, err := client.Do(ctx, command...).Result()
	if err != nil {
		return "", err
	}
	return fmt.Sprint(reply), nil
}

// await repeats a command until its reply holds want at least n times.
func (r *Redis) await(n int, want string, command ...any) error {
	err := poll(context.Background(), func(ctx context.Context) error {
		reply, err := r.do(ctx, command...)
		if err == nil && strings.Count(reply, want) < n {
			return fmt.Errorf("%v: want %d of %q in %q", command, n, want, reply)
		}
		return err
	})
	if err != nil {
		return r.explain(err)
	}
	return nil
}

func (r *Redis) awaitMaster() error {
	return r.await(1, "master_link_status:up", "INFO", "replication")
}
