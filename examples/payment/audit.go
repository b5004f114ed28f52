package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/tierlock/tierlock/examples/payment/shop"
	"github.com/tierlock/tierlock/internal/dburl"
)

func audit(flags *flag.FlagSet) func(context.Context, io.Writer) error {
	url := flags.String("db", defaultDB, dbUsage)
	flags.String("redis", "", "ignored, so that audit takes the `URL`s of serve")
	return func(ctx context.Context, out io.Writer) error {
		if _, err := os.Stat(defaultFile); *url == defaultDB && err != nil { // Opening would create it.
			return fmt.Errorf("no books to audit: run serve in this folder first, or name a database with -db (%w)", err)
		}
		db, err := openDB(ctx, *url)
		if err != nil {
			return err
		}
		defer dburl.Close(db)

		report, err := shop.Audit(ctx, db)
		if err != nil {
			return err
		}
		for _, f := range report.Findings {
			verdict := "ok"
			if len(f.Broken) > 0 {
				verdict = "FAILED"
			}
			fmt.Fprintf(out, "%-6s  %s\n", verdict, f.Rule)
		}
		fmt.Fprintln(out)
		return conclude(out, report)
	}
}

// conclude prints that the books balance, or returns why they do not.
func conclude(out io.Writer, r shop.Report) error {
	if err := r.Err(); err != nil {
		return err
	}
	fmt.Fprintf(out, "Audit: the books balance to the cent (accounts: %d, ledger entries: %d, orders: %d, pending captures: %d).\n",
		r.Accounts, r.Entries, r.Orders, r.Pending)
	return nil
}
