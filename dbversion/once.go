package dbversion

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
)

// MaxIDLen is the most bytes in an id for [Once].
const MaxIDLen = 255

// Once makes a call safe to repeat. It stores id, a digest of request and the value
// that the function leaves in result, in the call's own transaction.
//
// A repeat, from any process, skips the function, fills in result as the first call
// left it, and returns nil. With another request it returns [ErrIDReused]. A call
// that failed stores nothing, so its id can be used again.
//
// Ids are compared exactly, and belong to the name of the first row's table. They last
// until [Table.Purge]. Request and result go through [encoding/json], so only their exported
// fields count. Result is a pointer, or nil. Once needs [Migrate].
func Once(id string, request, result any) Option {
	o := &once{id: id, result: result}
	o.err = o.prepare(request)
	return Option{once: o}
}

type once struct {
	id     string
	digest [sha256.Size]byte
	result any
	err    error
}

func (o *once) prepare(request any) error {
	if o.id == "" || len(o.id) > MaxIDLen {
		return fmt.Errorf("an id for Once has 1 to %d bytes, not %d", MaxIDLen, len(o.id))
	}
	if v := reflect.ValueOf(o.result); o.result != nil && (v.Kind() != reflect.Pointer || v.IsNil()) {
		return fmt.Errorf("the result for Once must be a pointer to a variable, not %T", o.result)
	}
	text, err := encode(request)
	if err != nil {
		return fmt.Errorf("the request for Once: %w", err)
	}
	o.digest = sha256.Sum256(text)
	return nil
}

// encode returns v as JSON. It refuses a struct of which JSON would keep nothing.
func encode(v any) ([]byte, error) {
	text, err := json.Marshal(v)
	if string(text) != "{}" {
		return text, err
	}
	if t := reflect.Indirect(reflect.ValueOf(v)).Type(); t.Kind() == reflect.Struct && t.NumField() > 0 &&
		!slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported) {
		return nil, fmt.Errorf("%v has no exported field", t)
	}
	return text, nil
}

// fill sets the result to a stored one.
func (o *once) fill(stored []byte) error {
	if o.result == nil {
		return nil
	}
	// An attempt that was rolled back may have left something there.
	reflect.ValueOf(o.result).Elem().SetZero()
	if err := json.Unmarshal(stored, o.result); err != nil {
		return fmt.Errorf("the first call was applied, but its result does not fit %T: %w", o.result, err)
	}
	return nil
}

// A recordID is an id with its scope.
type recordID struct{ scope, id string }

// A record is what is stored of a call with [Once].
type record struct {
	recordID
	digest [sha256.Size]byte
	result []byte
	// unit tells the transaction that wrote the record from all others.
	unit int64
}
