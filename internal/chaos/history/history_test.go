package history

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func broken(violations []Violation) []Promise {
	var promises []Promise
	for _, v := range violations {
		promises = append(promises, v.Promise)
	}
	slices.Sort(promises)
	return slices.Compact(promises)
}

func TestHoldsAreJudged(t *testing.T) {
	share := func(from, to Time, token int64, weight, capacity int) Hold {
		return Hold{Span: Span{from, to}, Key: "k", Token: token, Weight: weight, Capacity: capacity}
	}
	whole := func(from, to Time, token int64) Hold { return share(from, to, token, 0, 0) }
	elsewhere := whole(1, 9, 1)
	elsewhere.Key = "other"

	for name, c := range map[string]struct {
		holds           []Hold
		terms           Terms
		broken, excused []Promise
	}{
		"one after another":     {holds: []Hold{whole(3, 4, 2), whole(1, 2, 1), elsewhere}},
		"overlap":               {holds: []Hold{whole(1, 3, 1), whole(2, 4, 2)}, broken: []Promise{Exclusion}},
		"inside a long hold":    {holds: []Hold{share(1, 9, 1, 1, 9), share(2, 3, 2, 1, 9), whole(5, 6, 3)}, broken: []Promise{Exclusion}},
		"shares that fit":       {holds: []Hold{share(1, 5, 2, 1, 3), share(2, 6, 1, 2, 3)}},
		"one permit too many":   {holds: []Hold{share(1, 5, 1, 1, 2), share(2, 5, 2, 1, 2), share(3, 5, 3, 1, 2)}, broken: []Promise{Exclusion}},
		"token repeats":         {holds: []Hold{whole(1, 2, 7), whole(3, 4, 7)}, broken: []Promise{TokensRise}},
		"writer below a reader": {holds: []Hold{share(1, 2, 9, 1, 9), share(3, 4, 5, 1, 9), whole(5, 6, 7)}, broken: []Promise{TokensRise}},
		"no token":              {holds: []Hold{whole(1, 2, 0)}, broken: []Promise{TokensRise}},
		"no token promised":     {holds: []Hold{whole(1, 2, 0), whole(3, 4, 0)}, terms: Terms{NoTokens: true}},
		"overlap in amnesia": {
			holds: []Hold{whole(1, 3, 1), whole(2, 4, 2)}, terms: Terms{Amnesia: []Span{{2, 3}}}, excused: []Promise{Exclusion},
		},
		"tokens start over after amnesia": {
			holds: []Hold{whole(1, 2, 9), whole(3, 4, 1), whole(5, 6, 2)}, terms: Terms{Amnesia: []Span{{3, 4}}},
			broken: []Promise{TokensRise}, excused: []Promise{TokensRise},
		},
	} {
		t.Run(name, func(t *testing.T) {
			v := Check(History{Holds: c.holds}, Books{}, c.terms)
			require.Equal(t, c.broken, broken(v.Violations))
			require.Equal(t, c.excused, broken(v.Excused))
		})
	}
}

// soundRun has a payment, a refusal, and a payment whose caller died.
func soundRun() (History, Books) {
	first := Entry{Payment{"first", "a", "b", 60}, Receipt{State{1, 40}, State{1, 160}}}
	second := Entry{Payment{"second", "b", "a", 10}, Receipt{State{2, 150}, State{2, 50}}}
	h := History{Attempts: []Attempt{
		{Span: Span{1, 2}, Payment: first.Payment, Outcome: Paid, Receipt: first.Receipt},
		{Span: Span{3, 4}, Payment: Payment{"big", "a", "b", 45}, Outcome: Refused, Receipt: first.Receipt},
		{Span: Span{From: 5}, Payment: second.Payment, Outcome: Unknown},
		{Span: Span{6, 7}, Payment: Payment{"never", "a", "b", 1}, Outcome: Unknown},
	}}
	return h, Books{Accounts: map[string]State{"a": {2, 50}, "b": {2, 150}}, Entries: []Entry{first, second}}
}

func TestBooksAreJudged(t *testing.T) {
	for name, c := range map[string]struct {
		spoil  func(*History, *Books)
		broken []Promise
	}{
		"sound":       {func(*History, *Books) {}, nil},
		"lost update": {func(_ *History, b *Books) { b.Accounts["a"] = State{1, 40} }, []Promise{Conservation}},
		"acknowledged and absent": {
			func(h *History, _ *Books) { h.Attempts[3].Outcome = Paid }, []Promise{ExactlyOnce},
		},
		"failed and present": {
			func(h *History, _ *Books) { h.Attempts[2].Outcome = Failed }, []Promise{ExactlyOnce},
		},
		"another receipt": {
			func(h *History, _ *Books) { h.Attempts[0].Receipt.Payer.Balance++ }, []Promise{ExactlyOnce},
		},
		"paid twice": {
			func(_ *History, b *Books) {
				b.Entries = append(b.Entries, Entry{b.Entries[1].Payment, Receipt{State{3, 140}, State{3, 60}}})
				b.Accounts = map[string]State{"a": {3, 60}, "b": {3, 140}}
			},
			[]Promise{ExactlyOnce},
		},
		"refused on a state yet to come": {
			func(h *History, _ *Books) { h.Attempts[1].Span = Span{-2, -1} }, []Promise{Linearizable},
		},
		"refused on a stale state": {
			func(h *History, b *Books) {
				h.Attempts[2] = Attempt{Span: Span{5, 6}, Payment: b.Entries[1].Payment, Outcome: Paid, Receipt: b.Entries[1].Receipt}
				h.Attempts[1].Span = Span{8, 9}
			},
			[]Promise{Linearizable},
		},
		"surprise": {func(h *History, _ *Books) { h.Surprises = []string{"boom"} }, []Promise{NoSurprise}},
	} {
		t.Run(name, func(t *testing.T) {
			h, books := soundRun()
			c.spoil(&h, &books)
			v := Check(h, books, Terms{})
			require.Equal(t, c.broken, broken(v.Violations))
			require.Equal(t, len(h.Attempts), v.Counts.Calls())
		})
	}
}

func TestLastWholeRecordCounts(t *testing.T) {
	dir := t.TempDir()
	w, err := Create(dir, "w1")
	require.NoError(t, err)
	r := Record{Attempt: &Attempt{Span: Span{From: Now()}, Outcome: Unknown}}
	w.Write(&r)
	w.Write(&Record{Miss: "busy"})
	r.Attempt.Outcome = Paid
	w.Write(&r)
	require.NoError(t, w.Close())
	require.NoError(t, os.WriteFile(filepath.Join(dir, "w2"+suffix), []byte(`{"N":1,"Hold":{"Ke`), 0o600))

	h, err := Read(dir)
	require.NoError(t, err)
	require.Equal(t, History{Attempts: []Attempt{*r.Attempt}, Misses: 1}, h)
}
