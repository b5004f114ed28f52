// Testreport reads the output of "go test -json", prints a line per package and
// the output of every test that did not pass, and exits with status 1 if a test
// failed or was skipped. It is how scripts/test knows that everything ran.
package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

func main() {
	verbose := flag.Bool("v", false, "print the output of all tests")
	flag.Parse()
	if !report(os.Stdin, os.Stdout, *verbose) {
		os.Exit(1)
	}
}

// An event is a line of input; see "go doc test2json".
type event struct {
	Action, Package, Test, Output string
}

// A run is the output of one package so far.
type run struct {
	lines  []event
	passed map[string]bool // by test; false once any repetition has not passed
}

// report returns whether every test passed.
func report(in io.Reader, out io.Writer, verbose bool) bool {
	var (
		runs     = make(map[string]*run)
		problems []string
		passed   int
	)
	for events := json.NewDecoder(in); ; {
		var e event
		if err := events.Decode(&e); err != nil {
			if !errors.Is(err, io.EOF) {
				problems = append(problems, "unreadable input: "+err.Error())
			}
			break
		}
		r := runs[e.Package]
		switch e.Action {
		case "build-output":
			fmt.Fprint(out, e.Output)
		case "start":
			runs[e.Package] = &run{passed: make(map[string]bool)}
		case "output":
			r.lines = append(r.lines, e)
		case "pass", "fail", "skip":
			if e.Action == "fail" || e.Action == "skip" && e.Test != "" { // a package without tests is a skip too
				problems = append(problems, strings.TrimSpace(fmt.Sprintf("%s %s %s", strings.ToUpper(e.Action), e.Package, e.Test)))
			}
			if e.Test == "" {
				r.print(out, verbose)
				delete(runs, e.Package)
				break
			}
			if e.Action == "pass" {
				passed++
			}
			r.finish(e)
		}
	}
	for name, r := range runs {
		r.print(out, verbose)
		problems = append(problems, "UNFINISHED "+name)
	}

	fmt.Fprintf(out, "%d tests passed\n", passed)
	slices.Sort(problems)
	for _, problem := range slices.Compact(problems) {
		fmt.Fprintln(out, problem)
	}
	return len(problems) == 0
}

func (r *run) finish(e event) {
	passed, repeated := r.passed[e.Test]
	r.passed[e.Test] = e.Action == "pass" && (passed || !repeated)
}

// print includes tests that never finished: a panic or a timeout is in their output.
func (r *run) print(out io.Writer, verbose bool) {
	for _, e := range r.lines {
		noise := r.passed[e.Test] || e.Output == "PASS\n" || strings.HasPrefix(e.Output, "=== ")
		if verbose || !noise {
			fmt.Fprint(out, e.Output)
		}
	}
}
