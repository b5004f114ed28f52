package shop

import (
	"context"
	"database/sql"
	_ "embed" // for audit.sql
	"errors"
	"fmt"
	"regexp"
	"strings"

	"gorm.io/gorm"
)

// rules has a comment and a query for each rule of the books. The query selects the
// IDs that break the rule, and {Model} stands for a model's table.
//
//go:embed audit.sql
var rules string

var modelName = regexp.MustCompile(`\{\w+\}`)

// A Report is the outcome of [Audit].
type Report struct {
	Accounts, Entries, Orders int64
	// Pending counts the captures that await the reconciler.
	Pending  int64
	Findings []Finding
}

// A Finding is the outcome of one rule.
type Finding struct {
	Rule string
	// Broken has the first few IDs that break the rule.
	Broken []string
}

// Err returns an error that names the broken rules, if there are any.
func (r Report) Err() error {
	var errs []error
	for _, f := range r.Findings {
		if len(f.Broken) > 0 {
			errs = append(errs, fmt.Errorf("the books are off: %q does not hold for %q", f.Rule, f.Broken))
		}
	}
	return errors.Join(errs...)
}

// Audit checks the books. It reads one snapshot with plain SQL, so it trusts no lock and
// may run while the shop is open. Its error is about reading; see [Report.Err].
func Audit(ctx context.Context, db *gorm.DB) (r Report, err error) {
	table := func(model string) string {
		return db.Statement.Quote(db.NamingStrategy.TableName(strings.Trim(model, "{}")))
	}
	err = db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
		if !tx.Migrator().HasTable(&Account{}) {
			return errors.New("this database has no books to audit")
		}
		for rule := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(rules), ";"), ";") {
			comment, query, _ := strings.Cut(strings.TrimSpace(rule), "\n")
			f := Finding{Rule: strings.Trim(comment, "- \r")}
			if err := tx.Raw(modelName.ReplaceAllStringFunc(query, table) + " LIMIT 5").Scan(&f.Broken).Error; err != nil {
				return fmt.Errorf("%s: %w", f.Rule, err)
			}
			r.Findings = append(r.Findings, f)
		}
		return errors.Join(
			tx.Model(&Account{}).Count(&r.Accounts).Error,
			tx.Model(&Entry{}).Count(&r.Entries).Error,
			tx.Model(&Order{}).Count(&r.Orders).Error,
			tx.Model(&Capture{}).Where("status = ?", Pending).Count(&r.Pending).Error,
		)
	}, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	return r, err
}
