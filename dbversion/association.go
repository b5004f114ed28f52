package dbversion

import (
	"fmt"
	"reflect"
	"slices"

	"gorm.io/gorm/schema"
)

// An association is a field of a model that holds rows of another.
type association struct {
	column
	primary []*schema.Field // of the other model
}

func associationsOf(s *schema.Schema) (all []association) {
	s.Relationships.Mux.RLock()
	defer s.Relationships.Mux.RUnlock()
	for _, f := range s.Fields {
		if r := s.Relationships.Relations[f.Name]; r != nil && r.Field == f {
			all = append(all, association{column{Field: f}, r.FieldSchema.PrimaryFields})
		}
	}
	return all
}

// refuseUnsaved refuses a change to a row's associations that would be lost, as only
// columns are written. A function with a transaction may have loaded or saved them
// itself, so there only a row without a key is certain to be lost.
func (m *model) refuseUnsaved(before, after reflect.Value, hasTx bool) error {
	for i := range m.associations {
		switch a := &m.associations[i]; {
		case a.same(before, after):
		case !hasTx:
			return fmt.Errorf("the function changed %v.%s, but associations are not saved: use Writes.Insert, or Update", m.typ, a.Name)
		case a.keyless(a.in(after)):
			return fmt.Errorf("the function added to %v.%s, but associations are not saved: create the row through tx", m.typ, a.Name)
		}
	}
	return nil
}

// keyless reports whether v, a row or several, has one with content but no primary key.
func (a *association) keyless(v reflect.Value) bool {
	switch v = reflect.Indirect(v); v.Kind() {
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if a.keyless(v.Index(i)) {
				return true
			}
		}
	case reflect.Struct:
		hasKey := slices.ContainsFunc(a.primary, func(f *schema.Field) bool { return !(&column{Field: f}).in(v).IsZero() })
		return len(a.primary) > 0 && !hasKey && !v.IsZero()
	}
	return false
}
