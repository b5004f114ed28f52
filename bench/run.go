package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/bench/internal/contender"
	"github.com/tierlock/tierlock/bench/internal/report"
	"github.com/tierlock/tierlock/bench/internal/runner"
	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/bench/internal/servers"
)

// A plan is what the flags ask for.
type plan struct {
	runner.Runner
	scenarios []scenario.Scenario
	out       string
	list      bool
}

func run(ctx context.Context, flags *flag.FlagSet, args []string, stdout, stderr io.Writer) error {
	p, err := parsePlan(flags, args)
	if err != nil {
		return err
	}
	if p.list {
		p.print(stdout)
		return nil
	}
	return p.execute(ctx, stdout, stderr)
}

func parsePlan(flags *flag.FlagSet, args []string) (*plan, error) {
	p := &plan{Runner: runner.Runner{Contenders: contender.All()}}
	var (
		pick   = regexp.MustCompile("")
		urls   []string
		values = make(map[string]*string)
	)
	patternFlag(flags, &pick, "run", "run the scenarios whose names match this `regexp`")
	patternFlag(flags, &p.Select, "contenders", "run the contenders whose names match this `regexp`, instead of each scenario's own field")
	flags.BoolVar(&p.list, "list", false, "list the scenarios and their contenders, and run nothing")
	flags.DurationVar(&p.Window, "duration", 2*time.Second, "how long each run is measured")
	flags.DurationVar(&p.Warmup, "warmup", 400*time.Millisecond, "how long each run goes on before that")
	flags.IntVar(&p.Repeats, "repeats", 1, "runs of each contender, of which the median is reported")
	flags.StringVar(&p.out, "o", "results/"+time.Now().Format("20060102-150405")+".json", "the results `file`, which is written after each scenario")
	flags.StringVar(&p.Profiles, "profile", "", "write a CPU profile of each run's nodes into this `folder`")
	flags.Func("server", "use the server at this `URL` instead of starting one; may be repeated", func(url string) error {
		urls = append(urls, url)
		return nil
	})
	for _, d := range scenario.Dimensions {
		values[d.Name] = flags.String(d.Name, "", "vary over a comma-separated `list`: "+d.Usage)
	}
	err := flags.Parse(args)
	switch {
	case err != nil:
		return nil, err
	case flags.NArg() > 0:
		return nil, errors.New("the only commands are merge and render; pick scenarios with -run")
	case p.Window <= 0 || p.Window > time.Hour || p.Warmup < 0 || p.Warmup > time.Hour:
		return nil, errors.New("-duration must be above zero, -warmup not below it, and each at most 1h")
	case p.Repeats < 1:
		return nil, errors.New("-repeats must be at least 1")
	}
	if p.Servers, err = servers.NewSet(urls); err != nil {
		return nil, fmt.Errorf("-server: %w", err)
	}
	return p, p.choose(pick, values)
}

func patternFlag(flags *flag.FlagSet, pattern **regexp.Regexp, name, usage string) {
	flags.Func(name, usage, func(text string) (err error) {
		*pattern, err = regexp.Compile(text)
		return err
	})
}

// choose picks scenarios from the suite, and varies them over each dimension's values.
func (p *plan) choose(pick *regexp.Regexp, values map[string]*string) (err error) {
	p.scenarios = slices.DeleteFunc(scenario.Suite(), func(s scenario.Scenario) bool { return !pick.MatchString(s.Name) })
	for _, d := range scenario.Dimensions {
		if list := *values[d.Name]; list != "" {
			if p.scenarios, err = d.Vary(p.scenarios, strings.Split(list, ",")); err != nil {
				return err
			}
		}
	}
	for _, s := range p.scenarios {
		if err := s.Validate(); err != nil {
			return fmt.Errorf("%s: %w", s.Name, err)
		}
	}
	p.scenarios = slices.DeleteFunc(p.scenarios, func(s scenario.Scenario) bool { return len(p.Field(s)) == 0 })
	if len(p.scenarios) == 0 {
		return errors.New("nothing matches -run and -contenders; -list alone shows what there is")
	}
	return nil
}

func (p *plan) print(w io.Writer) {
	for _, s := range p.scenarios {
		var names []string
		for _, c := range p.Field(s) {
			names = append(names, c.Name)
		}
		fmt.Fprintf(w, "%s: %s; on %v\n  %s\n", s.Name, s.Describe(), s.Servers(), strings.Join(names, " "))
	}
}

// execute runs every scenario, even after one has failed. A missed target is no
// error, since speed depends on the machine.
func (p *plan) execute(ctx context.Context, stdout, stderr io.Writer) error {
	defer p.Servers.Keep()
	machine, err := report.ThisMachine(ctx)
	if err != nil {
		return err
	}
	if p.Profiles != "" {
		if err := os.MkdirAll(p.Profiles, 0o750); err != nil {
			return err
		}
	}
	results := &report.Results{Machine: machine}
	if err := results.Save(p.out); err != nil {
		return err
	}
	fmt.Fprintf(stdout, "%v\n\n", machine)
	p.Progress = p.progress(stderr)

	var failures []error
	for _, s := range p.scenarios {
		p.Servers.Keep(s.Servers()...) // Even an idle server takes some of the machine.
		result, err := p.Run(ctx, s)
		if ctx.Err() != nil {
			return fmt.Errorf("%w; the results so far are in %s", context.Cause(ctx), p.out)
		}
		if err != nil {
			fmt.Fprintf(stdout, "%s: FAILED: %v\n\n", s.Name, err)
			failures = append(failures, fmt.Errorf("%s: %w", s.Name, err))
			continue
		}
		if result.Failed() {
			failures = append(failures, fmt.Errorf("%s: a contender failed a call or a check", s.Name))
		}
		fmt.Fprintln(stdout, results.Add(result).Text())
		if err := results.Save(p.out); err != nil {
			return err
		}
	}
	fmt.Fprintf(stdout, "%sResults are in %s\n", results.Summary(), p.out)
	return errors.Join(failures...)
}

func (p *plan) progress(w io.Writer) func(scenario.Scenario, string) {
	began, done, total := time.Now(), 0, 0
	for _, s := range p.scenarios {
		total += p.Runs(s) * len(p.Field(s))
	}
	return func(s scenario.Scenario, contender string) {
		done++
		fmt.Fprintf(w, "[%d/%d, %v] %s: %s\n", done, total, time.Since(began).Round(time.Second), s.Name, contender)
	}
}
