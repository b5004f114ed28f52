package etcd

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"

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

// A Value is a T, kept as up to 512 KiB of JSON in one etcd key. It suits shared
// configuration. It is safe for concurrent use.
type Value[T any] struct {
	value versioned.Value[T]
	cell  *cell
	done  func() error
}

// NewValue returns the value in key, on the tier's cluster. The key must lie outside the
// tier's prefix, and also names the lock in p, whose tiers need not include this one.
// NewValue does no I/O.
func NewValue[T any](t *Tier, p *tiered.Pipeline, key string) (*Value[T], error) {
	if err := versioned.Check(p, key); err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	if t != nil && strings.HasPrefix(key, t.prefix) {
		return nil, fmt.Errorf("etcd: %w: %q lies under the prefix of the locks", tiered.ErrInvalidKey, key)
	}
	client, done, err := t.dial()
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	c := &cell{client: client, key: key}
	return &Value[T]{value: versioned.New[T](p, key, c), cell: c, done: done}, nil
}

// Get returns the value, and its version, which counts the writes. It takes no lock.
func (v *Value[T]) Get(ctx context.Context) (value T, version int64, err error) {
	return v.value.Get(ctx)
}

// Update locks the key, reads the value, calls fn, and stores the result unless somebody
// has written meanwhile. In that case it starts over, within the commit settings of the
// key's policy. If there is no value yet, fn gets the zero T.
//
// Nil means stored. Every error but [ErrOutcomeUnknown], fn's included, means not stored.
func (v *Value[T]) Update(ctx context.Context, fn func(*T) error) error {
	return v.value.Update(ctx, fn)
}

// Close ends the use of the value, and closes the client that it made for a tier from
// [Open].
func (v *Value[T]) Close() error {
	v.cell.closed.Store(true)
	return v.done()
}

// A cell is a [versioned.Cell] whose stamp is the key's last revision. Unlike its
// version, that does not start over when the key is deleted and made again.
type cell struct {
	client *clientv3.Client
	key    string
	closed atomic.Bool
}

func (c *cell) Load(ctx context.Context) (versioned.State, error) {
	if c.closed.Load() {
		return versioned.State{}, tiered.ErrClosed
	}
	resp, err := c.client.Get(ctx, c.key)
	if err != nil || len(resp.Kvs) == 0 {
		return versioned.State{}, classify(err)
	}
	kv := resp.Kvs[0]
	return versioned.State{Data: kv.Value, Version: kv.Version, Stamp: kv.ModRevision}, nil
}

func (c *cell) Swap(ctx context.Context, old versioned.State, data []byte) error {
	if c.closed.Load() {
		return versioned.Unwritten(tiered.ErrClosed)
	}
	resp, err := c.client.Txn(ctx).
		If(clientv3.Compare(clientv3.ModRevision(c.key), "=", old.Stamp)).
		Then(clientv3.OpPut(c.key, string(data))).
		Commit()
	switch err = classify(err); {
	case session.Refused(err):
		return versioned.Unwritten(err)
	case err == nil && !resp.Succeeded:
		return commit.ErrConflict
	}
	return err
}
