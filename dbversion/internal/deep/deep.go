// Package deep copies models, so that a change made through one copy's pointers,
// slices and maps does not show in another.
package deep

import (
	"database/sql"
	"reflect"
	"slices"
	"sync"
	"time"
)

// A Copier makes copies in which what was one object is still one object, so it ends
// on cycles. The zero value is ready to use.
type Copier struct {
	copies map[address]reflect.Value
}

type address struct {
	typ reflect.Type
	at  uintptr
}

func addressOf(v reflect.Value) address { return address{v.Type(), v.Pointer()} }

// Detach replaces all that v refers to by copies. V must be settable.
func (c *Copier) Detach(v reflect.Value) {
	s := shapeOf(v.Type())
	if s.flat {
		return
	}
	switch v.Kind() {
	case reflect.Struct:
		for _, i := range s.fields {
			f := v.Field(i)
			c.Detach(reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem()) // settable though unexported
		}
	case reflect.Array:
		for i := range v.Len() {
			c.Detach(v.Index(i))
		}
	default:
		if !v.IsNil() {
			v.Set(c.Copy(v))
		}
	}
}

// Copy returns a copy of what a pointer, slice, map or interface, not nil, refers to.
func (c *Copier) Copy(v reflect.Value) reflect.Value {
	switch v.Kind() {
	case reflect.Interface:
		return c.value(v.Elem())
	case reflect.Slice:
		dup := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(dup, v)
		if !Flat(v.Type().Elem()) {
			for i := range dup.Len() {
				c.Detach(dup.Index(i))
			}
		}
		return dup
	}

	if dup, ok := c.copies[addressOf(v)]; ok {
		return dup
	}
	if c.copies == nil {
		c.copies = make(map[address]reflect.Value)
	}
	if v.Kind() == reflect.Map {
		dup := reflect.MakeMapWithSize(v.Type(), v.Len())
		c.copies[addressOf(v)] = dup
		for key, elem := range v.Seq2() {
			dup.SetMapIndex(key, c.value(elem))
		}
		return dup
	}
	dup := reflect.New(v.Type().Elem())
	c.copies[addressOf(v)] = dup
	dup.Elem().Set(v.Elem())
	c.Detach(dup.Elem())
	return dup
}

func (c *Copier) value(v reflect.Value) reflect.Value {
	dup := reflect.New(v.Type()).Elem()
	dup.Set(v)
	c.Detach(dup)
	return dup
}

// Restore carries the changes made to dup, a copy by c, back to its original. It
// writes in place, so that whoever holds a pointer into the original sees them, and
// only what differs, because unchanged parts may be shared with other goroutines.
func (c *Copier) Restore(original, dup reflect.Value) {
	c.restore(original, dup, make(map[address]bool))
}

func (c *Copier) restore(original, dup reflect.Value, visited map[address]bool) {
	switch kind := original.Kind(); {
	case kind == reflect.Pointer && !original.IsNil() && !dup.IsNil():
		at := addressOf(original)
		if made, ok := c.copies[at]; ok && made.Pointer() == dup.Pointer() {
			if !visited[at] {
				visited[at] = true
				c.restore(original.Elem(), dup.Elem(), visited)
			}
			return
		}
	case kind == reflect.Slice && original.Len() == dup.Len() && original.Type().Elem().Kind() != reflect.Uint8:
		for i := range original.Len() {
			c.restore(original.Index(i), dup.Index(i), visited)
		}
		return
	case kind == reflect.Struct && !shapeOf(original.Type()).opaque:
		for i := range original.NumField() {
			if f := original.Field(i); f.CanSet() || f.Kind() == reflect.Struct && original.Type().Field(i).Anonymous {
				c.restore(f, dup.Field(i), visited)
			}
		}
		return
	}
	if original.CanSet() && !reflect.DeepEqual(original.Interface(), dup.Interface()) {
		original.Set(dup)
	}
}

// Flat reports whether assignment alone copies a value of type t.
func Flat(t reflect.Type) bool { return shapeOf(t).flat }

// A shape says how to copy a type.
type shape struct {
	flat bool
	// opaque marks a struct that is one value, such as a decimal, and not a record.
	opaque bool
	fields []int // of a struct: those to detach
}

var shapes sync.Map // reflect.Type to *shape

// immutable lists the packages whose types never change, and point to things that are
// told apart by their addresses.
var immutable = []string{"time", "unique", "reflect", "sync", "context"}

func shapeOf(t reflect.Type) *shape {
	if s, ok := shapes.Load(t); ok {
		return s.(*shape)
	}
	s := new(shape)
	switch t.Kind() {
	case reflect.Struct:
		s = structShape(t)
	case reflect.Array:
		s.flat = Flat(t.Elem())
	case reflect.Pointer:
		s.flat = t == reflect.TypeFor[*time.Location]()
	case reflect.Slice, reflect.Map, reflect.Interface:
	default:
		s.flat = true
	}
	shapes.Store(t, s)
	return s
}

// structShape leaves out the fields of a record that are not stored: they may lead to
// a logger or a client, and from there to the whole program.
func structShape(t reflect.Type) *shape {
	if slices.Contains(immutable, t.PkgPath()) {
		return &shape{flat: true, opaque: true}
	}
	s := &shape{opaque: reflect.PointerTo(t).Implements(reflect.TypeFor[sql.Scanner]()) ||
		!slices.ContainsFunc(reflect.VisibleFields(t), reflect.StructField.IsExported)}
	for i := range t.NumField() {
		f := t.Field(i)
		stored := s.opaque || f.IsExported() || f.Anonymous
		if tag := f.Tag.Get("gorm"); stored && tag != "-" && tag != "-:all" && !Flat(f.Type) {
			s.fields = append(s.fields, i)
		}
	}
	s.flat = len(s.fields) == 0
	return s
}
