package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"gorm.io/gorm"

	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
)

// A schema is the tables of one package.
type schema struct {
	name    string
	tables  []string
	ddl     func(dialect string) (string, error)
	migrate func(*gorm.DB) error
}

var (
	lockSchema   = schema{"locks", []string{"tierlock_locks"}, sqllock.DDL, sqllock.Migrate}
	commitSchema = schema{"commit", []string{"tierlock_once", "tierlock_fences", "tierlock_stock"}, dbversion.DDL, dbversion.Migrate}
)

func (c *cli) migrateCommand() *cobra.Command {
	var only, dialect string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Create the SQL tables, or print their DDL",
		Long: `Create the tables of the SQL lock backend and of the commit tier, in each SQL
database that is named. Tables that exist are left alone, so it is safe to repeat.
Other backends need no set-up.`,
		Example: `  tierlock migrate --url postgres://shop@db/shop
  tierlock migrate --print mysql --only commit > 0007_tierlock.sql`,
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.RunE = action(func(ctx context.Context, _ []string) error {
		schemas := slices.DeleteFunc([]schema{lockSchema, commitSchema}, func(s schema) bool { return only != "" && only != s.name })
		switch {
		case len(schemas) == 0:
			return exitf(exitUsage, "--only must be %s or %s", lockSchema.name, commitSchema.name)
		case timeout <= 0:
			return exitf(exitUsage, "--timeout must be above zero")
		case cmd.Flags().Changed("print"):
			return c.printDDL(schemas, dialect)
		}
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return c.migrate(ctx, schemas)
	})
	cmd.Flags().StringVar(&dialect, "print", "", "only print the DDL, in this `dialect`: mysql, postgres or sqlite")
	cmd.Flags().StringVar(&only, "only", "", "leave out all `tables` but those for locks, or for commit")
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long it may take")
	completeWith(cmd, "print", string(sqldb.MySQL), string(sqldb.Postgres), string(sqldb.SQLite))
	completeWith(cmd, "only", lockSchema.name, commitSchema.name)
	return cmd
}

func completeWith(cmd *cobra.Command, flag string, values ...string) {
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)))
}

func (c *cli) printDDL(schemas []schema, dialect string) error {
	var script struct {
		DDL string `json:"ddl"`
	}
	for _, s := range schemas {
		ddl, err := s.ddl(dialect)
		if err != nil {
			return exitf(exitUsage, "--print must be mysql, postgres or sqlite")
		}
		script.DDL += ddl
	}
	if c.json {
		return show(&c.printer, script)
	}
	_, err := fmt.Fprint(c.stdout, script.DDL)
	return err
}

type migration struct {
	Tier   string   `json:"tier"`
	Tables []string `json:"tables"`
}

func (c *cli) migrate(ctx context.Context, schemas []schema) error {
	_, backends, err := c.open()
	if err != nil {
		return err
	}
	var done []migration
	var rows [][]string
	for _, b := range backends {
		m, row := migration{b.Name(), []string{}}, line("%s needs no tables", b.Name())
		if b.isSQL() {
			if m.Tables, err = b.create(ctx, schemas); err != nil {
				return exitf(exitUnavailable, "tier %s: %w", b.Name(), err)
			}
			row = line("%s has %s", b.Name(), strings.Join(m.Tables, ", "))
		}
		done, rows = append(done, m), append(rows, row)
	}
	return show(&c.printer, done, rows...)
}

func (b backend) isSQL() bool {
	_, ok := b.Backend.(*sqllock.Tier)
	return ok
}

func (b backend) withDB(ctx context.Context, do func(*gorm.DB) error) error {
	db, err := dburl.Open(b.url)
	if err != nil {
		return err
	}
	return errors.Join(do(db.WithContext(ctx)), dburl.Close(db))
}

func (b backend) create(ctx context.Context, schemas []schema) (tables []string, err error) {
	err = b.withDB(ctx, func(db *gorm.DB) error {
		for _, s := range schemas {
			if err := s.migrate(db); err != nil {
				return err
			}
			tables = append(tables, s.tables...)
		}
		return nil
	})
	return tables, err
}

// checkCommitTables looks for the tables that the lock backend knows nothing of.
func (b backend) checkCommitTables(ctx context.Context) finding {
	f := finding{"commit tables", tiered.Healthy, strings.Join(commitSchema.tables, ", ") + " exist"}
	err := b.withDB(ctx, func(db *gorm.DB) error {
		for _, table := range commitSchema.tables {
			if err := db.Exec("SELECT 1 FROM " + table + " WHERE 1 = 0").Error; err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		f.Severity = tiered.Warning
		f.Detail = fmt.Sprintf(`if Once, Fence or Stock use this database, run "tierlock migrate": %v`, err)
	}
	return f
}
