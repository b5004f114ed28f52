package zookeeper

import (
	"errors"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/internal/session"
)

// Watch implements [session.Link]. A watch cannot be removed, so each path gets one at a
// time, and only while its node exists.
func (l *link) Watch(lock, node string, rev int64) (late bool) {
	l.mu.Lock()
	w := l.wire
	l.mu.Unlock()
	path := l.dir(lock)
	if node != "" {
		path = l.node(lock, node)
	}
	if w.setWatched(path, true) {
		return false
	}
	l.spawn(func() {
		var err error
		var stat *zk.Stat
		if node != "" {
			_, _, _, err = w.GetW(path)
		} else {
			_, stat, _, err = w.ChildrenW(path)
		}
		// After any other failure, the next wire or the timed re-check wakes the waiter.
		if err != nil {
			w.setWatched(path, false)
		}
		if errors.Is(err, zk.ErrNoNode) || stat != nil && stat.Pzxid != rev {
			l.events.Left(lock, node)
		}
	})
	return false
}

// setWatched returns the earlier setting.
func (w *wire) setWatched(path string, watched bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	was := w.watched[path]
	if watched {
		w.watched[path] = true
	} else {
		delete(w.watched, path)
	}
	return was
}

// notified runs before the client takes in any reply that came after the event.
func (l *link) notified(w *wire, e zk.Event) {
	if e.Path == l.offset() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.offsetKnown = false
		w.changes++
		return
	}
	// A node that has only changed wakes its waiter too, who then watches it again.
	w.setWatched(e.Path, false)
	l.events.Left(l.split(e.Path))
}

// readOffset returns an offset that is no older than any reply received so far. It needs
// no round trip as a rule, because a server tells of a change to a watched node before it
// shows anything that came later.
func (l *link) readOffset(w *wire) (int64, error) {
	w.mu.Lock()
	offset, known, changes := w.offset, w.offsetKnown, w.changes
	w.mu.Unlock()
	if known {
		return offset, nil
	}

	exists, _, _, err := w.ExistsW(l.offset())
	if err == nil && exists {
		offset, _, _, err = w.readNumber(l.offset())
	} else {
		offset = 0
	}
	if err != nil {
		return 0, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changes == changes {
		w.offset, w.offsetKnown = offset, true
	}
	return offset, nil
}

// readNumber reads the offset or a mark.
func (w *wire) readNumber(path string) (n int64, record []byte, version int32, err error) {
	record, stat, err := w.Get(path)
	if err != nil {
		return 0, nil, 0, err
	}
	n, err = session.ParseNumber(path, record)
	return n, record, stat.Version, err
}
