package netfault_test

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/internal/netfault"
)

const (
	patience = time.Minute           // for what must happen
	moment   = 50 * time.Millisecond // for what must not
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a proxy in front of a listener, so that a test plays both sides.
type rig struct {
	*netfault.Proxy
	tb       testing.TB
	listener net.Listener
}

func newRig(tb testing.TB) rig {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(tb, err)
	tb.Cleanup(func() { listener.Close() })
	return rig{netfault.New(tb, listener.Addr().String()), tb, listener}
}

func (r rig) connect() (client, server end) {
	r.tb.Helper()
	client = r.end(net.Dial("tcp", r.Addr()))
	return client, r.end(r.listener.Accept())
}

func (r rig) end(conn net.Conn, err error) end {
	r.tb.Helper()
	require.NoError(r.tb, err)
	r.tb.Cleanup(func() { conn.Close() })
	return end{conn, r.tb}
}

type end struct {
	net.Conn
	tb testing.TB
}

func (e end) send(text string) {
	e.tb.Helper()
	_, err := io.WriteString(e, text)
	require.NoError(e.tb, err)
}

func (e end) read(n int, wait time.Duration) (string, error) {
	_ = e.SetReadDeadline(time.Now().Add(wait))
	buf := make([]byte, n)
	n, err := io.ReadFull(e, buf)
	return string(buf[:n]), err
}

func (e end) expect(text string) {
	e.tb.Helper()
	got, err := e.read(len(text), patience)
	require.NoError(e.tb, err)
	require.Equal(e.tb, text, got)
}

func (e end) expectSilence() {
	e.tb.Helper()
	_, err := e.read(1, moment)
	require.ErrorIs(e.tb, err, os.ErrDeadlineExceeded)
}

func (e end) expectClosed() {
	e.tb.Helper()
	_, err := e.read(1, patience)
	require.Error(e.tb, err)
	require.NotErrorIs(e.tb, err, os.ErrDeadlineExceeded)
}

func relay(from, to end, text string) {
	from.tb.Helper()
	from.send(text)
	to.expect(text)
}

func TestStreamsArriveIntact(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	source := rand.NewChaCha8([32]byte{1})
	want := make([]byte, 4<<20)
	_, _ = source.Read(want)

	var writers sync.WaitGroup
	defer writers.Wait()
	writers.Go(func() {
		random := rand.New(source)
		for rest := want; len(rest) > 0; {
			// Latency that falls must not let a chunk overtake another.
			r.SetLatency(time.Duration(random.IntN(2000)) * time.Microsecond)
			r.Hold(netfault.Direction(random.IntN(4)))
			n, _ := client.Write(rest[:min(len(rest), 1+random.IntN(50_000))])
			r.Heal()
			rest = rest[max(n, 1):]
		}
	})
	writers.Go(func() { _, _ = io.CopyN(server, server, int64(len(want))) })

	got, err := client.read(len(want), patience)
	require.NoError(t, err)
	require.True(t, bytes.Equal(want, []byte(got)))
}

func TestLatencyAppliesEachWay(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.SetLatency(moment)
	for _, way := range [][2]end{{client, server}, {server, client}} {
		start := time.Now()
		relay(way[0], way[1], "x")
		require.GreaterOrEqual(t, time.Since(start), moment)
	}
}

func TestLatencyOfChunksOverlaps(t *testing.T) {
	const chunks, latency = 400, 300 * time.Millisecond // in series, twice our patience
	r := newRig(t)
	client, server := r.connect()
	r.SetLatency(latency)
	for i := range chunks {
		client.send("x")
		for r.Requests() <= i {
			time.Sleep(10 * time.Microsecond)
		}
	}
	_, err := server.read(chunks, patience)
	require.NoError(t, err)
}

func TestHoldKeepsTrafficUntilHealed(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Hold(netfault.ToServer)
	relay(server, client, "the other way is open")
	client.send("late")
	require.NoError(t, client.Close())
	server.expectSilence()

	r.Heal()
	server.expect("late")
	server.expectClosed()
}

func TestHoldCoversNewConnections(t *testing.T) {
	r := newRig(t)
	r.Hold(netfault.Both)
	client, server := r.connect()
	server.send("greeting")
	client.expectSilence()
	r.Heal()
	client.expect("greeting")
}

func TestDiscardLeavesNoHoleInAStream(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	idleClient, idleServer := r.connect()
	r.Discard(netfault.Both)
	// More than the proxy and the kernel can buffer, so some of it was discarded.
	_, err := client.Write(make([]byte, 64<<20))
	require.NoError(t, err)
	server.expectSilence()

	r.Heal()
	server.expectClosed()
	client.expectClosed()
	relay(idleClient, idleServer, "lost nothing")
}

func TestDiscardHidesAHangUp(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Discard(netfault.Both)
	require.NoError(t, client.Close())
	server.expectSilence()
	r.Heal()
	server.expectClosed()
}

func TestCutClosesBothSides(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	require.Equal(t, 1, r.Conns())
	r.Cut()
	client.expectClosed()
	server.expectClosed()
	require.Eventually(t, func() bool { return r.Conns() == 0 }, patience, time.Millisecond)

	client, server = r.connect()
	relay(client, server, "again")
}

func TestRefuseSparesOpenConnections(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Refuse()
	if conn, err := net.Dial("tcp", r.Addr()); err == nil { // the reset may overtake the dial
		r.end(conn, nil).expectClosed()
	}
	relay(client, server, "still here")

	r.Heal()
	client, server = r.connect()
	relay(client, server, "welcome")
}

func TestUnreachableServerClosesTheClient(t *testing.T) {
	r := newRig(t)
	require.NoError(t, r.listener.Close())
	r.end(net.Dial("tcp", r.Addr())).expectClosed()
}

func TestCloseEndsEveryWait(t *testing.T) {
	r := newRig(t)
	trapped, _ := r.connect()
	trap := r.DelayRequest(netfault.Any, netfault.Forever)
	trapped.send("x")
	awaitSprung(t, trap)

	delayed, _ := r.connect()
	r.SetLatency(time.Hour)
	delayed.send("x")
	require.Eventually(t, func() bool { return r.Requests() == 2 }, patience, time.Millisecond)

	r.Close()
	trapped.expectClosed()
	delayed.expectClosed()
}

// BenchmarkRoundTrip shows how precise the latency is.
func BenchmarkRoundTrip(b *testing.B) {
	for _, latency := range []time.Duration{0, 500 * time.Microsecond} {
		b.Run(latency.String(), func(b *testing.B) {
			r := newRig(b)
			client, server := r.connect()
			r.SetLatency(latency)
			var trips []time.Duration
			for b.Loop() {
				start := time.Now()
				relay(client, server, "ping")
				relay(server, client, "pong")
				trips = append(trips, time.Since(start))
			}
			slices.Sort(trips)
			b.ReportMetric(float64(trips[len(trips)/2]), "p50-ns")
			b.ReportMetric(float64(trips[len(trips)*99/100]), "p99-ns")
		})
	}
}
