package sqllock

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// micros is a span, or a time since 1970 on the database's clock.
type micros = int64

func duration(m micros) time.Duration { return time.Duration(m) * time.Microsecond }

// A record is one line of a journal: "time verb owner number...".
//
// Journals outlive releases of this package, and all clients of a table must
// replay them alike. So a verb's meaning never changes, and a client refuses a
// journal with a verb that it does not know.
type record struct {
	time  micros
	verb  verb
	owner string
	args  [4]int64
}

type verb string

// Operations, whose time is when the database received them, and their numbers.
const (
	opTry     verb = "try"     // lease, weight, capacity
	opAcquire verb = "acquire" // lease, weight, capacity
	opRenew   verb = "renew"   // lease
	opRelease verb = "release"
	opBury    verb = "bury"  // a release that also shuts out the owner's late requests
	opRaise   verb = "raise" // fence
	opMark    verb = "mark"  // value
	opRevoke  verb = "revoke"
	opTidy    verb = "tidy" // does nothing, so that a write can shorten the journal
)

// Facts, which stand for the operations that led to them. Their time is when they
// expire, or zero for never.
const (
	factFence   verb = "fence"   // the greatest so far
	factMarked  verb = "marked"  // value
	factHolder  verb = "holder"  // weight, capacity, fence, time of the grant
	factRevoked verb = "revoked" // the same
	factWaiter  verb = "waiter"  // weight, capacity
	factBuried  verb = "buried"
)

// nobody is the owner of a record that has none.
const nobody = "-"

var errUnreadable = errors.New("the lock's row is damaged, or a later release wrote it")

// arity returns how many numbers follow the owner, or -1 for an unknown verb.
func (v verb) arity() int {
	switch v {
	case opRelease, opBury, opRevoke, opTidy, factBuried:
		return 0
	case opRenew, opRaise, opMark, factFence, factMarked:
		return 1
	case factWaiter:
		return 2
	case opTry, opAcquire:
		return 3
	case factHolder, factRevoked:
		return 4
	default:
		return -1
	}
}

// recordOf returns the record of op, or an error if op breaks the contract in a
// way that would damage the journal.
func recordOf(op tiered.Op) (record, error) {
	if !validOwner(op.Owner) || !validKey(op.Key) {
		return record{}, fmt.Errorf("sqllock: invalid key or owner %.100q", op.Owner)
	}
	r := record{owner: op.Owner, args: [4]int64{op.Lease.Microseconds(), int64(op.Share.Weight), int64(op.Share.Capacity)}}
	switch op.Kind {
	case tiered.Try:
		r.verb = opTry
	case tiered.Acquire:
		r.verb = opAcquire
	case tiered.Renew:
		r.verb = opRenew
	case tiered.Release:
		r.verb = opRelease
		if op.Doubt {
			r.verb = opBury
		}
	case tiered.Raise:
		if op.Value >= tiered.MaxFence-1 {
			return record{}, fmt.Errorf("sqllock: no fence is greater than %d", op.Value)
		}
		r.verb, r.args[0] = opRaise, op.Value
	case tiered.Mark:
		r.verb, r.args[0] = opMark, op.Value
	default:
		return record{}, fmt.Errorf("sqllock: unknown kind of op %d", op.Kind)
	}
	return r, nil
}

func validKey(key string) bool { return key != "" && len(key) <= tiered.MaxKeyLen }

func validOwner(owner string) bool {
	return owner != "" && len(owner) <= tiered.MaxOwnerLen && !strings.ContainsFunc(owner, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '.' && r != '-' && r != '_'
	})
}

// appendUntimed appends all of the line but the time, which the database puts
// before an operation.
func (r record) appendUntimed(b []byte) []byte {
	b = append(append(b, ' '), r.verb...)
	b = append(append(b, ' '), r.owner...)
	for _, n := range r.args[:r.verb.arity()] {
		b = strconv.AppendInt(append(b, ' '), n, 10)
	}
	return append(b, '\n')
}

func (r record) appendTo(b []byte) []byte {
	return r.appendUntimed(strconv.AppendInt(b, r.time, 10))
}

func parseRecord(line string) (r record, ok bool) {
	rest, ok := strings.CutSuffix(line, "\n")
	word := func() (w string) {
		w, rest, _ = strings.Cut(rest, " ")
		return w
	}
	number := func() int64 {
		n, err := strconv.ParseInt(word(), 10, 64)
		ok = ok && err == nil
		return n
	}
	r.time, r.verb, r.owner = number(), verb(word()), word()
	for i := range r.verb.arity() {
		r.args[i] = number()
	}
	return r, ok && rest == "" && r.verb.arity() >= 0 && validOwner(r.owner)
}

// replay returns the lock that a journal describes.
func replay(journal string) (*lock, error) {
	l := new(lock)
	for line := range strings.Lines(journal) {
		r, ok := parseRecord(line)
		if !ok {
			return nil, fmt.Errorf("sqllock: %w: line %.100q", errUnreadable, line)
		}
		l.apply(r)
	}
	return l, nil
}

// fold returns a journal of facts alone that describes l.
func (l *lock) fold() string {
	b := make([]byte, 0, 256)
	b = record{verb: factFence, owner: nobody, args: [4]int64{l.fence}}.appendTo(b)
	if l.mark.value != 0 {
		b = record{verb: factMarked, owner: l.mark.owner, args: [4]int64{l.mark.value}}.appendTo(b)
	}
	for _, c := range l.claims {
		r := record{c.expires, factWaiter, c.owner, [4]int64{int64(c.share.Weight), int64(c.share.Capacity), c.fence, c.granted}}
		if c.revoked {
			r.verb = factRevoked
		} else if c.holds() {
			r.verb = factHolder
		}
		b = r.appendTo(b)
	}
	for _, g := range l.graves {
		b = record{time: g.expires, verb: factBuried, owner: g.owner}.appendTo(b)
	}
	return string(b)
}
