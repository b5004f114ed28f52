// Payment is a payment and order service built on tierlock, and a short demonstration of
// its speed. It needs nothing installed. README.md is its manual, and shop/pay.go the
// file to read first.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
)

const usage = `Usage:
  payment [flags]          pay from one hot account, the plain way and with tierlock
  payment serve [flags]    run the HTTP service
  payment audit [flags]    check the books
`

// A command declares its flags, and returns the function that runs it once they are parsed.
type command func(*flag.FlagSet) func(ctx context.Context, out io.Writer) error

var commands = map[string]command{"demo": demo, "serve": serve, "audit": audit}

func main() {
	logging.Disable() // The pipeline reports an outage, and go-redis would add a line for every dial.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// run returns the exit code: 1 for a failure, and 2 for a wrong command line.
func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	name := "demo"
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		name, args = args[0], args[1:]
	}
	if commands[name] == nil {
		fmt.Fprint(stderr, "payment: the command must be serve or audit, or be left out\n\n", usage)
		return 2
	}
	flags := flag.NewFlagSet(name, flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.Usage = func() {
		fmt.Fprintf(stderr, "%s\nFlags of %s:\n", usage, name)
		flags.PrintDefaults()
	}
	start := commands[name](flags)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		return 0
	case err != nil:
		return 2
	case flags.NArg() > 0: // It is not quoted, because it may be a URL with a password.
		fmt.Fprint(stderr, "payment: only flags may follow the command\n\n", usage)
		return 2
	}
	switch err := start(ctx, stdout); {
	case err == nil:
		return 0
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		fmt.Fprintln(stderr, "payment: interrupted")
	default:
		fmt.Fprintln(stderr, "payment:", err)
	}
	return 1
}
