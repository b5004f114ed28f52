// Package session implements [tiered.Conn] for servers on which a lock is a queue
// of nodes that vanish with their client's session: etcd and ZooKeeper.
//
// It decides everything, and leaves the wire to a [Link]:
//
//	Exec ─▶ the session of the op's lease ─▶ task ─▶ Step, Step, … ─▶ Link
//	        conn.go, session.go              task.go, queue.go
//
// Grants share sessions, so a node does not expire by being forgotten. Hence the
// rule that holds the package together: every node that may exist on a live
// session belongs to a place, every place has a deadline, and the session deletes
// the nodes of places that are overdue.
package session

import (
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A Link is one session on a server. Its methods are called concurrently. They may
// outlast their context, but not the Link.
type Link interface {
	// Extend keeps the session alive, and returns the time before which the server
	// will not expire it. It alone must return when ctx ends.
	Extend(ctx context.Context) (until time.Time, err error)

	// Apply performs the steps and fills in their answers. At most one is a Lift.
	Apply(ctx context.Context, steps []*Step)

	// Watch arranges for [Events.Left] to be called once node has left the lock's
	// queue, or any node if that is empty. The queue was last seen at revision rev.
	// Watch does not block, and reports whether it is too late for that already.
	Watch(lock, node string, rev int64) (late bool)

	// Tidy frees what the Link has kept for reuse and has not used of late.
	Tidy(ctx context.Context)

	// Close stops the Link. With end it also tries to end the session, for as long
	// as ctx lasts. Without, the session must live until it expires.
	Close(ctx context.Context, end bool)
}

// Events is how a [Link] reports what it hears. The methods do not block.
type Events interface {
	tiered.Hints
	// Left says that node has left the lock's queue, or some node if that is empty.
	Left(lock, node string)
	// Missed says that nodes may have left the lock's queue unheard.
	Missed(lock string)
	// Lost says that the session can no longer be relied on.
	Lost()
}

// A Term is what the server granted to a new session.
type Term struct {
	Length time.Duration
	// Since is when the request for the session was sent.
	Since time.Time
}

// A Step is one request to a server, with its answer.
type Step struct {
	Kind StepKind
	// Lock is the escaped key.
	Lock  string
	Owner string
	Share tiered.Share
	// Node is the owner's node, or the one to Check. Enter sets it, on failure too if
	// the node may exist and its name is known.
	Node Node
	// Doubt, with Enter and Leave, says that an earlier one of them went unanswered.
	// The Link finds out what became of that, and keeps it from landing later.
	Doubt bool
	// Shy, with Enter, says that the node is wanted only if the queue is empty. A Link
	// that then creates none leaves Node empty.
	Shy bool
	// Final, with Leave, says that the owner will never Enter again.
	Final bool
	// Value is the argument of Lift and Mark.
	Value int64

	// Err may be [ErrLost], or be made by [Refuse].
	Err error
	// Done says that Check found the node, that Leave deleted it, or that the mark is
	// the owner's.
	Done bool
	// Revoked comes with Done for Check.
	Revoked bool
	// Queue answers Enter and Look. It is in order of arrival.
	Queue []Entry
	// Rev is the server's revision at which Queue was true, or Check was. It rises
	// with each change of the queue.
	Rev int64
	// Offset comes with Queue, and is no older than that.
	Offset int64
}

// A StepKind says what a [Step] does.
type StepKind uint8

const (
	// Enter appends a node to the queue, and reads the queue.
	Enter StepKind = iota + 1
	// Look reads the queue.
	Look
	// Check tests whether a node exists.
	Check
	// Leave deletes the owner's node.
	Leave
	// Lift raises the offset to at least Value. A fence is a revision plus the offset.
	Lift
	// Mark is [tiered.Mark].
	Mark
)

// Silence is how long a server must have said nothing, when a request to it is given up,
// for a Link to prefer another.
const Silence = 500 * time.Millisecond

// ErrLost says that a session has ended.
var ErrLost = errors.New("the session has ended")

// Refuse marks an error as one that repeating the request cannot cure.
func Refuse(err error) error { return refusal{err} }

// Refused reports whether err stems from [Refuse].
func Refused(err error) bool { return errors.As(err, new(refusal)) }

type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }
