package zookeeper

import (
	"bufio"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A ticket names a session. One without an id asks for a new session.
type ticket struct {
	length   time.Duration
	id       uint64
	password [16]byte
}

// Both packets of ZooKeeper's handshake end in a ticket:
//
//	request:  size(4) version(4) zxid(8)  length(4) id(8) 16(4) password(16)
//	reply:    size(4) version(4)          length(4) id(8) 16(4) password(16)
const (
	requestHead = 16
	replyHead   = 8
	ticketSize  = 32
)

func (t ticket) encode(b []byte) {
	binary.BigEndian.PutUint32(b, uint32(t.length.Milliseconds()))
	binary.BigEndian.PutUint64(b[4:], t.id)
	copy(b[16:], t.password[:])
}

func decodeTicket(b []byte) ticket {
	return ticket{
		length:   time.Duration(binary.BigEndian.Uint32(b)) * time.Millisecond,
		id:       binary.BigEndian.Uint64(b[4:]),
		password: [16]byte(b[16:]),
	}
}

var errNotZooKeeper = errors.New("the answer is not ZooKeeper's")

// A socket is what package zk gets in place of the network. That package neither tells
// the length that a session was granted nor takes up an existing one, so the socket
// writes the ticket into the handshake, and reads the server's out of it.
//
// Package zk makes the handshake on one goroutine, before any other use.
type socket struct {
	net.Conn
	reader *bufio.Reader
	asked  ticket
	spoken bool
	// received counts bytes.
	received atomic.Int64

	// greeted is closed once granted or err is set.
	greeted chan struct{}
	once    sync.Once
	granted ticket
	err     error
}

func newSocket(c net.Conn, asked ticket) *socket {
	return &socket{Conn: c, reader: bufio.NewReaderSize(c, 32<<10), asked: asked, greeted: make(chan struct{})}
}

func (s *socket) Write(p []byte) (int, error) {
	if !s.spoken {
		s.spoken = true
		s.asked.encode(p[requestHead:])
	}
	return s.Conn.Write(p)
}

func (s *socket) Read(p []byte) (int, error) {
	if s.once.Do(s.greet); s.err != nil {
		return 0, s.err
	}
	n, err := s.reader.Read(p)
	s.received.Add(int64(n))
	return n, err
}

func (s *socket) greet() {
	defer close(s.greeted)
	reply, err := s.reader.Peek(replyHead + ticketSize)
	switch {
	case err != nil:
		s.err = err
	case binary.BigEndian.Uint32(reply) > 2*(replyHead+ticketSize):
		s.err = errNotZooKeeper // Package zk would make room for whatever size it read.
	default:
		s.granted = decodeTicket(reply[replyHead:])
	}
}
