// Command tierlock runs commands under a lock, and shows, ends and checks the locks
// of a fleet. See docs/cli.md, or "tierlock --help".
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func main() {
	silenceClients()
	c := &cli{printer: printer{stdout: os.Stdout, stderr: os.Stderr}}
	cmd, err := c.root().ExecuteC()
	if err == nil {
		return
	}
	exit, ok := errors.AsType[*exitError](err)
	if !ok {
		// Commands give all their errors a code, so this is cobra's.
		exit = &exitError{exitUsage, fmt.Errorf("%w; see %q", err, cmd.CommandPath()+" --help")}
	}
	if exit.cause != nil {
		c.complain(exit.cause)
	}
	os.Exit(exit.code)
}

// A cli is what all commands share.
type cli struct {
	source
	printer
}

func (c *cli) root() *cobra.Command {
	root := group("tierlock", "Run commands under a lock, and operate a fleet's locks",
		c.runCommand(), c.lsCommand(), c.watchCommand(), c.revokeCommand(),
		c.policyCommand(), c.doctorCommand(), c.migrateCommand())
	root.AddCommand(hiddenCommands()...)
	root.Long = root.Short + `.

Name the backend with --url or TIERLOCK_URL, or the policy file that names it with
--config or TIERLOCK_CONFIG. Other users can read a command line, so keep a URL
with a password in the environment. The schemes are
` + schemeHelp()
	root.SilenceErrors, root.SilenceUsage = true, true
	if build, ok := debug.ReadBuildInfo(); ok {
		root.Version = build.Main.Version
	}
	flags := root.PersistentFlags()
	flags.StringArrayVarP(&c.urls, "url", "u", nil, "backend, as `[NAME=]URL`; repeat it for several tiers")
	flags.StringVarP(&c.path, "config", "c", "", "policy `FILE`")
	flags.BoolVar(&c.json, "json", false, "print JSON")
	return root
}

// group returns a command that only holds others.
func group(name, short string, members ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		// The word is not repeated: it may be a misplaced URL.
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("unknown command, perhaps %q", near[0])
		}
		return errors.New("unknown command")
	}
	cmd.AddCommand(members...)
	return cmd
}

// arguments accepts from least to most of them. Unlike cobra's checks, it repeats none.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}
