// Package guard checks mutual exclusion across processes. Holders count themselves
// in and out of a file that all processes map, which costs a few atomic operations.
//
// Two holders are caught only if both are inside at the same instant, which is
// unlikely for a rare fault when no work is done under the lock. Fencing tokens
// close that gap: holders whose grants overlap at all present them out of order.
package guard

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// A key has room for a total weight of Exclusive. A reader weighs Shared, and one of
// a semaphore's n holders Exclusive / n.
const (
	Exclusive = 1 << 32
	Shared    = 1
)

// header has a cache line to itself, because every holder reads it.
type header struct {
	overlaps    atomic.Int64
	staleTokens atomic.Int64
	stopped     atomic.Bool
	_           [44]byte
}

type slot struct {
	weight atomic.Int64
	token  atomic.Int64
}

const (
	headerSize = int(unsafe.Sizeof(header{}))
	slotSize   = int(unsafe.Sizeof(slot{}))
)

// A Guard watches over a fixed number of keys.
type Guard struct {
	mapping mmap.MMap
	header  *header
	slots   []slot
}

// Open maps the file at path, creating it if need be. Every process must give the
// same number of keys.
func Open(path string, keys int) (*Guard, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := file.Truncate(int64(headerSize + keys*slotSize)); err != nil {
		return nil, err
	}
	mapping, err := mmap.Map(file, mmap.RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("map %s: %w", path, err)
	}
	return &Guard{
		mapping: mapping,
		header:  (*header)(unsafe.Pointer(&mapping[0])),
		slots:   unsafe.Slice((*slot)(unsafe.Pointer(&mapping[headerSize])), keys),
	}, nil
}

// Enter records that a holder of the given weight is inside key. A token other
// than zero must exceed the last that was given for the key.
func (g *Guard) Enter(key int, weight, token int64) {
	s := &g.slots[key]
	if s.weight.Add(weight) > Exclusive {
		g.fault(&g.header.overlaps)
	}
	if s.token.Swap(token) >= token && token != 0 {
		g.fault(&g.header.staleTokens)
	}
}

// Leave undoes an Enter.
func (g *Guard) Leave(key int, weight int64) { g.slots[key].weight.Add(-weight) }

func (g *Guard) fault(count *atomic.Int64) {
	if !g.header.stopped.Load() {
		count.Add(1)
	}
}

// Stop ends the watch in all processes. It must come before any call is cancelled,
// since some libraries release a lock then, although its holder is still inside.
func (g *Guard) Stop() { g.header.stopped.Store(true) }

// Err reports the faults that any process has seen.
func (g *Guard) Err() error {
	var errs []error
	if n := g.header.overlaps.Load(); n > 0 {
		errs = append(errs, fmt.Errorf("exclusion is broken: %d holders found no room inside their key", n))
	}
	if n := g.header.staleTokens.Load(); n > 0 {
		errs = append(errs, fmt.Errorf("fencing is broken: %d tokens did not exceed the one before", n))
	}
	return errors.Join(errs...)
}

// Close unmaps the file.
func (g *Guard) Close() error { return g.mapping.Unmap() }
