package dbversion

import (
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"
)

// An ID is a composite primary key: one value for each of its fields, in the model's order.
type ID []any

// partEscaper keeps the parts of a composite key apart.
var partEscaper = strings.NewReplacer(`\`, `\\`, `:`, `\:`)

// identify converts id to the types of the primary key, and returns it with its lock's key.
func (t *table) identify(id any) (ID, string, error) {
	given, composite := id.(ID)
	if !composite {
		given = ID{id}
	}
	if len(given) != len(t.primary) {
		return nil, "", fmt.Errorf("the primary key of %v has %d fields, but the id has %d", t.typ, len(t.primary), len(given))
	}
	parts := make(ID, len(given))
	for i, c := range t.primary {
		v, err := convert(given[i], c.IndirectFieldType)
		if err != nil {
			return nil, "", fmt.Errorf("%v.%s: %w", t.typ, c.Name, err)
		}
		parts[i] = v.Interface()
	}
	key, err := t.keyOf(parts)
	return parts, key, err
}

// idOf returns the id of a row that was read.
func (t *table) idOf(row reflect.Value) ID {
	id := make(ID, len(t.primary))
	for i, c := range t.primary {
		id[i] = reflect.Indirect(c.in(row)).Interface()
	}
	return id
}

// keyOf returns the key of an id that has the types of the primary key.
func (t *table) keyOf(id ID) (string, error) {
	key := append(make([]byte, 0, 64), t.name...)
	for _, part := range id {
		text, err := spell(part)
		if err != nil {
			return "", err
		}
		if len(id) > 1 {
			text = partEscaper.Replace(text)
		}
		key = append(append(key, ':'), text...)
	}
	return string(key), nil
}

// spell returns one text for each value that the database tells apart. A String
// method is no such text.
func spell(part any) (string, error) {
	if valuer, ok := part.(driver.Valuer); ok {
		var err error
		if part, err = valuer.Value(); err != nil {
			return "", err
		}
	}
	switch v := reflect.ValueOf(part); {
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	case v.Kind() == reflect.String:
		return v.String(), nil
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return string(v.Bytes()), nil
	}
	if t, ok := part.(time.Time); ok {
		return t.UTC().Format(time.RFC3339Nano), nil
	}
	return "", fmt.Errorf("a %T cannot be part of a key", part)
}

var errZeroID = errors.New("the id is zero")

// convert returns id as a value of type to, if that loses nothing.
func convert(id any, to reflect.Type) (reflect.Value, error) {
	v := reflect.Indirect(reflect.ValueOf(id))
	if !v.IsValid() {
		return v, errZeroID
	}
	if v.Type() != to {
		text, err := spell(v.Interface())
		if err != nil {
			return v, err
		}
		v = reflect.New(to).Elem()
		if err := parse(v, text); err != nil {
			return v, fmt.Errorf("%.40q is not a %v", text, to)
		}
	}
	if v.IsZero() || v.Kind() == reflect.Slice && v.Len() == 0 {
		return v, errZeroID
	}
	return v, nil
}

func parse(v reflect.Value, text string) error {
	if scanner, ok := reflect.TypeAssert[sql.Scanner](v.Addr()); ok && !v.CanInt() && !v.CanUint() {
		return scanner.Scan(text)
	}
	switch {
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		v.SetInt(n)
		return err
	case v.CanUint():
		n, err := strconv.ParseUint(text, 10, v.Type().Bits())
		v.SetUint(n)
		return err
	case v.Kind() == reflect.String:
		v.SetString(text)
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		v.SetBytes([]byte(text))
	default:
		return errors.ErrUnsupported
	}
	return nil
}
