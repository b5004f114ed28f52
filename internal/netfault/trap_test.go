package netfault_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
)

var commit = netfault.Contains("COMMIT")

func awaitSprung(t *testing.T, trap *netfault.Trap) {
	t.Helper()
	select {
	case <-trap.Sprung():
	case <-time.After(patience):
		t.Fatal("the trap caught nothing")
	}
}

func TestDropReplyCatchesOneReply(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	otherClient, otherServer := r.connect()
	trap := r.DropReply(commit)
	relay(client, server, "begin")
	relay(server, client, "ok")
	relay(client, server, "commit")
	relay(otherServer, otherClient, "not the reply")

	server.send("ok")
	client.expectClosed()
	awaitSprung(t, trap)

	relay(otherClient, otherServer, "commit")
	relay(otherServer, otherClient, "ok")
}

func TestDropRequestHidesItFromTheServer(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	trap := r.DropRequest(commit)
	client.send("COMMIT")
	server.expectClosed()
	client.expectClosed()
	awaitSprung(t, trap)
}

func TestDelayReplyKeepsTheOrder(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	trap := r.DelayReply(commit, netfault.Forever)
	relay(client, server, "COMMIT")
	server.send("first ")
	awaitSprung(t, trap)
	server.send("second")
	client.expectSilence()

	trap.Release()
	client.expect("first second")
}

func TestDelayEndsByItself(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.DelayRequest(commit, moment)
	start := time.Now()
	relay(client, server, "COMMIT")
	require.GreaterOrEqual(t, time.Since(start), moment)
}

func TestDelayedRequestOutlivesItsSender(t *testing.T) {
	for name, leave := range map[string]func(end, *netfault.Trap){
		"client hangs up": func(client end, _ *netfault.Trap) { client.Close() },
		"proxy hangs up":  func(client end, trap *netfault.Trap) { trap.HangUp(); client.expectClosed() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			client, server := r.connect()
			trap := r.DelayRequest(commit, netfault.Forever)
			client.send("COMMIT")
			awaitSprung(t, trap)
			leave(client, trap)
			server.send("a push that nobody reads")
			server.expectSilence()

			trap.Release()
			server.expect("COMMIT")
			server.expectClosed()
		})
	}
}

func TestReleaseDisarms(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.DropRequest(commit).Release()
	relay(client, server, "COMMIT")
}

func TestTrapsTakeTurns(t *testing.T) {
	r := newRig(t)
	for _, trap := range []*netfault.Trap{r.DropRequest(commit), r.DropRequest(commit)} {
		client, _ := r.connect()
		client.send("COMMIT")
		awaitSprung(t, trap)
	}
}

func TestCount(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	commits := r.Count(commit)
	for _, request := range []string{"BEGIN", "COMMIT", "BEGIN", "commit", "ROLLBACK"} {
		relay(client, server, request)
		relay(server, client, "COMMIT in a reply")
	}
	require.Equal(t, 2, commits.Load())
	require.Equal(t, 5, r.Requests())
}
