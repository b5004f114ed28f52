// Bench measures tierlock and its peers on real servers, with separate processes as
// nodes, and checks exclusion or the books on every run. README.md is its manual.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/node"
	"github.com/tierlock/tierlock/bench/internal/report"
)

const usage = `Usage:
  bench [flags]                          run scenarios, and write their results
  bench merge -o FILE FILE...            merge results; later files win
  bench render [-chart FILE] FILE...     print results as Markdown, and draw the chart
`

func main() {
	node.Main(contender.All())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := dispatch(ctx, os.Args[1:], os.Stdout, os.Stderr)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string, stdout, stderr io.Writer) error {
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprint(stderr, usage, "\nFlags:\n")
		flags.PrintDefaults()
	}
	switch {
	case len(args) > 0 && args[0] == "merge":
		return merge(flags, args[1:], stdout)
	case len(args) > 0 && args[0] == "render":
		return render(flags, args[1:], stdout)
	}
	return run(ctx, flags, args, stdout, stderr)
}

func merge(flags *flag.FlagSet, args []string, stdout io.Writer) error {
	out := flags.String("o", "", "the `file` to write, which may be one of those read")
	results, err := load(flags, args)
	if err != nil {
		return err
	}
	if *out == "" {
		return errors.New("merge needs -o")
	}
	fmt.Fprint(stdout, results.Summary())
	return results.Save(*out)
}

func render(flags *flag.FlagSet, args []string, stdout io.Writer) error {
	chartFile := flags.String("chart", "", "also draw the headline scenarios into this SVG `file`")
	results, err := load(flags, args)
	if err != nil {
		return err
	}
	if _, err := io.WriteString(stdout, results.Markdown()); err != nil || *chartFile == "" {
		return err
	}
	chart, err := results.Chart()
	if err != nil {
		return err
	}
	return os.WriteFile(*chartFile, []byte(chart), 0o600)
}

// load parses the flags, and reads the results files that follow them.
func load(flags *flag.FlagSet, args []string) (*report.Results, error) {
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() == 0 {
		return nil, errors.New("name at least one results file")
	}
	return report.Load(flags.Args()...)
}
