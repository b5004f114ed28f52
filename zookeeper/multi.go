package zookeeper

import (
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"
)

// maxRollbacks is how often a transaction may fail before its writes go one by one.
const maxRollbacks = 3

// A write is some operations that succeed or fail together.
type write struct {
	ops []any // The client's type for them.
	// done takes the outcome, and reports whether the write is to be sent again.
	done func(replies []zk.MultiResponse, err error) (again bool)
}

func deletion(path string, done func(error)) write {
	return write{
		ops: []any{&zk.DeleteRequest{Path: path, Version: -1}},
		done: func(_ []zk.MultiResponse, err error) bool {
			done(err)
			return false
		},
	}
}

// transact performs writes that have nothing to do with each other, in one transaction
// if it can. That is all or nothing, so the others are repeated when one of them fails.
func (w *wire) transact(writes []write) {
	for rollbacks := 0; len(writes) > 0; rollbacks++ {
		if rollbacks == maxRollbacks && len(writes) > 1 {
			each(writes, func(one write) { w.transact([]write{one}) })
			return
		}
		writes = w.attempt(writes)
	}
}

// attempt sends one transaction, and returns the writes that are still to be done.
func (w *wire) attempt(writes []write) (left []write) {
	ops := make([]any, 0, 2*len(writes))
	for _, one := range writes {
		ops = append(ops, one.ops...)
	}
	replies, err := w.Multi(ops...)

	// The operations before the one that failed have no error, though they were undone.
	culprit := slices.IndexFunc(replies, func(r zk.MultiResponse) bool { return r.Error != nil })
	at := 0
	for _, one := range writes {
		end := at + len(one.ops)
		var again bool
		switch {
		case err == nil:
			again = one.done(replies[at:end], nil)
		case culprit < 0 || at <= culprit && culprit < end:
			again = one.done(nil, err)
		default:
			again = true
		}
		if at = end; again {
			left = append(left, one)
		}
	}
	return left
}

// each calls fn for all items side by side, so that their requests share round trips.
func each[T any](items []T, fn func(T)) {
	if len(items) == 0 {
		return
	}
	var wg sync.WaitGroup
	for _, item := range items[1:] {
		wg.Go(func() { fn(item) })
	}
	fn(items[0])
	wg.Wait()
}
