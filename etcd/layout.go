package etcd

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/internal/session"
	"github.com/tierlock/tierlock/tiered"
)

// A layout is a prefix, and names the keys below it. This is a stored format, which
// docs/etcd.md describes:
//
//	KEY/LEASE-N       a holder or waiter: a record
//	!session/LEASE    a session's guard: the owner that was last revoked
//	!fence            the offset
//	!mark/KEY         a mark
type layout string

func (l layout) dir(lock string) string  { return string(l) + lock + "/" }
func (l layout) mark(lock string) string { return string(l) + "!mark/" + lock }
func (l layout) offset() string          { return string(l) + "!fence" }

func (l layout) guard(lease clientv3.LeaseID) string {
	return string(l) + "!session/" + strconv.FormatInt(int64(lease), 16)
}

// node names a session's nth key in a queue. Names are used again, and do not hold the
// owner, because etcd walks over every name that a directory has had since the last
// compaction.
func (l layout) node(lock string, lease clientv3.LeaseID, n int) string {
	return l.dir(lock) + strconv.FormatInt(int64(lease), 16) + "-" + strconv.Itoa(n)
}

// keyOf returns the key of the lock that a node belongs to.
func (l layout) keyOf(node []byte) (string, bool) {
	lock, _, found := strings.Cut(strings.TrimPrefix(string(node), string(l)), "/")
	key, ok := session.Unescape(lock)
	return key, found && ok
}

// A record is the value of a node.
type record struct {
	Owner    string `json:"owner"`
	Weight   int32  `json:"weight,omitempty"`
	Capacity int32  `json:"capacity,omitempty"`
	// Since is when the owner asked, in Unix milliseconds by its own clock.
	Since   int64 `json:"since"`
	Revoked bool  `json:"revoked,omitempty"`
}

// parseRecord returns the zero record for other software's value.
func parseRecord(value []byte) record {
	var r record
	if json.Unmarshal(value, &r) != nil || r.Owner == "" || r.Since == 0 || r.Weight < 0 || r.Capacity < r.Weight {
		return record{}
	}
	return r
}

func (r record) String() string {
	value, _ := json.Marshal(r) //nolint:errchkjson // Strings, integers and booleans always marshal.
	return string(value)
}

func (r record) share() tiered.Share { return tiered.Share{Weight: r.Weight, Capacity: r.Capacity} }

// queueOf sorts a directory's nodes into order of arrival, and returns them as a queue.
func queueOf(nodes []*mvccpb.KeyValue) []session.Entry {
	slices.SortFunc(nodes, func(a, b *mvccpb.KeyValue) int { return cmp.Compare(a.CreateRevision, b.CreateRevision) })
	queue := make([]session.Entry, len(nodes))
	for i, kv := range nodes {
		queue[i] = session.Entry{Node: session.Node{Name: string(kv.Key), Seq: kv.CreateRevision}, Share: parseRecord(kv.Value).share()}
	}
	return queue
}
