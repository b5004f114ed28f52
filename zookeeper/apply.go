package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/internal/session"
)

// maxRebuilds is how often a node's creation is repeated because its container was swept.
const maxRebuilds = 5

var errSequence = errors.New("the lock's sequence numbers have run out; they start over once its queue is empty")

// Apply implements [session.Link]. An uncontended batch costs one round trip, the second:
//
//  1. side by side: settle doubts, and make the containers that are not known to exist
//  2. in one transaction: create and delete the nodes
//  3. side by side: read the queues that have others in them, and do the remaining steps
func (l *link) Apply(ctx context.Context, steps []*session.Step) {
	w, err := l.connected(ctx)
	if err != nil {
		for _, s := range steps {
			s.Err = err
		}
		return
	}
	if len(l.conn.hosts) > 1 {
		defer w.hangUpOnSilence(ctx)()
	}

	each(filter(steps, l.unprepared), func(s *session.Step) { s.Err = l.prepare(w, s) })
	var writes []write
	for _, s := range steps {
		switch {
		case s.Err != nil:
		case s.Kind == session.Enter && s.Queue == nil:
			writes = append(writes, l.enter(w, s))
		case s.Kind == session.Leave && s.Node.Name != "":
			writes = append(writes, l.leave(s))
		}
	}
	w.transact(writes)
	each(filter(steps, unfinished), func(s *session.Step) { s.Err = l.finish(w, s) })

	var offset int64
	if slices.ContainsFunc(steps, func(s *session.Step) bool { return s.Queue != nil }) {
		offset, err = l.readOffset(w)
	}
	for _, s := range steps {
		if s.Err == nil && s.Queue != nil {
			s.Offset, s.Err = offset, err
		}
		if errors.Is(s.Err, zk.ErrSessionMoved) {
			w.cut() // A handshake that was given up has reached another server.
		}
		s.Err = classify(s.Err)
	}
}

func filter(steps []*session.Step, keep func(*session.Step) bool) []*session.Step {
	var kept []*session.Step
	for _, s := range steps {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

func (l *link) unprepared(s *session.Step) bool {
	switch s.Kind {
	case session.Enter:
		return s.Doubt || !l.dirs.use(s.Lock)
	case session.Leave:
		return s.Node.Name == ""
	default:
		return false
	}
}

func (l *link) prepare(w *wire, s *session.Step) error {
	// A request goes unanswered only if its wire breaks, and the log-in on the next wire
	// has settled it. So the queue tells the truth.
	if s.Doubt {
		if err := l.look(w, s); err != nil {
			return err
		}
		if s.Node = findOwner(s.Queue, s.Owner); s.Kind == session.Enter && s.Node.Name != "" {
			return l.vet(w, s)
		}
		s.Queue = nil
	}
	if s.Kind == session.Enter {
		return l.makeDir(w, s.Lock)
	}
	return nil
}

// enter creates a node. Touching its parent in the same transaction returns the number
// of its children and the transaction's zxid, so a lone node needs no listing.
func (l *link) enter(w *wire, s *session.Step) write {
	s.Node = session.Node{}
	rebuilds := 0
	return write{
		ops: []any{
			&zk.CreateRequest{Path: l.node(s.Lock, stem(s.Owner, s.Share)), Data: []byte{}, Acl: l.conn.tier.acl, Flags: zk.FlagEphemeralSequential},
			&zk.SetDataRequest{Path: l.dir(s.Lock), Data: []byte{}, Version: -1},
		},
		done: func(replies []zk.MultiResponse, err error) (again bool) {
			if errors.Is(err, zk.ErrNoNode) && rebuilds < maxRebuilds {
				rebuilds++
				s.Err = l.makeDir(w, s.Lock)
				return s.Err == nil
			}
			if s.Err = err; err != nil {
				return false
			}
			entry, _, _ := parseName(path.Base(replies[0].String))
			s.Node = entry.Node
			if parent := replies[1].Stat; parent.NumChildren == 1 {
				s.Queue, s.Rev = []session.Entry{entry}, parent.Mzxid
			}
			s.Err = l.vet(w, s)
			return false
		},
	}
}

// vet backs out of a queue whose order can no longer be trusted. The last to do so
// deletes the container, and with it the counter.
func (l *link) vet(w *wire, s *session.Step) error {
	if s.Node.Seq <= maxSeq {
		return nil
	}
	if err := ignore(w.Delete(l.node(s.Lock, s.Node.Name), -1), zk.ErrNoNode); err != nil {
		return err
	}
	s.Node = session.Node{}
	return errors.Join(errSequence, ignore(w.Delete(l.dir(s.Lock), -1), zk.ErrNoNode, zk.ErrNotEmpty))
}

func (l *link) leave(s *session.Step) write {
	return deletion(l.node(s.Lock, s.Node.Name), func(err error) {
		if s.Done, s.Err = err == nil, ignore(err, zk.ErrNoNode); s.Err == nil {
			s.Node = session.Node{}
		}
	})
}

func unfinished(s *session.Step) bool {
	return s.Err == nil && s.Kind != session.Leave && s.Queue == nil
}

func (l *link) finish(w *wire, s *session.Step) error {
	switch s.Kind {
	case session.Check:
		exists, stat, err := w.Exists(l.node(s.Lock, s.Node.Name))
		s.Done = err == nil && exists
		s.Revoked = s.Done && stat.Version > 0
		return err
	case session.Lift:
		_, err := l.raise(w, l.offset(), s.Value, session.FormatNumber(s.Value))
		return err
	case session.Mark:
		record, err := l.raise(w, l.mark(s.Lock), s.Value, session.FormatMark(s.Value, s.Owner))
		s.Done = session.Marked(s, record)
		return err
	default:
		return l.look(w, s)
	}
}

// look reads a queue. A server that lags behind may still show nodes that have left, but
// it shows all that came before this session's own.
func (l *link) look(w *wire, s *session.Step) error {
	children, stat, err := w.Children(l.dir(s.Lock))
	if err != nil {
		return ignore(err, zk.ErrNoNode)
	}
	s.Queue, s.Rev = queueOf(children), stat.Pzxid
	return nil
}

// raise stores record, which holds n, unless the node holds n or more. It returns what
// the node holds afterwards.
func (l *link) raise(w *wire, path string, n int64, record string) ([]byte, error) {
	for {
		stored, old, version, err := w.readNumber(path)
		switch {
		case errors.Is(err, zk.ErrNoNode):
			err = l.create(w, path, []byte(record))
		case err != nil || stored >= n:
			return old, err
		default:
			_, err = w.Set(path, []byte(record), version)
		}
		if !isConflict(err) {
			return []byte(record), err
		}
	}
}

// isConflict reports whether a conditional write failed because another came first.
func isConflict(err error) bool {
	return errors.Is(err, zk.ErrBadVersion) || errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zk.ErrNoNode)
}

// create makes a persistent node, and the ancestors that it lacks.
func (l *link) create(w *wire, path string, data []byte) error {
	return l.withParents(w, path, func() error {
		_, err := w.Create(path, data, zk.FlagPersistent, l.conn.tier.acl)
		return err
	})
}

// withParents calls create, and once more if it has had to make the node's parent.
func (l *link) withParents(w *wire, node string, create func() error) error {
	err := create()
	if parent := path.Dir(node); errors.Is(err, zk.ErrNoNode) && parent != "/" {
		if err := ignore(l.create(w, parent, []byte{}), zk.ErrNodeExists); err != nil {
			return fmt.Errorf("creating %s: %w", parent, err)
		}
		return create()
	}
	return err
}
