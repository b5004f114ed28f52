package testserver

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"
)

const (
	loopback = "127.0.0.1"

	// The kernel gives outgoing connections ports from 32768 up. Below that,
	// none of them can take the port of a server that is down for a restart.
	firstPort = 20000
	lastPort  = 32767
)

var errPortTaken = errors.New("another program took the port")

// A port is a TCP port that is reserved for one server. The reservation is the
// UDP port of the same number: all processes that use this package respect it,
// it outlasts the server's restarts, and it ends with its process.
type port struct {
	number      int
	reservation net.PacketConn
}

func reservePort() (port, error) {
	var err error
	for range 1000 {
		p := port{number: firstPort + rand.IntN(lastPort-firstPort+1)}
		if p.reservation, err = net.ListenPacket("udp", p.addr()); err != nil {
			continue
		}
		if err = p.vacant(); err == nil {
			return p, nil
		}
		p.release()
	}
	return port{}, fmt.Errorf("testserver: no free port: %w", err)
}

func (p port) vacant() error {
	// A child forked now would keep the trial listener open until it execs.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	l, err := net.Listen("tcp", p.addr())
	if err != nil {
		return err
	}
	return l.Close()
}

func (p port) release()       { _ = p.reservation.Close() }
func (p port) String() string { return strconv.Itoa(p.number) }
func (p port) addr() string   { return net.JoinHostPort(loopback, p.String()) }
