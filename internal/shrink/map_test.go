package shrink_test

import (
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tierlock/tierlock/internal/shrink"
)

func heap() int64 {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestAMapGivesMemoryBackAndKeepsItsEntries(t *testing.T) {
	const n = 200_000
	var m shrink.Map[int, int]
	want, before := map[int]int{}, heap()
	for i := range n {
		m.Set(i, -i)
	}
	for i := range n {
		if i%10_000 == 0 {
			want[i] = -i
		} else {
			m.Delete(i)
		}
	}

	assert.Less(t, heap()-before, int64(n), "less than a byte for each entry that is gone")
	assert.Equal(t, slices.Sorted(maps.Keys(want)), slices.Sorted(m.Keys()))
	assert.Equal(t, slices.Sorted(maps.Values(want)), slices.Sorted(m.Values()))
}
