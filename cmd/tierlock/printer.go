package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// A printer writes results to stdout and trouble to stderr, for people or as JSON.
type printer struct {
	stdout, stderr io.Writer
	json           bool
}

// show prints result as one line of JSON, or else the rows in aligned columns.
func show[T any](p *printer, result T, rows ...[]string) error {
	if p.json {
		encoder := json.NewEncoder(p.stdout)
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	table := tabwriter.NewWriter(p.stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i := range row {
			row[i] = harmless(row[i])
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// line is a row of one cell.
func line(format string, args ...any) []string { return []string{fmt.Sprintf(format, args...)} }

// complain prints err on one line, which suits logs and cron's mail.
func (p *printer) complain(err error) {
	text := strings.NewReplacer(":\n\t", ": ", "\n\t", "; ", "\n", "; ").Replace(err.Error())
	report := struct {
		Error string `json:"error"`
	}{harmless(strings.TrimPrefix(text, "tierlock: "))}
	// There is nowhere left to report a failure to.
	_ = show(&printer{stdout: p.stderr, json: p.json}, report, line("tierlock: %s", report.Error))
}

// harmless keeps text from a server or a file from steering the terminal. Keys go
// through [printable.Text] first, which loses nothing.
func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// seconds is a duration that JSON gives as a number. Zero stands for unknown or none.
type seconds time.Duration

func (s seconds) MarshalJSON() ([]byte, error) { return json.Marshal(time.Duration(s).Seconds()) }

// String is as exact as an operator cares for.
func (s seconds) String() string {
	switch d := time.Duration(s); {
	case d == 0:
		return "-"
	case d < time.Second:
		return d.Round(10 * time.Microsecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	default:
		return d.Round(time.Second).String()
	}
}
