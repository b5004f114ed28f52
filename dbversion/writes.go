package dbversion

import (
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion/internal/deep"
)

// Writes collects what the function of an [Apply] writes besides its rows. It must not
// be used after that function has returned.
type Writes struct {
	tx      *gorm.DB // of an Update
	inserts []insert
	created []insert // the call's own rows that were absent
	copier  deep.Copier
	err     error
	room    [1]insert
}

// An insert is a pointer to a model of the caller's, and to the copy that is written in
// its place. The caller may be gone by then, and an attempt that is rolled back must
// leave no id behind.
type insert struct {
	model         *model
	original, dup reflect.Value
}

// Insert creates rows as GORM's Create does, with hooks and associations, in the call's
// transaction and after its own rows are written. Each value is a pointer to a model, or
// a slice of models or of such pointers. Generated ids are filled in when the call
// returns nil.
func (w *Writes) Insert(values ...any) {
	if w.inserts == nil {
		w.inserts = w.room[:0]
	}
	for _, value := range values {
		if !w.add(reflect.ValueOf(value)) && w.err == nil {
			w.err = fmt.Errorf("Insert needs a pointer to a model or a slice of models, and no nil; it got %T", value)
		}
	}
}

func (w *Writes) add(v reflect.Value) bool {
	switch v = reflect.Indirect(v); {
	case v.Kind() == reflect.Struct && v.CanAddr():
		w.inserts = append(w.inserts, insert{original: v.Addr()})
		return true
	case v.Kind() == reflect.Slice:
		for i := range v.Len() {
			if !w.add(v.Index(i)) {
				return false
			}
		}
		return true
	}
	return false
}

// detach copies the inserts, as the function has left them.
func (w *Writes) detach(t *table) (err error) {
	named := make(map[any]bool)
	for i := 0; i < len(w.inserts) && w.err == nil; i++ {
		in := &w.inserts[i]
		if named[in.original.Interface()] {
			return fmt.Errorf("Insert was given one %v twice; each row needs a variable of its own", in.original.Type())
		}
		named[in.original.Interface()] = true
		if in.model, err = t.modelOf(in.original.Type().Elem()); err != nil {
			return err
		}
		if in.model.flat && len(w.inserts) == 1 {
			in.dup = in.model.clone(in.original.Elem()).Addr()
		} else {
			in.dup = w.copier.Copy(in.original)
		}
	}
	return w.err
}

// restore shows the caller what GORM and the database have filled in.
func (w *Writes) restore() {
	for _, in := range w.created {
		in.model.assign(in.original.Elem(), in.dup.Elem())
	}
	w.restoreInserts()
}

func (w *Writes) restoreInserts() {
	for _, in := range w.inserts {
		if in.model.flat {
			in.original.Elem().Set(in.dup.Elem())
		} else {
			w.copier.Restore(in.original, in.dup)
		}
	}
}

// preview restores the inserts for a moment, until the result is called.
func (w *Writes) preview() (undo func()) {
	var pristine deep.Copier
	saved := make([]reflect.Value, len(w.inserts))
	for i, in := range w.inserts {
		saved[i] = pristine.Copy(in.original)
	}
	w.restoreInserts()
	return func() {
		for i, in := range w.inserts {
			pristine.Restore(in.original, saved[i])
		}
	}
}

// mayShowIn reports whether what result points to may hold one of the inserts.
func (w *Writes) mayShowIn(result any) bool {
	if result == nil || len(w.inserts) == 0 {
		return false
	}
	v := reflect.ValueOf(result)
	return !deep.Flat(v.Type().Elem()) || slices.ContainsFunc(w.inserts, func(in insert) bool {
		return in.original.Pointer()-v.Pointer() < v.Type().Elem().Size()
	})
}

// meddles reports whether the inserts may write to the call's rows.
func (w *Writes) meddles(t *table) bool {
	return slices.ContainsFunc(w.inserts, func(in insert) bool {
		return in.model.AfterCreate || in.model.AfterSave || t.clean.FullSaveAssociations && !in.model.flat
	})
}

// A batch is the rows of one INSERT.
type batch struct {
	batchKind
	rows []reflect.Value
}

type batchKind struct {
	table *table // whose context the statement carries
	model *model
	// GORM cannot tell which id is whose if only some rows of a statement have their own.
	defaulted uint64
}

// appendBatches adds one call's inserts to batches, so that each comes after the call's
// earlier ones, which it may refer to, and after all earlier ones of its model.
func appendBatches(batches []batch, t *table, inserts []insert) []batch {
	earliest := 0
	for _, in := range inserts {
		row := in.dup.Elem()
		kind := batchKind{t, in.model, in.model.defaulted(row)}
		at := -1
		for i, b := range slices.Backward(batches[earliest:]) {
			if b.model == kind.model {
				if b.table.origin == t.origin && b.defaulted == kind.defaulted {
					at = earliest + i
				}
				break
			}
		}
		if at < 0 {
			at, batches = len(batches), append(batches, batch{batchKind: kind})
		}
		batches[at].rows = append(batches[at].rows, row)
		earliest = at
	}
	return batches
}
