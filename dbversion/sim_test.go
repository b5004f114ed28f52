package dbversion

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

var (
	simSeed  = flag.Uint64("sim.seed", 1, "the simulation's first seed")
	simSeeds = flag.Uint64("sim.seeds", 100, "how many seeds to simulate; with 1, the history is logged")
)

const (
	simAccounts = 5
	simCallers  = 10
	simRounds   = 5
)

var errSimFunds = errors.New("insufficient funds")

// A sim is two processes, with no lock between them, whose callers move money with Apply
// while they give up, repeat themselves, and meet a writer that knows no versions.
type sim struct {
	*simStore
	tables []*Table[simAccount]

	mu       sync.Mutex
	payments []*payment
	faults   []string
}

// A payment is one call, and all that its caller learnt.
type payment struct {
	name     string
	once     bool
	accounts []int64 // the first is credited, and any other debited
	amount   int64

	start        time.Time
	since, until int // the ledger's length as the call began and returned
	saw          []simAccount
	receipt      simAccount
	err          error
}

func (s *sim) faultf(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = append(s.faults, fmt.Sprintf(format, args...))
}

// simulate runs one seed. The database is never used: GORM needs it to parse the models.
func simulate(t *testing.T, db *gorm.DB, seed uint64, d defect) *sim {
	s := &sim{simStore: &simStore{
		seed: seed, defect: d,
		accounts: make(map[int64]simAccount), records: make(map[recordID]*record), locks: make(map[any]*simTx),
	}}
	synctest.Test(t, func(t *testing.T) {
		dice := rand.New(rand.NewPCG(seed, 0))
		for range 2 {
			s.tables = append(s.tables, s.process(t, db, dice))
		}
		var wg sync.WaitGroup
		for caller := range simCallers {
			wg.Go(func() { s.caller(caller, rand.New(rand.NewPCG(seed, uint64(caller+1)))) })
		}
		wg.Go(func() { s.outsider(dice) })
		wg.Wait()
		time.Sleep(time.Minute)
		s.late.Wait()
		synctest.Wait()
		s.judge()
	})
	return s
}

func (s *sim) process(t *testing.T, db *gorm.DB, dice *rand.Rand) *Table[simAccount] {
	set, err := policy.New(policy.Policy{Match: "*", Commit: policy.Commit{
		Check:    []policy.Check{policy.Version, policy.Version, policy.RowLock}[dice.IntN(3)],
		MaxGroup: []int{2, 1000, 1000}[dice.IntN(3)],
		Timeout:  2 * time.Second, Retries: 2, Backoff: policy.None, // whose jitter has no seed
	}})
	require.NoError(t, err)
	p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}, Policies: set})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, p.Close()) })
	table, err := New[simAccount](db, p, "account")
	require.NoError(t, err)

	table.table.store, table.table.rowLocks = s.simStore, true
	q := &table.table.queue
	q.steady = func() { // Calls that arrive at one instant do so in no particular order.
		time.Sleep(time.Nanosecond)
		q.mu.Lock()
		defer q.mu.Unlock()
		slices.SortFunc(q.ready, func(a, b *call) int { return a.deadline.Compare(b.deadline) })
	}
	return table
}

func (s *sim) caller(caller int, dice *rand.Rand) {
	for round := range simRounds {
		time.Sleep(upTo(dice, 4*time.Millisecond))
		// Callers come in pairs, one in each process, that make the same payments.
		script := rand.New(rand.NewPCG(s.seed, uint64(1000+caller/2*simRounds+round)))
		p := &payment{name: fmt.Sprint(caller/2, "/", round), once: script.IntN(2) == 0, amount: 1 + script.Int64N(20)}
		for _, id := range script.Perm(simAccounts)[:1+script.IntN(2)] {
			p.accounts = append(p.accounts, int64(id+1))
		}
		if !p.once {
			p.name += fmt.Sprint("/", caller)
		}
		patience := []time.Duration{10 * time.Millisecond, time.Second, time.Hour, time.Hour}[dice.IntN(4)]
		ctx, cancel := context.WithCancel(context.Background())
		timer := time.AfterFunc(upTo(dice, patience), cancel)
		s.pay(ctx, s.tables[caller%2], p)
		timer.Stop()
		cancel()
	}
}

func (s *sim) ledgerLen() int {
	s.simStore.mu.Lock()
	defer s.simStore.mu.Unlock()
	return len(s.ledger)
}

func (s *sim) pay(ctx context.Context, table *Table[simAccount], p *payment) {
	var (
		rows     Rows
		once     Option
		returned atomic.Bool
	)
	for _, id := range p.accounts {
		rows = append(rows, table.Row(id))
	}
	if p.once {
		once = Once(p.name, p.amount, &p.receipt)
	}
	p.start, p.since = time.Now(), s.ledgerLen()
	p.err = Apply(ctx, rows, func(w *Writes) error {
		if returned.Load() {
			s.faultf("%s ran after it had returned", p.name)
		}
		p.saw = nil
		for _, row := range rows {
			p.saw = append(p.saw, *row.(*Row[simAccount]).Get())
		}
		for i, row := range rows {
			a, amount := row.(*Row[simAccount]).Get(), p.amount*int64(1-2*i)
			if a.Balance += amount; a.Balance < 0 {
				return errSimFunds
			}
			w.Insert(&simEntry{p.name, amount, simAccount{a.ID, a.Balance, a.Version + 1}})
			if i == 0 {
				p.receipt = simAccount{a.ID, a.Balance, a.Version + 1}
			}
		}
		return nil
	}, once, CreateIfAbsent())
	returned.Store(true)
	p.until = s.ledgerLen()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.payments = append(s.payments, p)
}

// outsider credits accounts without raising their versions, and may keep them locked for long.
func (s *sim) outsider(dice *rand.Rand) {
	for range 3 {
		time.Sleep(upTo(dice, 30*time.Millisecond))
		tx, id := s.open(context.Background(), "outsider"), 1+dice.Int64N(simAccounts)
		if _, exists := tx.account(id); !exists {
			continue
		}
		if locked, _ := tx.lock(id, true); locked {
			a, _ := tx.account(id)
			a.Balance += 100
			tx.accounts[id], tx.entries = a, []simEntry{{"", 100, a}}
			time.Sleep(upTo(dice, []time.Duration{time.Millisecond, time.Second}[dice.IntN(2)]))
		}
		tx.end(true)
	}
}

// judge compares what the callers were told with what was committed.
func (s *sim) judge() {
	slices.SortFunc(s.payments, func(a, b *payment) int { return a.start.Compare(b.start) })

	// states[i] is the accounts after i entries.
	states := make([][simAccounts + 1]simAccount, len(s.ledger)+1)
	for id := range states[0] {
		states[0][id].ID = int64(id)
	}
	booked := make(map[string][]int)
	for i, e := range s.ledger {
		states[i+1] = states[i]
		a := &states[i+1][e.Account.ID]
		a.Balance += e.Amount
		if e.Payment != "" {
			a.Version++
		}
		if *a != e.Account {
			s.faultf("entry %d, %v, does not follow from those before it, which give %v", i, e, *a)
		}
		booked[e.Payment] = append(booked[e.Payment], i)
	}
	for id, a := range s.accounts {
		if want := states[len(s.ledger)][id]; a != want {
			s.faultf("account %v is not %v, as its entries say", a, want)
		}
	}

	mayBeBooked := make(map[string]bool)
	for _, p := range s.payments {
		entries := booked[p.name]
		if len(entries) != 0 && len(entries) != len(p.accounts) {
			s.faultf("%s has %d entries", p.name, len(entries))
		}
		mayBeBooked[p.name] = mayBeBooked[p.name] || p.err == nil || errors.Is(p.err, ErrOutcomeUnknown)
		s.judgeAnswer(p, entries, states)
	}
	for name, may := range mayBeBooked {
		if !may && booked[name] != nil {
			s.faultf("%s failed, but was applied", name)
		}
	}

	for _, table := range s.tables {
		if q := &table.table.queue; len(q.ready)+len(q.busy)+q.running+q.slow+len(s.locks) != 0 {
			s.faultf("something is left in a queue, or locked")
		}
	}
}

func (s *sim) judgeAnswer(p *payment, entries []int, states [][simAccounts + 1]simAccount) {
	switch {
	case p.err == nil && (len(entries) == 0 || entries[0] >= p.until):
		s.faultf("%s was acknowledged before it was committed", p.name)
	case p.err == nil && p.receipt != s.ledger[entries[0]].Account:
		s.faultf("%s was told %v, but %v was committed", p.name, p.receipt, s.ledger[entries[0]].Account)
	case errors.Is(p.err, errSimFunds):
		// A row that is absent cannot be locked, so it need not have been absent at the same moment.
		if !slices.ContainsFunc(states[p.since:p.until+1], func(state [simAccounts + 1]simAccount) bool {
			return !slices.ContainsFunc(p.saw, func(a simAccount) bool { return a.Version > 0 && state[a.ID] != a })
		}) {
			s.faultf("%s was refused for %v, which was never the state during the call", p.name, p.saw)
		}
		if len(entries) > 0 && entries[0] < p.since {
			s.faultf("%s was refused after it had been applied", p.name)
		}
	case errors.Is(p.err, errSimCheck) && p.amount != poison:
		s.faultf("%s failed for another's violation", p.name)
	}
}

func (s *sim) history() (lines []string) {
	for _, p := range s.payments {
		lines = append(lines, fmt.Sprintf("%s %s: %d on %v, entries %d to %d: %v",
			p.start.Format("05.000000000"), p.name, p.amount, p.accounts, p.since, p.until, p.err))
	}
	for _, e := range s.ledger {
		lines = append(lines, fmt.Sprint(e))
	}
	return lines
}

func simDB(t *testing.T) *gorm.DB {
	t.Parallel()
	db, err := dburl.Open("sqlite://" + filepath.Join(t.TempDir(), "unused.db"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, dburl.Close(db)) })
	// GORM keeps a channel for each model, which must not belong to a bubble.
	for _, model := range []any{&simAccount{}, &simEntry{}} {
		require.NoError(t, (&gorm.Statement{DB: db}).Parse(model))
	}
	return db
}

func TestSimulation(t *testing.T) {
	db := simDB(t)
	kinds := []error{nil, errSimFunds, errSimCheck, ErrConflict, ErrOutcomeUnknown, context.Canceled, tiered.ErrUnavailable, tiered.ErrTimeout}
	seen := make(map[error]int)
	for seed := *simSeed; seed < *simSeed+*simSeeds; seed++ {
		s := simulate(t, db, seed, sound)
		if *simSeeds == 1 {
			for _, line := range s.history() {
				t.Log(line)
			}
		}
		require.Empty(t, s.faults, "replay with -run 'TestSimulation$' -v -sim.seed %d -sim.seeds 1", seed)
		for _, p := range s.payments {
			i := slices.IndexFunc(kinds, func(kind error) bool { return errors.Is(p.err, kind) })
			require.GreaterOrEqual(t, i, 0, "seed %d: unexpected error %v", seed, p.err)
			seen[kinds[i]]++
		}
	}
	t.Log(seen)
	if *simSeeds >= 100 {
		assert.GreaterOrEqual(t, len(seen), len(kinds), "the faults no longer bite")
		assert.Greater(t, seen[nil], int(*simSeeds)*simCallers*simRounds/3, "payments get through")
	}
}

func TestSimulationReplays(t *testing.T) {
	db := simDB(t)
	for seed := *simSeed; seed < *simSeed+cmp.Or(*simSeeds/20, 1); seed++ {
		require.Equal(t, simulate(t, db, seed, sound).history(), simulate(t, db, seed, sound).history(), "seed %d", seed)
	}
}

func TestSimulationCatchesDefects(t *testing.T) {
	db := simDB(t)
	for _, d := range []defect{ignoresGuard, ignoresLocks, forgetsCommit, hidesInFlight} {
		seed := uint64(1)
		for len(simulate(t, db, seed, d).faults) == 0 {
			seed++
			require.Less(t, seed, uint64(200), "defect %d goes unnoticed", d)
		}
	}
}
