package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// lookInterval is how often the file is read. New content counts once two looks in
	// a row have found it.
	lookInterval = 250 * time.Millisecond
	// doubtDelay is how much longer content must last if it may be a fragment.
	doubtDelay = 2 * time.Second
	// retryInterval is how often a reload that waits for old leases is tried again.
	retryInterval = time.Second
)

// A ReloadFunc is told the outcome of each change to a policy file. With an error,
// the change was refused, and inForce is what it was before. Calls come one at a
// time, and the file is not read during one.
type ReloadFunc func(inForce *policy.Set, err error)

// Watch gives p the policies of the file at path, now and whenever the file changes,
// until p is closed. It is for a pipeline that the program has built itself, with
// [policy.Load] on the same file. It opens none of the file's backends.
//
// The file may be rewritten, renamed over, or swapped through symbolic links as
// Kubernetes does. If it is missing, bad, empty or half-written, changes its
// backends, or is refused by [tiered.Pipeline.SetPolicies], the old policies stay in
// force. A change that fails with [tiered.ErrPoliciesInUse] is tried again until it
// succeeds.
//
// Watch returns the outcome of the first reading, and watches only if that is nil.
// Later outcomes go to onReload or, if that is nil, to [slog.Default].
func Watch(p *tiered.Pipeline, path string, onReload ReloadFunc) error {
	w, err := newWatcher(path)
	if err != nil {
		return err
	}
	if err := p.SetPolicies(w.inForce.Policies); err != nil {
		return err
	}
	if onReload == nil {
		onReload = logReloads(slog.Default(), path)
	}
	go w.run(p, onReload)
	return nil
}

func logReloads(logger *slog.Logger, path string) ReloadFunc {
	return func(inForce *policy.Set, err error) {
		if err != nil {
			logger.Error("tierlock: reload refused, the old policies stay in force", "file", path, "hash", inForce.Hash(), "error", err)
			return
		}
		logger.Info("tierlock: policies reloaded", "file", path, "hash", inForce.Hash())
	}
}

// A watcher compares the file's content from look to look. Unlike notifications or
// time stamps, that works behind any chain of links, on network mounts, and when the
// folder itself is replaced.
type watcher struct {
	name    string // as the user spelled it
	path    string // absolute, in case the program changes its directory
	inForce *policy.File

	// last is the latest reading, and spare is room for the next.
	last, spare *reading
	// due is when to act on last, or zero once that is done.
	due time.Time
	// doubted says that last has been given doubtDelay, and deferred that it has been
	// reported as waiting for old leases.
	doubted, deferred bool
}

func newWatcher(name string) (*watcher, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return nil, fmt.Errorf("policy file: %w", err)
	}
	w := &watcher{name: name, path: path, last: new(reading), spare: new(reading)}
	w.last.take(path)
	w.inForce, err = w.last.parse(name)
	return w, err
}

func (w *watcher) run(p *tiered.Pipeline, report ReloadFunc) {
	for {
		// Not a ticker: after a stall, two looks must still be an interval apart.
		select {
		case <-p.Done():
			return
		case <-time.After(lookInterval):
		}
		w.spare.take(w.path)
		switch now := time.Now(); {
		case !w.spare.equal(w.last):
			w.last, w.spare = w.spare, w.last
			w.due, w.doubted, w.deferred = now, false, false
		case !w.due.IsZero() && !now.Before(w.due):
			w.due = time.Time{}
			if delay := w.reload(p, report); delay > 0 {
				w.due = now.Add(delay)
			}
		}
	}
}

// reload acts on the last reading. It returns when to do so again, or zero.
func (w *watcher) reload(p *tiered.Pipeline, report ReloadFunc) (again time.Duration) {
	next, doubt, err := w.candidate()
	if err == nil {
		if doubt && !w.doubted {
			w.doubted = true
			return doubtDelay
		}
		err = p.SetPolicies(next.Policies)
	}
	switch {
	case err == nil:
		w.inForce = next
	case errors.Is(err, tiered.ErrClosed):
		return 0
	case errors.Is(err, tiered.ErrPoliciesInUse):
		if again = retryInterval; w.deferred {
			return again
		}
		w.deferred = true
	}
	report(p.Policies(), err)
	return again
}

// candidate returns the last reading as a file that could replace the one in force.
func (w *watcher) candidate() (next *policy.File, doubt bool, err error) {
	if next, err = w.last.parse(w.name); err != nil {
		return nil, false, err
	}
	if doubt, err = next.CheckWhole(w.inForce); err != nil {
		return nil, false, err
	}
	if !slices.EqualFunc(next.Backends, w.inForce.Backends, policy.Backend.Equal) {
		return nil, false, &policy.Error{File: w.name, Field: "backends", Reason: "a change to them takes a restart"}
	}
	return next, doubt, nil
}

// A reading is what one look at the file found.
type reading struct {
	content bytes.Buffer
	err     error
}

func (r *reading) take(path string) {
	r.content.Reset()
	r.err = readInto(&r.content, path)
}

func readInto(content *bytes.Buffer, path string) error {
	// Opening a pipe would block, and it could be read only once.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = content.ReadFrom(io.LimitReader(f, policy.MaxFileSize+1))
	return err
}

func (r *reading) equal(other *reading) bool {
	if r.err != nil || other.err != nil {
		return r.err != nil && other.err != nil && r.err.Error() == other.err.Error()
	}
	return bytes.Equal(r.content.Bytes(), other.content.Bytes())
}

func (r *reading) parse(name string) (*policy.File, error) {
	if r.err != nil {
		return nil, fmt.Errorf("policy file: %w", r.err)
	}
	return policy.Read(name, bytes.NewReader(r.content.Bytes()))
}
