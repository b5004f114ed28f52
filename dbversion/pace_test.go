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
		fly := func(calls int, took time.Duration, keys ...string) {
			f := &flight{size: calls, keys: keys, rush: q.pace.rush(), departed: time.Now()}
			time.Sleep(took)
			q.pace.landed(f, 0)
		}
		wait := func() time.Duration {
			start := time.Now()
			q.awaitCallers(&flight{size: 1, limit: 1000, rush: q.pace.rush()})
			return time.Since(start)
		}
		const slow, quick = 3 * maxLinger, maxLinger / 2

		for range rushCalls/20 - 1 {
			fly(20, slow, "a", "b")
		}
		assert.Zero(t, wait(), "no rush yet")
		fly(20, slow, "a", "b")
		assert.Equal(t, maxLinger, wait())
		time.AfterFunc(maxLinger/2, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.pace.arrived(19)
		})
		assert.Equal(t, maxLinger/2, wait(), "it ends when the callers are back")

		fly(20, slow, "a")
		assert.Zero(t, wait(), "one row")
		fly(2, quick, "a", "b")
		assert.Equal(t, quick/2, wait(), "one small group does not end a crowd")
		for range memory {
			fly(2, quick, "a", "b")
		}
		assert.Zero(t, wait(), "many do")
		fly(20, slow, "a", "b")
		time.Sleep(2 * rushPeriod)
		assert.Zero(t, wait(), "the rush is over")
	})
}
