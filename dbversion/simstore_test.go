package dbversion

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"time"

	"gorm.io/gorm"
)

type simAccount struct{ ID, Balance, Version int64 }

// A simEntry says that a payment has left an account in a certain state.
type simEntry struct {
	Payment string
	Amount  int64
	Account simAccount `gorm:"embedded"`
}

// A defect is a way to break a simStore on purpose.
type defect uint8

const (
	sound         defect = iota
	ignoresGuard         // an UPDATE matches whatever the row holds
	ignoresLocks         // SKIP LOCKED and FOR UPDATE lock nothing
	forgetsCommit        // some commits are answered but not made
	hidesInFlight        // an insert does not wait for an id that another has inserted
)

// A simStore is a database at READ COMMITTED, with row locks, that is slow and fails.
// Each delay and fault follows from the seed, the time and the statement, and so not
// from the order in which goroutines happen to run.
type simStore struct {
	seed   uint64
	defect defect
	late   sync.WaitGroup // commits that land after their client has given up

	mu       sync.Mutex
	accounts map[int64]simAccount
	ledger   []simEntry
	records  map[recordID]*record
	locks    map[any]*simTx // by account id or recordID
}

type simTx struct {
	*simStore
	ctx      context.Context
	name     string // grows with each statement
	ending   bool
	accounts map[int64]simAccount
	entries  []simEntry
	records  []*record
}

// A simError is classified like PostgreSQL's error of that code.
type simError string

func (e simError) Error() string    { return "SQLSTATE " + string(e) }
func (e simError) SQLState() string { return string(e) }

const (
	errSimDuplicate simError = "23505"
	errSimCheck     simError = "23514"
	errSimDeadlock  simError = "40P01"
)

// poison is an amount that violates a constraint.
const poison = 13

func (tx *simTx) dice() *rand.Rand {
	h := fnv.New64a()
	fmt.Fprint(h, time.Now().UnixNano(), tx.name)
	return rand.New(rand.NewPCG(tx.seed, h.Sum64()))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func upTo(dice *rand.Rand, d time.Duration) time.Duration {
	return 1 + time.Duration(dice.Int64N(int64(d)))
}

// statement takes a round trip, which may be slow or fail.
func (tx *simTx) statement(what ...any) error {
	tx.name += fmt.Sprint(what...)
	dice := tx.dice()
	delay := upTo(dice, time.Millisecond)
	if dice.IntN(60) == 0 {
		delay *= 300
	}
	if err := sleep(tx.ctx, delay); err != nil {
		return err
	}
	switch dice.IntN(120) {
	case 0:
		return io.ErrUnexpectedEOF
	case 1:
		return errSimDeadlock
	}
	return nil
}

// lock takes a lock, and waits for it if wait is set. A long wait counts as a deadlock.
func (tx *simTx) lock(name any, wait bool) (bool, error) {
	for start := time.Now(); time.Since(start) < time.Second; {
		tx.mu.Lock()
		free := tx.locks[name] == nil || tx.locks[name] == tx
		if free {
			tx.locks[name] = tx
		}
		tx.mu.Unlock()
		if free || !wait {
			return free, nil
		}
		if err := sleep(tx.ctx, upTo(tx.dice(), time.Millisecond+time.Since(start)/2)); err != nil {
			return false, err
		}
	}
	return false, errSimDeadlock
}

func (s *simStore) open(ctx context.Context, name string) *simTx {
	return &simTx{simStore: s, ctx: ctx, name: name, accounts: make(map[int64]simAccount)}
}

func (s *simStore) begin(ctx context.Context, _ *table) (transaction, error) {
	tx := s.open(ctx, "")
	if err := tx.statement("begin"); err != nil {
		return nil, err
	}
	return tx, nil
}

func (tx *simTx) account(id int64) (simAccount, bool) {
	if a, ok := tx.accounts[id]; ok {
		return a, true
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	a, ok := tx.simStore.accounts[id]
	return a, ok
}

func (tx *simTx) read(_ *table, ids []ID, lock locking, _ []*column) (rows []reflect.Value, err error) {
	if err := tx.statement("read", ids); err != nil {
		return nil, err
	}
	for _, id := range ids {
		if _, ok := tx.account(id[0].(int64)); !ok {
			continue
		}
		if lock != noLock && tx.defect != ignoresLocks {
			if got, err := tx.lock(id[0], lock == waitForLock); err != nil {
				return nil, err
			} else if !got {
				continue
			}
		}
		a, _ := tx.account(id[0].(int64))
		rows = append(rows, reflect.ValueOf(&a).Elem())
	}
	return rows, nil
}

func (tx *simTx) update(_ *table, changes []change, guard bool) (matched int, err error) {
	if err := tx.statement("update"); err != nil {
		return 0, err
	}
	for _, c := range changes {
		if _, err := tx.lock(c.id[0], true); err != nil {
			return 0, err
		}
		a, _ := tx.account(c.id[0].(int64))
		row := reflect.ValueOf(&a).Elem()
		if guard && tx.defect != ignoresGuard && slices.ContainsFunc(c.columns, func(col *column) bool { return !col.same(c.before, row) }) {
			continue
		}
		for _, col := range c.columns {
			col.set(row, col.in(c.after))
		}
		tx.accounts[a.ID] = a
		matched++
	}
	return matched, nil
}

func (tx *simTx) create(_ *table, rows []reflect.Value) error {
	if err := tx.statement("create"); err != nil {
		return err
	}
	for _, row := range rows {
		a := row.Interface().(simAccount)
		if _, err := tx.lock(a.ID, true); err != nil {
			return err
		}
		if _, ok := tx.account(a.ID); ok {
			return errSimDuplicate
		}
		tx.accounts[a.ID] = a
	}
	return nil
}

func (tx *simTx) insert(_ *table, _ *model, rows []reflect.Value) error {
	for _, row := range rows {
		e := row.Interface().(simEntry)
		if e.Amount == poison {
			return errSimCheck
		}
		tx.entries = append(tx.entries, e)
	}
	return tx.statement("insert")
}

func (tx *simTx) recall(ids []recordID) (records []*record, err error) {
	if err := tx.statement("recall", ids); err != nil {
		return nil, err
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	for _, id := range ids {
		if r := tx.simStore.records[id]; r != nil {
			records = append(records, r)
		}
	}
	return records, nil
}

func (tx *simTx) remember(records []*record) error {
	if err := tx.statement("remember", records[0].id); err != nil {
		return err
	}
	for _, r := range records {
		if _, err := tx.lock(r.recordID, tx.defect != hidesInFlight); err != nil {
			return err
		}
		tx.mu.Lock()
		taken := tx.simStore.records[r.recordID] != nil
		tx.mu.Unlock()
		if taken {
			return errSimDuplicate
		}
	}
	tx.records = append(tx.records, records...)
	return nil
}

func (*simTx) save(*table, change) error { return errors.ErrUnsupported }
func (*simTx) session(*table) *gorm.DB   { return nil }

func (tx *simTx) commit() error {
	if !tx.claimEnd() {
		return context.Canceled
	}
	tx.late.Add(1)
	dice := tx.dice()
	fate, lost := dice.IntN(25), unanswered{io.ErrUnexpectedEOF}
	if fate == 0 { // it lands after the connection has broken
		time.AfterFunc(upTo(dice, 100*time.Millisecond), func() { tx.end(true); tx.late.Done() })
		return lost
	}
	defer tx.late.Done()
	time.Sleep(upTo(dice, 3*time.Millisecond))
	tx.end(fate > 2 && (fate != 5 || tx.defect != forgetsCommit))
	switch fate {
	case 1:
		return errSimDeadlock
	case 2, 3: // the request is lost, or the reply
		return lost
	case 4:
		time.Sleep(upTo(dice, 5*time.Second))
	}
	return nil
}

func (tx *simTx) close() {
	if tx.claimEnd() {
		tx.end(false)
	}
}

func (tx *simTx) claimEnd() bool {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	first := !tx.ending
	tx.ending = true
	return first
}

func (tx *simTx) end(commit bool) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if commit {
		maps.Copy(tx.simStore.accounts, tx.accounts)
		tx.ledger = append(tx.ledger, tx.entries...)
		for _, r := range tx.records {
			tx.simStore.records[r.recordID] = r
		}
	}
	maps.DeleteFunc(tx.locks, func(_ any, owner *simTx) bool { return owner == tx })
}
