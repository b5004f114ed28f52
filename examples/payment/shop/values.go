package shop

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"
)

// The shop's refusals. A refused request has changed nothing. Other errors come
// from the library, such as dbversion.ErrNotFound and tiered.ErrTimeout.
var (
	ErrInvalid           = errors.New("invalid request")
	ErrExists            = errors.New("already exists")
	ErrInsufficientFunds = errors.New("insufficient funds")
	ErrOverflow          = fmt.Errorf("the sum would exceed %d", MaxMoney)
	ErrRefundTooLarge    = errors.New("refunds would exceed the payment")
	ErrDeclined          = errors.New("the card was declined")
)

// Money is an amount in minor units, such as cents.
type Money int64

// MaxMoney bounds amounts and balances. It is the greatest integer that every JSON
// client reads exactly, and 1,024 of them add up without overflow.
const MaxMoney = 1<<53 - 1

func inRange[N ~int64 | ~int](field string, n, least, most N) error {
	if n < least || n > most {
		return fmt.Errorf("%w: %s must be from %d to %d", ErrInvalid, field, least, most)
	}
	return nil
}

func (m Money) check(field string) error { return inRange(field, m, 1, MaxMoney) }

// An ID names an account, a product or anything else. It has 1 to 64 ASCII letters,
// digits and any of "-_.:@", does not start with a dot, and is compared exactly.
type ID string

const maxIDLen = 64

// newID returns an ID that sorts by time, so that inserts append to their index.
func newID() ID { return ID(uuid.Must(uuid.NewV7()).String()) }

func (id ID) check(field string) error {
	foreign := func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("-_.:@", r)
	}
	// "." and ".." could not be named in a URL's path.
	if id == "" || len(id) > maxIDLen || id[0] == '.' || strings.ContainsFunc(string(id), foreign) {
		return fmt.Errorf("%w: %s must have 1 to %d letters, digits or any of -_.:@, and not start with a dot", ErrInvalid, field, maxIDLen)
	}
	return nil
}

// UnmarshalJSON reads a string, or an integer as its digits.
func (id *ID) UnmarshalJSON(text []byte) error {
	if strings.Trim(string(text), "0123456789") == "" {
		*id = ID(text)
		return nil
	}
	return json.Unmarshal(text, (*string)(id))
}

// GormDBDataType keeps MySQL from taking "Bob" and "bob" for one ID.
func (ID) GormDBDataType(db *gorm.DB, _ *schema.Field) string {
	if db.Name() == "mysql" {
		return fmt.Sprintf("varbinary(%d)", maxIDLen)
	}
	return fmt.Sprintf("varchar(%d)", maxIDLen)
}
