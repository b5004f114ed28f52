package dbversion

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestOnlyARushMakesCallsWaitForOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := new(queue)
		fly := func(calls int, keys ...string) {
			q.pace.landed(&flight{size: calls, keys: keys, rush: q.pace.rush(calls)}, 0)
		}
		wait := func() time.Duration {
			start := time.Now()
			q.awaitCallers()
			return time.Since(start)
		}

		fly(rushCalls, "a", "b")
		assert.Zero(t, wait(), "one burst is no rush")
		fly(20, "a", "b")
		assert.Equal(t, maxLinger, wait())
		time.AfterFunc(maxLinger/2, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.pace.arrived(18)
		})
		assert.Equal(t, maxLinger/2, wait(), "it ends when the callers are back")

		fly(20, "a")
		assert.Zero(t, wait(), "one row")
		fly(minCrowd-1, "a", "b")
		assert.Zero(t, wait(), "few callers")
		fly(20, "a", "b")
		time.Sleep(2 * rushPeriod)
		assert.Zero(t, wait(), "the rush is over")
		assert.False(t, q.pace.rush(1))
	})
}
