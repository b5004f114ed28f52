package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/testserver"
)

func TestMain(m *testing.M) { testserver.Main(m) }

func TestServesUntilInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	r, w := io.Pipe()
	done := make(chan error, 1)
	go func() {
		done <- run(ctx, nil, w)
		w.Close()
	}()

	var out string
	for lines := bufio.NewScanner(r); !strings.Contains(out, "Ctrl-C"); out += lines.Text() + "\n" {
		if !lines.Scan() {
			testserver.Check(t, <-done)
			t.Fatalf("ended early, after:\n%s", out)
		}
	}
	urls := regexp.MustCompile(`go run ./examples/payment -redis '(redis://.+)' -db '(mysql://.+)'`).FindStringSubmatch(out)
	require.NotNil(t, urls, out)
	var conns []net.Conn
	for _, raw := range urls[1:] {
		u, err := url.Parse(raw)
		require.NoError(t, err)
		conn, err := net.Dial("tcp", u.Host)
		require.NoError(t, err)
		defer conn.Close()
		conns = append(conns, conn)
	}

	interrupt()
	require.NoError(t, <-done)
	for _, conn := range conns {
		require.NoError(t, conn.SetDeadline(time.Now().Add(5*time.Second)))
		_, err := io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, "the server still runs")
	}
}

func TestUnknownServerStartsNothing(t *testing.T) {
	var out strings.Builder
	err := run(t.Context(), []string{"redis", "mongo"}, &out)
	require.EqualError(t, err, `unknown server "mongo": choose from etcd, mysql, postgres, redis, zookeeper`)
	require.Empty(t, out.String())
}
