package dbversion

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"gorm.io/gorm"
)

// A handle is what follows for a table from the *gorm.DB that it was made of.
type handle struct {
	// bare says that it adds nothing to statements, and conditional that it may add conditions.
	bare, conditional bool
	// watched is the columns that its conditions mention.
	watched []*column
	// alwaysObscure says that no row can be passed from call to call in memory.
	alwaysObscure bool
}

func (t *table) readHandle() error {
	stmt := t.origin.Statement
	if t.origin.DryRun || stmt.Distinct || len(stmt.Selects)+len(stmt.Omits)+len(stmt.Joins) > 0 ||
		slices.ContainsFunc([]string{"SELECT", "FROM", "GROUP BY", "LIMIT", "FOR"}, func(name string) bool { _, ok := stmt.Clauses[name]; return ok }) {
		return errors.New("the *gorm.DB must read whole rows, so it cannot have Select, Omit, Joins, Group, Limit, a lock or DryRun")
	}

	// Scopes run with each statement, and GORM does not show them. If that field is
	// ever renamed, the safe guess is that there are some.
	scopes := reflect.ValueOf(stmt).Elem().FieldByName("scopes")
	scoped := scopes.Kind() != reflect.Slice || scopes.Len() > 0
	where, filtered := stmt.Clauses["WHERE"]
	t.conditional = scoped || filtered
	t.alwaysObscure = t.computed || scoped || len(stmt.Preloads) > 0
	t.bare = !t.conditional && len(stmt.Preloads) == 0 && !stmt.Unscoped && !stmt.SkipHooks

	if filtered {
		text := &gorm.Statement{DB: t.clean.Session(&gorm.Session{Initialized: true}), Context: stmt.Context, Table: t.relation, Schema: t.Schema}
		where.Build(text)
		sql := strings.ToLower(text.SQL.String())
		for _, c := range t.writable {
			if strings.Contains(sql, strings.ToLower(c.DBName)) {
				t.watched = append(t.watched, c)
			}
		}
	}
	return nil
}
