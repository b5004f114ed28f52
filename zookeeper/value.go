package zookeeper

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/internal/versioned"
	"github.com/tierlock/tierlock/tiered"
)

// The errors of a [Value], for [errors.Is]. They are those of package dbversion.
var (
	// ErrNotFound means that Get found no value.
	ErrNotFound = commit.ErrNotFound
	// ErrConflict means that writers without the lock came first at every attempt.
	// Nothing was stored.
	ErrConflict = commit.ErrConflict
	// ErrOutcomeUnknown means that the write was sent and not answered. It may have been
	// applied, or be applied yet.
	ErrOutcomeUnknown = commit.ErrOutcomeUnknown
)

// A Value is a T, kept as up to 512 KiB of JSON in one znode. It suits shared
// configuration. It is safe for concurrent use.
type Value[T any] struct {
	value versioned.Value[T]
	conn  *conn
}

// NewValue returns the value at path, on the tier's ensemble. The path must lie outside
// the tier's prefix, and also names the lock in p, whose tiers need not include this one.
// NewValue does no I/O.
func NewValue[T any](t *Tier, p *tiered.Pipeline, path string) (*Value[T], error) {
	if err := versioned.Check(p, path); err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	c, err := t.connect(noHints{})
	switch {
	case err != nil:
		return nil, fmt.Errorf("zookeeper: %w", err)
	case !validPath(path) || strings.HasPrefix(path+"/", t.prefix+"/"):
		return nil, fmt.Errorf("zookeeper: %w: %q must be a path outside the prefix of the locks", tiered.ErrInvalidKey, path)
	}
	return &Value[T]{value: versioned.New[T](p, path, cell{c, path}), conn: c}, nil
}

// Get returns the value, and its version, which counts the writes. It takes no lock.
func (v *Value[T]) Get(ctx context.Context) (value T, version int64, err error) {
	return v.value.Get(ctx)
}

// Update locks the path, reads the value, calls fn, and stores the result unless somebody
// has written meanwhile. In that case it starts over, within the commit settings of the
// path's policy. If there is no value yet, fn gets the zero T.
//
// Nil means stored. Every error but [ErrOutcomeUnknown], fn's included, means not stored.
func (v *Value[T]) Update(ctx context.Context, fn func(*T) error) error {
	return v.value.Update(ctx, fn)
}

// Close ends the use of the value, and its session.
func (v *Value[T]) Close() error { return v.conn.Close() }

type noHints struct{}

func (noHints) Wake(string) {}
func (noHints) WakeAll()    {}

// A cell is a [versioned.Cell] whose stamp is the node's own version, which starts at zero.
type cell struct {
	conn *conn
	path string
}

func (c cell) Load(ctx context.Context) (versioned.State, error) {
	return ask(ctx, c.conn, func(_ *link, w *wire) (versioned.State, error) {
		data, stat, err := w.Get(c.path)
		if err != nil {
			return versioned.State{}, ignore(err, zk.ErrNoNode)
		}
		return versioned.State{Data: data, Version: int64(uint32(stat.Version)) + 1, Stamp: int64(stat.Version)}, nil
	})
}

func (c cell) Swap(ctx context.Context, old versioned.State, data []byte) error {
	_, err := session.Borrow(ctx, c.conn.Conn, func(l *link) (struct{}, error) {
		w, err := l.connected(ctx)
		switch {
		case err != nil:
			return struct{}{}, versioned.Unwritten(err)
		case old.Version == 0:
			err = l.create(w, c.path, data)
		default:
			_, err = w.Set(c.path, data, int32(old.Stamp))
		}
		return struct{}{}, classify(err)
	})
	switch {
	case isConflict(err):
		return commit.ErrConflict
	case session.Refused(err):
		return versioned.Unwritten(err)
	}
	return err
}
