package dbversion

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/sqldb"
)

// A statement is SQL on the package's own tables. It passes none of GORM's callbacks,
// so no plug-in can scope it or send it to a replica.
type statement struct {
	dialect sqldb.Dialect
	text    []byte
	args    []any
}

// add appends SQL in which each ? stands for one of args.
func (s *statement) add(text string, args ...any) *statement {
	n := len(s.args)
	for i := range len(text) {
		if text[i] == '?' && s.dialect == sqldb.Postgres {
			n++
			s.text = strconv.AppendInt(append(s.text, '$'), int64(n), 10)
		} else {
			s.text = append(s.text, text[i])
		}
	}
	s.args = append(s.args, args...)
	return s
}

func (s *statement) exec(ctx context.Context, conn gorm.ConnPool) (int64, error) {
	result, err := conn.ExecContext(ctx, string(s.text), s.args...)
	if err != nil {
		return 0, explain(err)
	}
	return result.RowsAffected()
}

// explain says what to do about an error on one of the package's own tables.
func explain(err error) error {
	if sqldb.Classify(err) == sqldb.MissingTable {
		return fmt.Errorf("%w (run dbversion.Migrate)", err)
	}
	return err
}

// maxRecords bounds the records of one statement.
const maxRecords = 1000

// stored returns the form of an id in the table. The length keeps scope and id apart.
func (r recordID) stored() []byte {
	b := strconv.AppendInt(make([]byte, 0, 5+len(r.scope)+len(r.id)), int64(len(r.scope)), 10)
	return append(append(append(append(b, ':'), r.scope...), ':'), r.id...)
}

func (tx *sqlTx) recall(ids []recordID) (records []*record, err error) {
	for ids := range slices.Chunk(ids, maxRecords) {
		if records, err = tx.appendRecords(records, ids); err != nil {
			return nil, explain(err)
		}
	}
	return records, nil
}

func (tx *sqlTx) appendRecords(records []*record, ids []recordID) ([]*record, error) {
	s := statement{dialect: tx.dialect, args: make([]any, 0, len(ids))}
	s.add("SELECT id, digest, result, txn FROM tierlock_once WHERE id IN (?", ids[0].stored())
	for _, id := range ids[1:] {
		s.add(",?", id.stored())
	}
	rows, err := tx.conn.QueryContext(tx.context(tx.lead), string(s.add(")").text), s.args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()

	var asked map[string]recordID
	for rows.Next() {
		if asked == nil {
			asked = make(map[string]recordID, len(ids))
			for _, id := range ids {
				asked[string(id.stored())] = id
			}
		}
		var id, digest []byte
		r := new(record)
		if err := rows.Scan(&id, &digest, &r.result, &r.unit); err != nil {
			return nil, err
		}
		r.recordID = asked[string(id)]
		copy(r.digest[:], digest)
		records = append(records, r)
	}
	return records, rows.Err()
}

func (tx *sqlTx) remember(records []*record) error {
	now := any(time.Now().UnixMilli())
	for records := range slices.Chunk(records, maxRecords) {
		s := statement{dialect: tx.dialect, args: make([]any, 0, 5*len(records))}
		s.add("INSERT INTO tierlock_once (id, digest, result, txn, created) VALUES ")
		for i, r := range records {
			if i > 0 {
				s.add(",")
			}
			s.add("(?,?,?,?,?)", r.stored(), r.digest[:], r.result, r.unit, now)
		}
		if _, err := s.exec(tx.context(tx.lead), tx.conn); err != nil {
			return err
		}
	}
	return nil
}
