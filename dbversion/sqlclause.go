package dbversion

import (
	"context"
	"reflect"

	"gorm.io/gorm/clause"
)

// The expressions here write into a [strings.Builder], which never fails.

func write(b clause.Builder, text string) { _, _ = b.WriteString(text) }

func (c *column) qualified() clause.Column {
	return clause.Column{Table: clause.CurrentTable, Name: c.DBName}
}

// anyOf matches the rows that have one of the ids.
type anyOf struct {
	primary []*column
	ids     []ID
}

func (e anyOf) Build(b clause.Builder) {
	if len(e.primary) == 1 {
		b.WriteQuoted(e.primary[0].qualified())
		write(b, " IN (")
		for i, id := range e.ids {
			if i > 0 {
				write(b, ",")
			}
			b.AddVar(b, id...)
		}
		write(b, ")")
		return
	}
	// Not every database uses an index for a list of tuples.
	write(b, "(")
	for i, id := range e.ids {
		if i > 0 {
			write(b, " OR ")
		}
		buildMatch(b, e.primary, id)
	}
	write(b, ")")
}

func buildMatch(b clause.Builder, primary []*column, id ID) {
	for i, c := range primary {
		if i > 0 {
			write(b, " AND ")
		}
		b.WriteQuoted(c.qualified())
		write(b, " = ")
		b.AddVar(b, id[i])
	}
}

// unchanged matches a row whose checked columns, all integers, have their old values.
// GORM reads NULL as zero.
type unchanged change

func (e unchanged) Build(b clause.Builder) {
	and := ""
	for _, c := range e.columns {
		if !c.checked() {
			continue
		}
		old := reflect.Indirect(c.in(e.before))
		write(b, and)
		if and = " AND "; old.IsValid() && !old.IsZero() {
			clause.Eq{Column: c.qualified(), Value: old.Interface()}.Build(b)
		} else {
			write(b, "COALESCE(")
			b.WriteQuoted(c.qualified())
			write(b, ", 0) = 0")
		}
	}
}

// cases is a column's new value in each of several rows.
type cases struct {
	ctx     context.Context
	primary []*column
	column  *column
	changes []change
	// typed adds a branch that is never taken, from which PostgreSQL learns the type.
	typed bool
}

func (e cases) Build(b clause.Builder) {
	write(b, "CASE")
	simple := len(e.primary) == 1
	if simple {
		write(b, " ")
		b.WriteQuoted(e.primary[0].qualified())
	}
	for _, c := range e.changes {
		write(b, " WHEN ")
		if simple {
			b.AddVar(b, c.id...)
		} else {
			buildMatch(b, e.primary, c.id)
		}
		write(b, " THEN ")
		value, _ := e.column.ValueOf(e.ctx, c.after)
		b.AddVar(b, value)
	}
	if e.typed {
		write(b, " ELSE ")
		b.WriteQuoted(e.column.qualified())
	}
	write(b, " END")
}

// A lateSet is a SET clause that is made after the hooks have run.
type lateSet func() clause.Set

func (lateSet) Name() string                   { return "SET" }
func (s lateSet) Build(b clause.Builder)       { s().Build(b) }
func (s lateSet) MergeClause(c *clause.Clause) { c.Expression = s }
