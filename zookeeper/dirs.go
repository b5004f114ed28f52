package zookeeper

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// A generation of dirs ends after dirsPeriod, or when it has dirsLimit entries.
	dirsPeriod = 15 * time.Second
	dirsLimit  = 1 << 14
)

// dirs remembers which locks' containers probably exist. Creating a node in a missing
// one would fail the whole transaction.
//
// It also finds the containers that this session made and uses no more. The servers
// sweep only 10,000 a minute, which is less than one client can make.
type dirs struct {
	mu sync.Mutex
	// young and old say of each lock whether this session made its container. Those that
	// go unused for a generation are forgotten, or moved to stale.
	young, old map[string]bool
	since      time.Time
	stale      []string
}

// use reports whether the lock's container is known, and keeps it so.
func (d *dirs) use(lock string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if _, known := d.young[lock]; known {
		return true
	}
	made, known := d.old[lock]
	if known {
		d.put(lock, made)
	}
	return known
}

func (d *dirs) add(lock string, made bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.put(lock, made || d.young[lock] || d.old[lock])
}

func (d *dirs) put(lock string, made bool) {
	delete(d.old, lock)
	if d.young == nil || len(d.young) >= dirsLimit {
		d.age()
	}
	d.young[lock] = made
}

func (d *dirs) age() {
	for lock, made := range d.old {
		// If deleting cannot keep up, the rest is left to the servers.
		if made && len(d.stale) < 4*dirsLimit {
			d.stale = append(d.stale, lock)
		}
	}
	d.young, d.old, d.since = map[string]bool{}, d.young, time.Now()
}

// takeStale returns up to n locks whose containers should be deleted.
func (d *dirs) takeStale(n int) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Since(d.since) >= dirsPeriod {
		d.age()
	}
	n = min(n, len(d.stale))
	taken := slices.Clone(d.stale[:n])
	if d.stale = d.stale[n:]; len(d.stale) == 0 {
		d.stale = nil
	}
	return taken
}

// makeDir sees to it that the lock's container exists. The client cannot create one
// within a transaction.
func (l *link) makeDir(w *wire, lock string) error {
	dir := l.dir(lock)
	err := l.withParents(w, dir, func() error {
		_, err := w.CreateContainer(dir, []byte{}, zk.FlagContainer, l.conn.tier.acl)
		return err
	})
	if err := ignore(err, zk.ErrNodeExists); err != nil {
		return err
	}
	l.dirs.add(lock, err == nil)
	return nil
}

// Tidy implements [session.Link]. A container that is in use cannot be deleted, and one
// that is needed again is made again, so no outcome matters.
func (l *link) Tidy(ctx context.Context) {
	for ctx.Err() == nil {
		w, err := l.connected(ctx)
		if err != nil {
			return
		}
		var writes []write
		for _, lock := range l.dirs.takeStale(maxBatch) {
			writes = append(writes, deletion(l.dir(lock), func(error) {}))
		}
		if len(writes) == 0 {
			return
		}
		w.transact(writes)
	}
}
