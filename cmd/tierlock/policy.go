package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tierlock/tierlock/policy"
)

func (c *cli) policyCommand() *cobra.Command {
	return group("policy", "Check and explain policy files", c.checkCommand(), c.explainCommand(), &cobra.Command{
		Use:               "schema",
		Short:             "Print the JSON Schema of a policy file, for editors",
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: action(func(context.Context, []string) error {
			_, err := fmt.Fprint(c.stdout, policy.Schema())
			return err
		}),
	})
}

func addTiersFlag(cmd *cobra.Command, tiers *[]string) {
	cmd.Flags().StringSliceVar(tiers, "tiers", nil, "`names` of the program's tiers in their default order, if it builds any in code")
}

// configured returns the tiers of a pipeline that uses f, or nil if nothing tells them.
func configured(f *policy.File, given []string) []string {
	if len(given) > 0 || len(f.Backends) == 0 {
		return given
	}
	names := []string{localTier}
	for _, b := range f.Backends {
		names = append(names, b.Name)
	}
	return names
}

// spelledOut returns f's policies with tiers in place of each list that was left out.
// With nil tiers, the lists stay as they are.
func spelledOut(f *policy.File, tiers []string) (*policy.Set, error) {
	if tiers == nil {
		return f.Policies, nil
	}
	if err := f.Policies.CheckTiers(tiers); err != nil {
		return nil, &exitError{exitConfig, err}
	}
	policies := f.Policies.Policies()
	for i := range policies {
		if p := &policies[i]; p.Tiers == nil {
			for _, name := range tiers {
				p.Tiers = append(p.Tiers, policy.Tier{Name: name})
			}
		}
	}
	set, err := policy.New(policies...)
	if err != nil {
		return nil, exitf(exitUsage, "--tiers: %w", err)
	}
	return set, nil
}

func (c *cli) checkCommand() *cobra.Command {
	var previous string
	var tiers []string
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Check a policy file, and whether it can safely replace another",
		Long: `Check a policy file as a service would, and print its hash. No server is contacted.

With --previous, also check that processes under the two files can run side by side
without ever giving a key two holders. The exit code is 78 for a bad file, and 1 for
an unsafe change.`,
		Example: "  tierlock policy check locks.yaml --previous <(git show HEAD:locks.yaml)",
		Args:    arguments(1, 1),
		RunE: action(func(_ context.Context, args []string) error {
			v, err := check(args[0], previous, tiers)
			if err != nil {
				return err
			}
			return show(&c.printer, v, v.rows(args[0])...)
		}),
	}
	cmd.Flags().StringVar(&previous, "previous", "", "the `FILE` that is in force")
	addTiersFlag(cmd, &tiers)
	return cmd
}

// A verdict describes a file that has passed.
type verdict struct {
	Hash     string `json:"hash"`
	Policies int    `json:"policies"`
	// Change is how the file can replace the previous one: "reload" or "restart".
	Change    string   `json:"change,omitempty"`
	Unchecked []string `json:"unchecked,omitempty"`
}

func (v verdict) rows(path string) [][]string {
	rows := [][]string{line("%s is valid: hash %s, policies: %d", path, v.Hash, v.Policies)}
	switch v.Change {
	case "reload":
		rows = append(rows, line("it is safe to reload, once the whole fleet has the previous file"))
	case "restart":
		rows = append(rows, line("it changes the backends, so running processes refuse it; it is safe to restart them one by one"))
	}
	for _, what := range v.Unchecked {
		rows = append(rows, line("not checked: %s", what))
	}
	return rows
}

func check(path, previous string, tiers []string) (verdict, error) {
	f, err := loadFile(path)
	if err != nil {
		return verdict{}, err
	}
	v := verdict{Hash: f.Policies.Hash(), Policies: len(f.Policies.Policies())}
	if _, err := spelledOut(f, configured(f, tiers)); err != nil {
		return v, err
	}
	if configured(f, tiers) == nil {
		v.Unchecked = append(v.Unchecked, "the names of tiers, because the file has no backends; give --tiers")
	}
	for _, b := range f.Backends {
		// A check in CI has none of the secrets.
		if _, err := b.URL(); err != nil {
			v.Unchecked = append(v.Unchecked, err.Error())
		} else if _, err := openNamed([]policy.Backend{b}); err != nil {
			return v, err
		}
	}
	if previous == "" {
		return v, nil
	}
	before, err := loadFile(previous)
	if err == nil {
		v.Change, err = compare(before, f, tiers)
	}
	return v, err
}

// compare returns how next can replace before.
func compare(before, next *policy.File, tiers []string) (change string, err error) {
	for _, b := range next.Backends {
		if slices.ContainsFunc(before.Backends, func(a policy.Backend) bool { return a.Name == b.Name && !a.Equal(b) }) {
			return "", b.Refuse("the URL has changed; if it names another server or prefix, a key could have two holders, " +
				"so add it under a new name and migrate")
		}
	}
	var sets [2]*policy.Set
	for i, f := range []*policy.File{before, next} {
		if sets[i], err = spelledOut(f, configured(f, tiers)); err != nil {
			return "", err
		}
	}
	// Where the default tiers are unknown, a name that no file can use stands for them.
	const unknown = "the default tiers://"
	if err := policy.CheckReload(sets[0], sets[1], []string{unknown}, localTier); err != nil {
		if strings.Contains(err.Error(), unknown) {
			return "", exitf(exitUsage, "whether the change is safe depends on the program's default tiers; give --tiers")
		}
		return "", err
	}
	if !slices.EqualFunc(before.Backends, next.Backends, policy.Backend.Equal) {
		return "restart", nil
	}
	if _, err := next.CheckWhole(before); err != nil {
		return "", &exitError{exitConfig, err}
	}
	return "reload", nil
}
