package sqldb

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"

	"gorm.io/gorm"
)

// A Class says what an error means for the statement that met it.
type Class uint8

const (
	// Other is nil, or an error that did not come from a database driver. A
	// context's error is one: the statement may have run.
	Other Class = iota
	// Rejected is an answer from the server that has no class of its own, such as
	// a violated constraint. The statement had no effect.
	Rejected
	// Duplicate is a violated unique key.
	Duplicate
	// Conflict is a deadlock, a serialisation failure, a row that changed since
	// the snapshot, or a busy SQLite file. Roll back and start again.
	Conflict
	// LockTimeout means that a row stayed locked for too long, or that NOWAIT
	// found it locked. Roll back: MySQL has undone only the statement.
	LockTimeout
	// MissingTable means that a table does not exist.
	MissingTable
	// Denied is a wrong user name or password, a missing privilege, a database that
	// does not exist, or a disagreement about TLS. Trying again cannot help.
	Denied
	// Connection means that the server could not be reached, is full, is shutting
	// down or hung up. A statement or COMMIT that was sent may have taken effect.
	Connection
)

// Classify returns the class of err, which may be wrapped or translated by
// GORM. Drivers' errors are recognised by their shape, so that none is linked.
func Classify(err error) Class {
	if errors.Is(err, gorm.ErrDuplicatedKey) {
		return Duplicate
	}
	if class := classifyTree(err); class != Other {
		return class
	}
	switch {
	case errors.Is(err, gorm.ErrForeignKeyViolated), errors.Is(err, gorm.ErrCheckConstraintViolated):
		return Rejected
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		return Other // although the first is a net.Error
	case errors.Is(err, driver.ErrBadConn), errors.Is(err, sql.ErrConnDone),
		errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return Connection
	}
	if _, ok := errors.AsType[net.Error](err); ok {
		return Connection
	}
	// This comes last, because PostgreSQL's clients may try TLS and go on without.
	if err != nil && distrusted(err) {
		return Denied
	}
	return Other
}

// distrusted reports whether the server had no TLS, or a certificate that failed.
func distrusted(err error) bool {
	_, failed := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknown := errors.AsType[x509.UnknownAuthorityError](err) // from pgx's own check for verify-ca
	text := err.Error()
	return failed || unknown ||
		strings.Contains(text, "server does not support TLS") || strings.Contains(text, "server refused TLS connection")
}

// classifyTree returns the class of the first driver error in err's tree.
func classifyTree(err error) Class {
	if err == nil {
		return Other
	}
	if class := classifyOne(err); class != Other {
		return class
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, cause := range joined.Unwrap() {
			if class := classifyTree(cause); class != Other {
				return class
			}
		}
	}
	return classifyTree(errors.Unwrap(err))
}

func classifyOne(err error) Class {
	if pg, ok := err.(interface{ SQLState() string }); ok { // pgx and lib/pq
		return postgresClass(pg.SQLState())
	}
	v := reflect.Indirect(reflect.ValueOf(err))
	if v.Kind() != reflect.Struct {
		return Other
	}
	if number := v.FieldByName("Number"); v.Type().Name() == "MySQLError" && number.CanUint() {
		return mysqlClass(number.Uint())
	}
	if strings.Contains(v.Type().PkgPath(), "sqlite") {
		if coded, ok := err.(interface{ Code() int }); ok { // modernc and its forks
			return sqliteClass(int64(coded.Code()), err.Error())
		}
		if code := v.FieldByName("ExtendedCode"); code.CanInt() { // mattn
			return sqliteClass(code.Int(), err.Error())
		}
	}
	if text := err.Error(); text == "invalid connection" || text == "conn closed" { // go-sql-driver, pgx
		return Connection
	}
	return Other
}

func mysqlClass(number uint64) Class {
	switch number {
	case 1062, 1586: // DUP_ENTRY, DUP_ENTRY_WITH_KEY_NAME
		return Duplicate
	case 1020, 1213, 3101: // CHECKREAD, LOCK_DEADLOCK, TRANSACTION_ROLLBACK_DURING_COMMIT
		return Conflict
	case 1205, 3572: // LOCK_WAIT_TIMEOUT, LOCK_NOWAIT
		return LockTimeout
	case 1146: // NO_SUCH_TABLE
		return MissingTable
	case 1044, 1045, 1046, 1049, 1130, 1142, 1143, 1698, 3159: // the ACCESS_DENIED family, NO_DB, BAD_DB, HOST_NOT_PRIVILEGED, SECURE_TRANSPORT_REQUIRED
		return Denied
	case 1040, 1053, 1152, 1158, 1159, 1160, 1161, 1203, 1927, 2006, 2013, 4031, // full, shutting down, network, killed, idle
		1180, 1317: // ERROR_DURING_COMMIT and QUERY_INTERRUPTED leave the outcome open too
		return Connection
	default:
		return Rejected
	}
}

func postgresClass(state string) Class {
	switch state {
	case "23505": // unique_violation
		return Duplicate
	case "40001", "40P01": // serialization_failure, deadlock_detected
		return Conflict
	case "55P03": // lock_not_available
		return LockTimeout
	case "42P01": // undefined_table
		return MissingTable
	case "28000", "28P01", "3D000", "42501": // authorisation, password, unknown database, privilege
		return Denied
	case "40003", "53300": // statement_completion_unknown, too_many_connections
		return Connection
	}
	if strings.HasPrefix(state, "08") || strings.HasPrefix(state, "57P") { // connection, shutdown
		return Connection
	}
	return Rejected
}

func sqliteClass(code int64, text string) Class {
	switch code {
	case 1555, 2067, 2579: // CONSTRAINT_PRIMARYKEY, CONSTRAINT_UNIQUE, CONSTRAINT_ROWID
		return Duplicate
	}
	switch code & 0xff { // the primary code
	case 5, 6: // BUSY, LOCKED
		return Conflict
	case 3, 8, 14, 23, 26: // PERM, READONLY, CANTOPEN, AUTH, NOTADB
		return Denied
	case 9, 10: // INTERRUPT and IOERR leave the outcome open
		return Connection
	}
	if strings.Contains(text, "no such table") { // which has no code of its own
		return MissingTable
	}
	return Rejected
}
