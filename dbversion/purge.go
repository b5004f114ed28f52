package dbversion

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// Purge forgets the ids that [Once] stored under the table's name longer ago than age,
// by the clocks of the processes that stored them, and returns how many. A repeat of one
// is then a new call, so age must be well above the time for which any client retries.
//
// It deletes a thousand at a time, and may run beside calls and other purges.
func (t *Table[T]) Purge(ctx context.Context, age time.Duration) (int64, error) {
	return t.table.purge(ctx, age)
}

// Purge is [Table.Purge] for the calls whose first row was one of the stock's.
func (s *Stock) Purge(ctx context.Context, age time.Duration) (int64, error) {
	return s.table.purge(ctx, age)
}

func (t *table) purge(ctx context.Context, age time.Duration) (purged int64, err error) {
	if age < 0 {
		return 0, fmt.Errorf("dbversion: purge %s: age %v is negative", t.name, age)
	}
	s := sweep{table: t, dialect: sqldb.Dialect(t.clean.Name()), until: time.Now().Add(-age).UnixMilli()}
	ctx = withValues{ctx, t.clean.Statement.Context}
	for !s.done && err == nil {
		err = sqldb.Retry(ctx, func() error { return s.step(ctx) })
	}
	if err != nil {
		err = fmt.Errorf("dbversion: purge %s: %w", t.name, err)
	}
	return s.purged, err
}

// A sweep goes once through the old records, oldest first. It finds them with a plain
// read and deletes them by id, so that it locks no others.
type sweep struct {
	*table
	dialect     sqldb.Dialect
	from, until int64
	purged      int64
	done        bool
}

func (s *sweep) step(ctx context.Context) error {
	ids, last, err := s.next(ctx)
	if err != nil || len(ids) == 0 {
		s.done = err == nil
		return explain(err)
	}
	remove := (&statement{dialect: s.dialect}).add("DELETE FROM tierlock_once WHERE created <= ? AND id IN (?", s.until, ids[0])
	for _, id := range ids[1:] {
		remove.add(",?", id)
	}
	n, err := remove.add(")").exec(ctx, s.pool)
	if err == nil {
		s.from, s.purged, s.done = last, s.purged+n, len(ids) < maxRecords
	}
	return err
}

// next returns the next ids, and when the last of them was stored.
func (s *sweep) next(ctx context.Context) (ids [][]byte, last int64, err error) {
	first := recordID{scope: s.name}.stored()
	beyond := slices.Clone(first)
	beyond[len(beyond)-1]++
	find := (&statement{dialect: s.dialect}).add(
		"SELECT id, created FROM tierlock_once WHERE created BETWEEN ? AND ? AND id > ? AND id < ? ORDER BY created LIMIT ?",
		s.from, s.until, first, beyond, maxRecords)
	rows, err := s.pool.QueryContext(ctx, string(find.text), find.args...)
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	for rows.Next() {
		var id []byte
		if err := rows.Scan(&id, &last); err != nil {
			return nil, 0, err
		}
		ids = append(ids, id)
	}
	return ids, last, rows.Err()
}
