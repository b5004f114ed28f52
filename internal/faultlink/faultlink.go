// Package faultlink gives the conformance suite its network faults, by way of
// package netfault.
//
//	locktest.Run(t, locktest.Harness{Open: open, Address: srv.URL(), Link: faultlink.Via(srv.Addr())})
package faultlink

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/netfault"
	"github.com/tierlock/tierlock/locktest"
)

// Via returns a value for [locktest.Harness.Link]. It starts a proxy to each of
// servers, given as host:port, and puts it in the server's place in the address.
func Via(servers ...string) func(*testing.T, string) (string, locktest.Faults) {
	// Longest first, in case one port is the start of another.
	servers = slices.SortedFunc(slices.Values(servers), func(a, b string) int { return len(b) - len(a) })
	return func(t *testing.T, address string) (string, locktest.Faults) {
		t.Helper()
		var f faults
		var pairs []string
		for _, server := range servers {
			require.Contains(t, address, server, "clients would bypass the proxy")
			proxy := netfault.New(t, server)
			f.proxies = append(f.proxies, proxy)
			pairs = append(pairs, server, proxy.Addr())
		}
		return strings.NewReplacer(pairs...).Replace(address), &f
	}
}

// faults is used from one goroutine, its test's.
type faults struct {
	proxies []*netfault.Proxy
	traps   []*netfault.Trap
}

// Partition holds traffic rather than discarding it. That is the harsher fault:
// requests that their senders have given up still land when it ends.
func (f *faults) Partition() {
	for _, p := range f.proxies {
		p.Hold(netfault.Both)
	}
}

func (f *faults) DropReply() func() bool {
	var traps []*netfault.Trap
	for _, p := range f.proxies {
		traps = append(traps, p.DropReply(netfault.Any))
	}
	f.traps = append(f.traps, traps...)
	return func() bool { return slices.ContainsFunc(traps, sprung) }
}

func sprung(t *netfault.Trap) bool {
	select {
	case <-t.Sprung():
		return true
	default:
		return false
	}
}

func (f *faults) Delay(d time.Duration) {
	for _, p := range f.proxies {
		p.SetLatency(d)
	}
}

func (f *faults) Cut() {
	for _, p := range f.proxies {
		p.Cut()
	}
}

func (f *faults) Heal() {
	for _, t := range f.traps {
		t.Release()
	}
	f.traps = nil
	f.Delay(0)
	for _, p := range f.proxies {
		p.Heal()
	}
}
