// Package versioned is the commit tier for one small value in a store that can compare
// and set: lock, read, run the function, write if unchanged, and otherwise start over.
package versioned

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/tiered"
)

// MaxSize is the most bytes of JSON in a value. It is half of what ZooKeeper takes.
const MaxSize = 512 << 10

// A Cell is where a value is stored. Its methods return when their context ends.
type Cell interface {
	// Load returns the latest state.
	Load(ctx context.Context) (State, error)
	// Swap stores data, provided that the cell is still as Load found it. It returns
	// [commit.ErrConflict] if it is not, and an error made by [Unwritten] for any other
	// failure that surely left the cell alone.
	Swap(ctx context.Context, old State, data []byte) error
}

// A State is what a [Cell] held.
type State struct {
	Data []byte
	// Version counts the writes. It is zero if there is no value.
	Version int64
	// Stamp is for the Cell to tell states apart, if Version does not do.
	Stamp int64
}

// Unwritten marks the error of a Swap that was not applied, and never will be.
func Unwritten(err error) error { return unwritten{err} }

type unwritten struct{ error }

func (u unwritten) Unwrap() error { return u.error }

// A Value is a T in a Cell, under the lock of the same key.
type Value[T any] struct {
	pipeline *tiered.Pipeline
	key      string
	cell     Cell
}

// Check says why there can be no value under the lock of key.
func Check(p *tiered.Pipeline, key string) error {
	switch {
	case p == nil:
		return errors.New("the pipeline is nil")
	case key == "" || len(key) > tiered.MaxKeyLen:
		return fmt.Errorf("%w: it has %d bytes, and must have 1 to %d", tiered.ErrInvalidKey, len(key), tiered.MaxKeyLen)
	}
	return nil
}

// New returns a value. The pipeline and the key must have passed [Check].
func New[T any](p *tiered.Pipeline, key string, cell Cell) Value[T] {
	return Value[T]{pipeline: p, key: key, cell: cell}
}

// Get returns the value and its version, within the commit timeout of the key's policy.
func (v Value[T]) Get(ctx context.Context) (T, int64, error) {
	ctx, cancel := context.WithTimeout(ctx, v.pipeline.Policy(v.key).Commit.Timeout)
	defer cancel()
	value, state, err := v.load(ctx)
	if err == nil && state.Version == 0 {
		err = v.failure(commit.ErrNotFound, nil)
	}
	return value, state.Version, err
}

// Update runs fn on the value under its lock, and stores the result.
func (v Value[T]) Update(ctx context.Context, fn func(*T) error) (err error) {
	ctx, call := v.pipeline.Begin(ctx, "Update", v.key)
	defer func() { call.End(ctx, err) }()

	lease, err := v.pipeline.Lock(ctx, v.key, tiered.ForCommit(nil))
	if err != nil {
		return err
	}
	// The comparison has decided the outcome, whatever became of the lock.
	defer func() { _ = lease.Unlock() }()
	return commit.Retry(lease.Context(), v.pipeline, v.key, func(ctx context.Context, _ int) error {
		return v.attempt(ctx, fn)
	})
}

func (v Value[T]) attempt(ctx context.Context, fn func(*T) error) error {
	value, state, err := v.load(ctx)
	if err != nil {
		return err
	}
	if err := fn(&value); err != nil {
		return err
	}
	data, err := json.Marshal(&value)
	switch {
	case err != nil:
		return fmt.Errorf("tierlock: value %.80q: %w", v.key, err)
	case len(data) > MaxSize:
		return fmt.Errorf("tierlock: value %.80q has %d bytes of JSON, and may have %d", v.key, len(data), MaxSize)
	case ctx.Err() != nil:
		return ctx.Err()
	}

	switch err := v.cell.Swap(ctx, state, data); {
	case err == nil:
		return nil
	case errors.Is(err, commit.ErrConflict):
		return commit.Conflict(nil)
	case errors.As(err, new(unwritten)):
		return v.failure(tiered.ErrUnavailable, err)
	default:
		return commit.Unknown(v.key, err)
	}
}

func (v Value[T]) load(ctx context.Context) (value T, state State, err error) {
	state, err = v.cell.Load(ctx)
	switch {
	case err == nil:
	case ctx.Err() != nil:
		return value, State{}, commit.Expired(ctx, v.key)
	case errors.Is(err, tiered.ErrClosed):
		return value, State{}, v.failure(tiered.ErrClosed, nil)
	default:
		return value, State{}, v.failure(tiered.ErrUnavailable, err)
	}
	// An operator may have stored a file from any editor, or made an empty node.
	if data := bytes.TrimSpace(bytes.TrimPrefix(state.Data, []byte("\ufeff"))); len(data) > 0 {
		if err := json.Unmarshal(data, &value); err != nil {
			return *new(T), State{}, fmt.Errorf("tierlock: value %.80q is not the JSON of a %T: %w", v.key, value, err)
		}
	}
	return value, state, nil
}

func (v Value[T]) failure(kind, cause error) error {
	return &tiered.Error{Key: v.key, Tier: commit.Tier, Kind: kind, Cause: cause}
}
