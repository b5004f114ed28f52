package dbversion

import (
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/tiered"
)

// Fence lets a transaction of your own go on only if no later holder of key has passed
// it, and returns [ErrStaleToken] otherwise. Token is that of the lease on key.
//
// Call it first in the transaction: it makes other holders wait until the transaction
// has ended, so that what is read after it stays true. Fence needs [Migrate].
func Fence(tx *gorm.DB, key string, token int64) error {
	dialect, err := sqldb.DialectOf(tx)
	switch {
	case err != nil:
		return failure(key, tiered.ErrInvalidOption, err)
	case tx.Error != nil:
		return databaseFailure(key, tx.Error)
	case !sqldb.InTransaction(tx):
		return failure(key, tiered.ErrInvalidOption, errors.New("a fence needs an open transaction"))
	case key == "" || len(key) > tiered.MaxKeyLen:
		return failure(key, tiered.ErrInvalidKey, fmt.Errorf("a key has 1 to %d bytes, not %d", tiered.MaxKeyLen, len(key)))
	case token <= 0:
		return failure(key, tiered.ErrInvalidOption, fmt.Errorf("%d is no fencing token; the lease's backend may have none", token))
	}

	raise := (&statement{dialect: dialect}).add("INSERT INTO tierlock_fences (name, token) VALUES (?, ?)", []byte(key), token)
	read := (&statement{dialect: dialect}).add("SELECT token FROM tierlock_fences WHERE name = ?", []byte(key))
	if dialect == sqldb.MySQL {
		raise.add(" ON DUPLICATE KEY UPDATE token = GREATEST(token, ?)", token)
		read.add(" FOR UPDATE") // and not from the snapshot
	} else {
		// PostgreSQL locks the row even if the condition is false.
		raise.add(" ON CONFLICT (name) DO UPDATE SET token = excluded.token WHERE tierlock_fences.token < excluded.token")
	}

	ctx, conn := tx.Statement.Context, tx.Statement.ConnPool
	if _, err := raise.exec(ctx, conn); err != nil {
		return databaseFailure(key, err)
	}
	var highest int64
	if err := conn.QueryRowContext(ctx, string(read.text), read.args...).Scan(&highest); err != nil {
		return databaseFailure(key, err)
	}
	if highest > token {
		return failure(key, ErrStaleToken, fmt.Errorf("%d has been followed by %d", token, highest))
	}
	return nil
}
