package dbversion

import (
	"context"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/tierlock/tierlock/dbversion/internal/deep"
)

// A model is what is known of a struct type. Its values, rows, are addressable structs.
type model struct {
	*schema.Schema
	typ      reflect.Type
	values   reflect.Type // []T
	pointers reflect.Type // []*T
	flat     bool         // assignment copies it

	primary  []*column
	writable []*column // all that an UPDATE may set, version included
	version  *column   // nil if there is none
	deleted  *column   // nil without soft delete

	associations []association

	// partial says that some fields are not written by an UPDATE, and computed that some
	// get their values from the database or a hook.
	partial, computed bool
}

// A column is a field that is stored.
type column struct {
	*schema.Field
	// integer says that SQL compares its values exactly as Go does.
	integer bool
}

func parseModel(db *gorm.DB, typ reflect.Type) (*model, error) {
	stmt := gorm.Statement{DB: db}
	if err := stmt.Parse(reflect.New(typ).Interface()); err != nil {
		return nil, err
	}
	m := &model{Schema: stmt.Schema, typ: typ, values: reflect.SliceOf(typ), pointers: reflect.SliceOf(reflect.PointerTo(typ)), flat: deep.Flat(typ)}
	m.associations = associationsOf(m.Schema)
	for _, name := range m.DBNames {
		f := m.FieldsByDBName[name]
		c := &column{Field: f, integer: isInteger(f.FieldType) && f.Serializer == nil && !isCustom(f.FieldType)}
		switch {
		case f.PrimaryKey:
			m.primary = append(m.primary, c)
		case f.Updatable:
			m.writable = append(m.writable, c)
		}
		if _, ok := reflect.TypeAssert[schema.QueryClausesInterface](reflect.New(f.IndirectFieldType)); ok {
			m.deleted = c
		}
	}
	m.partial = len(m.primary)+len(m.writable) < len(m.Fields) ||
		slices.ContainsFunc(reflect.VisibleFields(typ), func(f reflect.StructField) bool { return !f.IsExported() })
	m.computed = m.AfterFind || m.hooked() ||
		slices.ContainsFunc(m.Fields, func(f *schema.Field) bool { return f.DBName != "" && f.Readable && !f.Creatable && !f.Updatable })
	return m, nil
}

func isInteger(t reflect.Type) bool { v := reflect.Zero(t); return v.CanInt() || v.CanUint() }

// isCustom reports whether a type decides for itself how it is stored.
func isCustom(t reflect.Type) bool {
	return slices.ContainsFunc([]string{"Scan", "Value", "GormValue"}, func(name string) bool {
		_, ok := reflect.PointerTo(t).MethodByName(name)
		return ok
	})
}

// findVersion sets m.version to the field tagged `tierlock:"version"`, or else to
// the one named Version, if there is one.
func (m *model) findVersion() error {
	var named, tagged []*schema.Field
	for _, f := range m.Fields {
		if f.Tag.Get("tierlock") == "version" {
			tagged = append(tagged, f)
		} else if f.Name == "Version" {
			named = append(named, f)
		}
	}
	if len(tagged) == 0 {
		tagged = named
	}
	switch {
	case len(tagged) == 0:
		return nil
	case len(tagged) > 1:
		return fmt.Errorf("%v has %d version fields", m.typ, len(tagged))
	}
	f := tagged[0]
	i := slices.IndexFunc(m.writable, func(c *column) bool { return c.Field == f })
	if i < 0 || !f.Readable || !isInteger(f.IndirectFieldType) || f.Serializer != nil || isCustom(f.IndirectFieldType) {
		return fmt.Errorf("%v.%s cannot be the version: that must be an integer column that can be read and updated", m.typ, f.Name)
	}
	m.version = m.writable[i]
	m.version.integer = true
	return nil
}

// hooked reports whether the model has hooks that run on an update.
func (m *model) hooked() bool { return m.BeforeSave || m.BeforeUpdate || m.AfterUpdate || m.AfterSave }

// in returns the column's field of row. Unlike GORM's accessor, it never changes row.
func (c *column) in(row reflect.Value) reflect.Value {
	for _, i := range c.StructField.Index {
		if i >= 0 {
			row = row.Field(i)
		} else if row = row.Field(-i - 1).Elem(); !row.IsValid() { // an embedded pointer
			return reflect.Zero(c.FieldType)
		}
	}
	return row
}

// same reports whether two rows have one value in the column.
func (c *column) same(a, b reflect.Value) bool {
	switch x, y := c.in(a), c.in(b); {
	case x.CanFloat():
		return math.Float64bits(x.Float()) == math.Float64bits(y.Float()) // NaN too
	case x.CanInt(), x.CanUint(), x.Kind() == reflect.String, x.Kind() == reflect.Bool:
		return x.Equal(y)
	default:
		return reflect.DeepEqual(x.Interface(), y.Interface())
	}
}

// set stores a value of the field's type, or of the type that it points to.
func (c *column) set(row, value reflect.Value) {
	f := c.ReflectValueOf(context.Background(), row)
	if f.Kind() == reflect.Pointer {
		f.Set(reflect.New(value.Type()))
		f = f.Elem()
	}
	f.Set(value)
}

// changes returns the columns in which after differs from before.
func (m *model) changes(before, after reflect.Value) []*column {
	var changed []*column
	for _, c := range m.writable {
		if !c.same(before, after) {
			changed = append(changed, c)
		}
	}
	return changed
}

// clone returns a row that shares nothing with the given one.
func (m *model) clone(row reflect.Value) reflect.Value {
	dup := reflect.New(m.typ).Elem()
	m.assign(dup, row)
	return dup
}

func (m *model) assign(to, from reflect.Value) {
	to.Set(from)
	if !m.flat {
		new(deep.Copier).Detach(to)
	}
}

// written returns what reading would give after an UPDATE from before to after. It
// shares memory with both.
func (m *model) written(before, after reflect.Value) reflect.Value {
	if !m.partial || m.hooked() { // Hooks need all fields, and the row is read again.
		return after
	}
	row := m.clone(before)
	for _, c := range m.changes(before, after) {
		c.ReflectValueOf(context.Background(), row).Set(c.in(after))
	}
	return row
}

// blank returns a row that has nothing but its id.
func (m *model) blank(id ID) reflect.Value {
	row := reflect.New(m.typ).Elem()
	for i, c := range m.primary {
		c.set(row, reflect.ValueOf(id[i]))
	}
	return m.clone(row)
}

// advance makes after the successor of before: its version is one more, whatever the
// function made of it, and its UpdatedAt is now unless the function set that.
func (m *model) advance(before, after reflect.Value, now time.Time) error {
	for _, c := range m.primary {
		if !c.same(before, after) {
			return fmt.Errorf("the function changed %v.%s, which is part of the primary key", m.typ, c.Name)
		}
	}
	if c := m.version; c != nil {
		old, next := reflect.Indirect(c.in(before)), c.ReflectValueOf(context.Background(), after)
		if next.Kind() == reflect.Pointer {
			next.Set(reflect.New(c.IndirectFieldType))
			next = next.Elem()
		}
		if !old.IsValid() { // NULL counts as zero
			old = next
		}
		// A small type wraps around, which keeps the row usable and the check sound.
		if old.CanInt() {
			next.SetInt(old.Int() + 1)
		} else {
			next.SetUint(old.Uint() + 1)
		}
	}
	for _, c := range m.writable {
		if c.AutoUpdateTime > 0 && c.same(before, after) {
			if err := c.Set(context.Background(), after, now); err != nil {
				return err
			}
		}
	}
	return nil
}

// defaulted has a bit for each field of row that the database would fill in.
func (m *model) defaulted(row reflect.Value) (bits uint64) {
	for i, f := range m.FieldsWithDefaultDBValue {
		if c := (column{Field: f}); c.in(row).IsZero() {
			bits |= 1 << (i % 64)
		}
	}
	return bits
}
