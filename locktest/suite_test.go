package locktest

import (
	"context"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// memories keeps a Memory for each namespace.
type memories struct{ byNamespace sync.Map }

func (ms *memories) get(namespace string) *Memory {
	m, _ := ms.byNamespace.LoadOrStore(namespace, NewMemory())
	return m.(*Memory)
}

// harness runs the suite on what wrap makes of a Memory.
func harness(wrap func(*Memory) tiered.Backend) Harness {
	var ms memories
	return Harness{
		InProcess: true,
		Parallel:  64,
		Open: func(_, namespace string) ([]tiered.Tier, error) {
			return []tiered.Tier{wrap(ms.get(namespace))}, nil
		},
		Count: func(_ context.Context, namespace string) (int, error) {
			m := ms.get(namespace)
			m.mu.Lock()
			defer m.mu.Unlock()
			return len(m.store.lines) + len(m.store.marks) + len(m.store.buried), nil
		},
		Wipe: func(_ context.Context, namespace string) error {
			ms.get(namespace).Wipe()
			return nil
		},
	}
}

func TestMemoryConforms(t *testing.T) {
	t.Parallel()
	Run(t, harness(func(m *Memory) tiered.Backend { return m }))
}
