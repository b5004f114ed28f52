package tiered

import (
	"context"
	"errors"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"
)

// A journal logs trouble. An outage strikes thousands of locks at once, so each
// message is written once a second at most, with a count of those left out.
type journal struct {
	logger *slog.Logger

	mu       sync.Mutex
	messages map[string]journalEntry
}

type journalEntry struct {
	written time.Time
	skipped int
}

func (j *journal) write(ctx context.Context, e Event) {
	var msg string
	switch {
	case e.Kind == EventDegrade:
		msg = "tierlock: going on without an unreachable backend"
	case e.Kind == EventCleanupFailed:
		msg = "tierlock: could not release a lock, which is left to expire"
	case errors.Is(e.Err, ErrHeldTooLong):
		msg = "tierlock: lock held for too long"
	default:
		msg = "tierlock: lock lost"
	}
	if skipped, due := j.due(msg); due {
		j.logger.WarnContext(ctx, msg, "key", e.Key, "policy", e.Policy, "tier", e.Tier, "error", e.Err, "skipped", skipped)
	}
}

// panicked logs the value that the caller has just recovered, and where it came from.
func (j *journal) panicked(msg string, v any) {
	if skipped, due := j.due(msg); due {
		j.logger.Error(msg, "panic", v, "stack", string(debug.Stack()), "skipped", skipped)
	}
}

func (j *journal) due(msg string) (skipped int, due bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.messages == nil {
		j.messages = make(map[string]journalEntry)
	}
	last := j.messages[msg]
	if time.Since(last.written) < time.Second {
		last.skipped++
		j.messages[msg] = last
		return 0, false
	}
	j.messages[msg] = journalEntry{written: time.Now()}
	return last.skipped, true
}
