// Package status serves a read-only page about one pipeline: who holds and awaits
// what in this process, which keys are hot, where the time goes, and how the
// backends are. The page has no scripts and loads nothing.
//
// It shows keys, and checks nobody's identity. Mount it where only operators can
// reach it.
package status

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/tierlock/tierlock/internal/commit"
	"github.com/tierlock/tierlock/observe/internal/table"
	"github.com/tierlock/tierlock/tiered"
)

const (
	defaultLimit = 25
	maxLimit     = 10_000
)

// An Observer remembers the last five minutes of one pipeline's waiting. Put it
// in [tiered.Config.Observers], and mount its [Observer.Handler].
type Observer struct {
	tiers table.Table[string, history]
}

// New returns an observer that has seen nothing.
func New() *Observer { return new(Observer) }

// Begin implements [tiered.Observer].
func (*Observer) Begin(ctx context.Context, _, _ string) context.Context { return ctx }

// Observe implements [tiered.Observer].
func (o *Observer) Observe(_ context.Context, e tiered.Event) {
	switch e.Kind {
	case tiered.EventWait:
		o.tiers.At(e.Tier).add(e.Duration)
	case tiered.EventCommit:
		o.tiers.At(commit.Tier).add(e.Duration)
	default:
	}
}

// Handler returns the page for p, which is the pipeline that o observes. It
// answers GET and HEAD under any path, and takes two parameters:
//
//	format=json   JSON in place of HTML, as does "Accept: application/json"
//	limit=N       how many locks and hot keys to list; 25 by default, 10,000 at most
func (o *Observer) Handler(p *tiered.Pipeline) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			w.Header().Set("Allow", "GET, HEAD")
			http.Error(w, "the status page is read-only", http.StatusMethodNotAllowed)
			return
		}
		q, err := parseQuery(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		serve(w, o.report(p, q.limit), q.json)
	})
}

type query struct {
	json  bool
	limit int
}

func parseQuery(r *http.Request) (q query, err error) {
	params := r.URL.Query()
	switch format := params.Get("format"); strings.ToLower(format) {
	case "":
		q.json = strings.HasPrefix(r.Header.Get("Accept"), "application/json")
	case "json":
		q.json = true
	case "html":
	default:
		return q, fmt.Errorf("format is %.20q, and must be html or json", format)
	}
	q.limit = defaultLimit
	if limit := params.Get("limit"); limit != "" {
		if q.limit, err = strconv.Atoi(limit); err != nil || q.limit < 0 || q.limit > maxLimit {
			return q, fmt.Errorf("limit is %.20q, and must be a number from 0 to %d", limit, maxLimit)
		}
	}
	return q, nil
}

func serve(w http.ResponseWriter, r report, asJSON bool) {
	var (
		body bytes.Buffer
		err  error
	)
	h := w.Header()
	if asJSON {
		h.Set("Content-Type", "application/json")
		err = json.NewEncoder(&body).Encode(r)
	} else {
		h.Set("Content-Type", "text/html; charset=utf-8")
		err = page().Execute(&body, r)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	h.Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	_, _ = body.WriteTo(w) // A client that has left needs no answer.
}
