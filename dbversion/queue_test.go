package dbversion

import (
	"context"
	"reflect"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// A steadyStore has all accounts, takes a millisecond to begin and to read, and notes the
// ids of each read.
type steadyStore struct {
	transaction // nil: the calls here refuse, and write nothing
	reads       [][]ID
}

func (s *steadyStore) begin(context.Context, *table) (transaction, error) {
	time.Sleep(time.Millisecond)
	return s, nil
}

func (s *steadyStore) read(_ *table, ids []ID, _ locking, _ []*column) (rows []reflect.Value, _ error) {
	time.Sleep(time.Millisecond)
	s.reads = append(s.reads, ids)
	for _, id := range ids {
		rows = append(rows, reflect.ValueOf(&simAccount{ID: id[0].(int64)}).Elem())
	}
	return rows, nil
}

func (*steadyStore) close() {}

func TestLatecomersJoinOnlyWhileWhatTheySeeIsCurrent(t *testing.T) {
	db := simDB(t)
	const duringBegin, duringRead = time.Millisecond / 2, 3 * time.Millisecond / 2
	one, two := ID{int64(1)}, ID{int64(2)}
	for _, c := range []struct {
		name     string
		commit   policy.Commit
		rowLocks bool
		after    time.Duration
		id       ID
		want     [][]ID
	}{
		{"before the read", policy.Commit{}, true, duringBegin, two, [][]ID{{one, two}}},
		{"a locked row", policy.Commit{Check: policy.RowLock}, true, duringRead, one, [][]ID{{one}}},
		{"a row that was only read", policy.Commit{}, true, duringRead, one, [][]ID{{one}, {one}}},
		{"no real row locks", policy.Commit{Check: policy.RowLock}, false, duringRead, one, [][]ID{{one}, {one}}},
		{"another row", policy.Commit{Check: policy.RowLock}, true, duringRead, two, [][]ID{{one}, {two}}},
		{"a full group", policy.Commit{MaxGroup: 1}, true, duringBegin, two, [][]ID{{one}, {two}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			set, err := policy.New(policy.Policy{Match: "*", Commit: c.commit})
			require.NoError(t, err)
			p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}, Policies: set})
			require.NoError(t, err)
			defer func() { require.NoError(t, p.Close()) }()
			accounts, err := New[simAccount](db, p, "account")
			require.NoError(t, err)
			store := new(steadyStore)
			accounts.table.store, accounts.table.rowLocks = store, c.rowLocks

			var calls sync.WaitGroup
			for _, id := range []ID{one, c.id} {
				calls.Go(func() {
					assert.Equal(t, errSimFunds, accounts.Apply(t.Context(), id, func(*simAccount, *Writes) error { return errSimFunds }))
				})
				time.Sleep(c.after)
			}
			calls.Wait()
			assert.Equal(t, c.want, store.reads, c.name)
		})
	}
}
