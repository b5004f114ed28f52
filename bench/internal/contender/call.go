package contender

import (
	"time"

	"github.com/tierlock/tierlock/bench/internal/guard"
	"github.com/tierlock/tierlock/bench/internal/ledger"
)

// A Call is one operation's input. Its caller reuses it once the Func has returned.
type Call struct {
	// Key names the lock or the paying account, and Index numbers it.
	Key   string
	Index int
	// Serial numbers the call among all of the run's.
	Serial int64
	// Payment is the ledger row to add.
	Payment ledger.Entry

	Guard *guard.Guard
	Work  time.Duration
}

// Hold does the work under an exclusive lock. The token is zero if the lock has none.
func (c *Call) Hold(token int64) { c.hold(c.Index, guard.Exclusive, token) }

func (c *Call) hold(key int, weight, token int64) {
	c.Guard.Enter(key, weight, token)
	if c.Work > 0 {
		time.Sleep(c.Work)
	}
	c.Guard.Leave(key, weight)
}
