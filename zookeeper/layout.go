package zookeeper

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/tiered"
)

const (
	// recipeSuffix is what Curator and zk.Lock look for before a sequence number.
	recipeSuffix = "-lock-"
	seqDigits    = 10
	// maxSeq is the last sequence number that is trusted. A parent's counter has 31 bits,
	// and gives out the same or negative numbers once it has run out.
	maxSeq = math.MaxInt32 - 1<<16
	// revokeMarker is what Curator's Revoker stores in a node.
	revokeMarker = "__REVOKE__"
)

// A layout is a prefix, and names the nodes below it. This is a stored format, which
// docs/zookeeper.md describes:
//
//	KEY                          a container
//	KEY/OWNER@all-lock-SEQ       a holder or waiter
//	KEY/OWNER@2of5-lock-SEQ      one that wants a share
//	!fence                       the offset
//	!mark/KEY                    a mark
type layout string

func (l layout) root() string                  { return string(l) }
func (l layout) dir(lock string) string        { return string(l) + "/" + lock }
func (l layout) node(lock, name string) string { return string(l) + "/" + lock + "/" + name }
func (l layout) mark(lock string) string       { return string(l) + "/!mark/" + lock }
func (l layout) offset() string                { return string(l) + "/!fence" }

// split undoes dir and node.
func (l layout) split(path string) (lock, name string) {
	lock, name, _ = strings.Cut(strings.TrimPrefix(path, string(l)+"/"), "/")
	return lock, name
}

// stem returns a node's name without its sequence number. It says all about the node, so
// that one listing shows a whole queue, and an owner finds its node after a lost reply.
func stem(owner string, share tiered.Share) string {
	if share.Exclusive() {
		return owner + "@all" + recipeSuffix
	}
	return fmt.Sprintf("%s@%dof%d%s", owner, share.Weight, share.Capacity, recipeSuffix)
}

// parseName reads the name of a lock's child. The owner is empty for other software's
// node, and ok is false for one that is in no queue.
func parseName(name string) (e session.Entry, owner string, ok bool) {
	cut := max(len(name)-seqDigits, 0)
	seq, err := strconv.ParseUint(name[cut:], 10, 63)
	if err != nil || len(name) < seqDigits {
		return e, "", false
	}
	e.Node = session.Node{Name: name, Seq: int64(seq)}

	// A counter that has run over puts a minus before the digits. Such a node is the last.
	front := name[:cut]
	if strings.HasSuffix(front, recipeSuffix+"-") {
		front, e.Seq = front[:len(front)-1], math.MaxInt64
	}
	front, ours := strings.CutSuffix(front, recipeSuffix)
	owner, share, _ := strings.Cut(front, "@")
	if e.Share, ok = parseShare(share); !ok || !ours {
		return session.Entry{Node: e.Node}, "", true
	}
	return e, owner, true
}

func parseShare(text string) (tiered.Share, bool) {
	w, c, found := strings.Cut(text, "of")
	if !found {
		return tiered.Share{}, text == "all"
	}
	weight, _ := strconv.ParseInt(w, 10, 32)
	capacity, _ := strconv.ParseInt(c, 10, 32)
	return tiered.Share{Weight: int32(weight), Capacity: int32(capacity)}, 0 < weight && weight <= capacity
}

// queueOf returns a lock's children in order of arrival.
func queueOf(children []string) []session.Entry {
	queue := make([]session.Entry, 0, len(children))
	for _, name := range children {
		if e, _, ok := parseName(name); ok {
			queue = append(queue, e)
		}
	}
	slices.SortFunc(queue, func(a, b session.Entry) int { return cmp.Compare(a.Seq, b.Seq) })
	return queue
}

// findOwner returns the owner's node in the queue, or the zero Node.
func findOwner(queue []session.Entry, owner string) session.Node {
	for _, e := range queue {
		if _, o, _ := parseName(e.Name); o == owner {
			return e.Node
		}
	}
	return session.Node{}
}

// validPath reports whether p names a node, other than the root, that ZooKeeper allows.
func validPath(p string) bool {
	return len(p) > 1 && p[0] == '/' && path.Clean(p) == p &&
		!strings.ContainsFunc(p, func(r rune) bool { return !unicode.IsPrint(r) || r >= 0xd800 })
}
