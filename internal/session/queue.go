package session

import (
	"slices"

	"github.com/tierlock/tierlock/tiered"
)

// A Node identifies a member of a lock's queue.
type Node struct {
	// Name may be used again once the node is gone.
	Name string
	// Seq orders the queue, and tells nodes of one name apart.
	Seq int64
}

// An Entry is a node and what it asks for. Other software's nodes are exclusive.
type Entry struct {
	Node
	Share tiered.Share
}

// Admitted returns how many entries at the head of the queue hold the lock.
//
// An entry is admitted once it fits together with all that are ahead of it. Those
// only ever leave, so clients that read the queue at different times never admit
// entries that exclude each other, and nobody is overtaken.
func Admitted(queue []Entry) int {
	if len(queue) == 0 {
		return 0
	}
	capacity := queue[0].Share.Capacity
	if queue[0].Share.Exclusive() {
		return 1
	}
	var used int64
	for i, e := range queue {
		used += int64(e.Share.Weight)
		if e.Share.Capacity != capacity || used > int64(capacity) {
			return i
		}
	}
	return len(queue)
}

type verdict uint8

const (
	admit verdict = iota
	wait
	disagree
)

// decide judges the last entry of the queue. One that has to wait is not admitted
// before blocker leaves. If there is no such node, any departure may admit it.
func decide(queue []Entry) (v verdict, blocker Node) {
	if Admitted(queue) == len(queue) {
		return admit, Node{}
	}
	ahead, share := queue[:len(queue)-1], queue[len(queue)-1].Share
	if share.Exclusive() {
		return wait, ahead[len(ahead)-1].Node
	}
	// The first share sets the capacity. A later one that differs is about to be
	// withdrawn, and must not have those behind it refused as well.
	first := slices.IndexFunc(ahead, func(e Entry) bool { return !e.Share.Exclusive() })
	if first >= 0 && ahead[first].Share.Capacity != share.Capacity {
		return disagree, Node{}
	}
	for _, e := range slices.Backward(ahead) {
		if e.Share.Capacity != share.Capacity {
			return wait, e.Node
		}
	}
	return wait, Node{}
}
