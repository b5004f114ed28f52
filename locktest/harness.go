package locktest

import (
	"context"
	"testing"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A Harness tells [Run] how to reach the tiers under test. Only Open is
// required. A case that needs a field which is not set is left out.
type Harness struct {
	// Open makes each client that the suite needs.
	Open Opener
	// Address is passed to Open, also in child processes. It is usually a URL.
	Address string

	// MinLease is the shortest lease that the server honours as asked. The suite
	// uses that or two seconds, whichever is longer.
	MinLease time.Duration
	// Lacks lists the promises that the tiers do not make.
	Lacks Feature
	// InProcess says that other processes cannot reach the service. Otherwise the
	// suite starts and kills some, and TestMain must call [ServeChild].
	InProcess bool
	// Parallel is how many cases run at once, each with up to five clients. The
	// default is 16.
	Parallel int

	// Link returns another address of the service at address, and the switch that
	// disturbs the clients which use it. The link lasts as long as t.
	Link func(t *testing.T, address string) (string, Faults)
	// Count returns how many records, such as keys, nodes or rows, the server keeps
	// for a namespace. The suite waits for that to fall once all locks are free, so
	// Count may hurry a periodic clean-up along.
	Count func(ctx context.Context, namespace string) (int, error)
	// Wipe deletes a namespace's data behind its clients' backs.
	Wipe func(ctx context.Context, namespace string) error
}

// An Opener returns the tiers of one new client, in order. The client shares
// nothing with others but the service at address, and it owns nothing that
// closing its Conns does not free. Clients in different namespaces never meet. A
// namespace has up to 20 lower-case letters and digits, and starts with a letter.
//
// A backend that comes alone is checked against the contract of [tiered.Conn],
// and in pipelines with and without a local tier. Several tiers are checked as a
// pipeline in that order.
type Opener func(address, namespace string) ([]tiered.Tier, error)

// Faults disturbs the network between some clients and their servers.
type Faults interface {
	// Partition stops all traffic, on new connections too, and tells neither side.
	Partition()
	// DropReply lets the next request through, and breaks its connection in place
	// of the reply. The function that it returns tells whether that has happened.
	DropReply() (dropped func() bool)
	// Delay holds up all traffic by d.
	Delay(d time.Duration)
	// Cut breaks the open connections. New ones work.
	Cut()
	// Heal ends all faults.
	Heal()
}

// A Feature is a promise that not every backend can make. Features combine with |.
// Semaphores are not among them, because [tiered.Traits] tells of those.
type Feature uint8

const (
	// Tokens means that grants have fences.
	Tokens Feature = 1 << iota
	// Push means that a release wakes a waiter on another Conn by a hint. A backend
	// that lacks it is polled.
	Push
	// FIFO means that waiters are served in order of arrival, and that Try passes
	// none of them.
	FIFO
	// Shares means that readers can hold a key together.
	Shares
	// Marks means that [tiered.Mark] is supported.
	Marks
)
