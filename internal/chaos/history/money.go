package history

import (
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"
)

// searchTimeout bounds the search for one account's order. Receipts leave little
// to search for, so only a history that has no order comes near it.
const searchTimeout = 30 * time.Second

func byID(attempts []Attempt) map[string][]Attempt {
	payments := map[string][]Attempt{}
	for _, a := range attempts {
		payments[a.ID] = append(payments[a.ID], a)
	}
	return payments
}

// checkBalances requires every balance to follow from the ledger.
func (v *Verdict) checkBalances(books Books) {
	moved := map[string]State{}
	move := func(account string, amount int64) { moved[account] = moved[account].plus(amount) }
	for _, e := range books.Entries {
		move(e.Payment.Payer, -e.Payment.Amount)
		move(e.Payment.Payee, e.Payment.Amount)
	}
	var surplus int64
	for id, got := range books.Accounts {
		surplus += got.Balance - Opening
		want := State{Seq: moved[id].Seq, Balance: Opening + moved[id].Balance}
		if got != want || got.Balance < 0 {
			v.Blame(Conservation, 0, "account %s is at %+v, and its ledger says %+v", id, got, want)
		}
	}
	if surplus != 0 {
		v.Blame(Conservation, 0, "the sum of all balances has changed by %d", surplus)
	}
}

func (s State) plus(amount int64) State { return State{Seq: s.Seq + 1, Balance: s.Balance + amount} }

// checkLedger compares what callers were told with what was stored.
func (v *Verdict) checkLedger(payments map[string][]Attempt, entries []Entry) {
	stored := map[string]Entry{}
	for _, e := range entries {
		id := e.Payment.ID
		if _, twice := stored[id]; twice {
			v.Blame(ExactlyOnce, 0, "payment %s is in the ledger twice", id)
		}
		stored[id] = e
		if !slices.ContainsFunc(payments[id], Attempt.mayHavePaid) {
			v.Blame(ExactlyOnce, 0, "payment %s is in the ledger, but no call may have applied it: %+v", id, payments[id])
		}
	}
	for id, attempts := range payments {
		for _, a := range attempts {
			switch e, found := stored[id]; {
			case a.Outcome != Paid:
			case !found:
				v.Blame(ExactlyOnce, a.To, "payment %s was acknowledged, but is not in the ledger", id)
			case e != Entry{a.Payment, a.Receipt}:
				v.Blame(ExactlyOnce, a.To, "%+v was acknowledged with %+v, but the ledger has %+v", a.Payment, a.Receipt, e)
			}
		}
	}
}

func (a Attempt) mayHavePaid() bool { return a.Outcome == Paid || a.Outcome == Unknown }

// A step is what one operation does to one account.
type step struct {
	amount  int64
	refused bool
}

// accountModel is an account that takes one payment at a time. The output of an
// operation is the state that it leaves.
var accountModel = porcupine.Model{
	Init: func() any { return State{Balance: Opening} },
	Step: func(state, input, output any) (bool, any) {
		s, step := state.(State), input.(step)
		next := s.plus(step.amount)
		if step.refused {
			return next.Balance < 0 && output == state, s
		}
		return next.Balance >= 0 && output == any(next), next
	},
}

// checkOrder requires each account's payments and refusals to have happened one at
// a time, in an order that respects real time. The ledger settles which unknown
// outcomes took effect.
func (v *Verdict) checkOrder(payments map[string][]Attempt, entries []Entry) {
	operations := map[string][]porcupine.Operation{}
	add := func(account string, when Span, s step, after State) {
		operations[account] = append(operations[account],
			porcupine.Operation{Call: int64(when.From), Return: int64(when.To), Input: s, Output: after})
	}
	for _, e := range entries {
		when := effective(payments[e.Payment.ID])
		add(e.Payment.Payer, when, step{amount: -e.Payment.Amount}, e.Receipt.Payer)
		add(e.Payment.Payee, when, step{amount: e.Payment.Amount}, e.Receipt.Payee)
	}
	for _, attempts := range payments {
		for _, a := range attempts {
			if a.Outcome == Refused {
				add(a.Payer, a.Span, step{amount: -a.Amount, refused: true}, a.Receipt.Payer)
			}
		}
	}
	for account, ops := range operations {
		if result := porcupine.CheckOperationsTimeout(accountModel, ops, searchTimeout); result != porcupine.Ok {
			v.Blame(Linearizable, 0, "no order was found for the %d operations on account %s (%s)", len(ops), account, result)
		}
	}
}

// effective returns the span in which a payment that is in the ledger took effect:
// from the first call that may have applied it to the first acknowledgement.
func effective(attempts []Attempt) Span {
	when := Span{From: math.MaxInt64 - 1, To: math.MaxInt64}
	for _, a := range attempts {
		if a.mayHavePaid() {
			when.From = min(when.From, a.From)
		}
		if a.Outcome == Paid {
			when.To = min(when.To, a.To)
		}
	}
	return when
}
