package dbversion

import "time"

// HoldQueue keeps calls of Apply in the table's queue until the result is called.
func HoldQueue[T any](t *Table[T]) (release func()) {
	q := &t.table.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running += lanes
	return func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.running -= lanes
		q.launch()
	}
}

// Queued returns how many calls are ready to board.
func Queued[T any](t *Table[T]) int {
	q := &t.table.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.ready)
}

// StartRush puts the table's queue in a rush that does not end by itself.
func StartRush[T any](t *Table[T]) {
	q := &t.table.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pace.since, q.pace.earlier = time.Now().Add(time.Hour), rushCalls
}
