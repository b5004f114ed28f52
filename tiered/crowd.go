package tiered

import (
	"sync"

	"github.com/tierlock/tierlock/internal/shrink"
)

// A crowd bounds, by key, the callers that wait in a backend with no local tier ahead of
// it to count them.
type crowd struct {
	mu     sync.Mutex
	counts shrink.Map[string, int]
}

// enter counts a caller in, unless limit are there already.
func (c *crowd) enter(key string, limit int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	n, _ := c.counts.Get(key)
	if n < limit {
		c.counts.Set(key, n+1)
	}
	return n < limit
}

func (c *crowd) leave(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n, _ := c.counts.Get(key); n > 1 {
		c.counts.Set(key, n-1)
	} else {
		c.counts.Delete(key)
	}
}
