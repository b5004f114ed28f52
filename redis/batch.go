package redis

import (
	_ "embed" // for the script
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/tiered"
)

var (
	//go:embed lua/line.lua
	lineLua string
	//go:embed lua/batch.lua
	batchLua string

	batchSource = lineLua + batchLua
)

// The script knows these kinds of op beyond the contract's.
const (
	// bury is a Release in doubt. It turns away the owner's later requests.
	bury = tiered.Mark + 1 + iota
	// yield turns a grant back into a place in the queue. See [yieldOp].
	yield
	revoke

	// long is added to the kind of an op that has a share or a value.
	long = 16
)

// The script's answers. A positive one is the fence of a grant.
const (
	answerOK = -iota
	answerBusy
	answerGone
	answerCapacity
	answerBuried
	answerPaused
	answerElsewhere

	// answerQueued comes less the milliseconds after which the owner may be admitted
	// without a hint.
	answerQueued = -10
)

const (
	clientIDLen = 10
	maxLease    = math.MaxUint32 * time.Millisecond
	maxRecheck  = time.Second
)

var (
	errBuried    = errors.New("redis: the owner has been released")
	errPaused    = errors.New("redis: the server may have lost locks, and waits for their holders")
	errElsewhere = errors.New("redis: the key's slot is moving to another node")
)

// A header is what the script needs to know besides the ops.
type header struct {
	// epoch is that of the server's state. Zero has the script do without the state.
	epoch int64
	// floor is below all fences that the script gives out.
	floor int64
	// pause stands in for the state's, in milliseconds.
	pause int64
}

// encode returns the script's first argument. Redis and Lua spend more on an argument than
// on unpacking a field.
func (c *conn) encode(h header, ops []tiered.Op) []byte {
	size, releases := 64, 0
	for i := range ops {
		size += 9 + len(c.names.prefix) + len(ops[i].Key) + len(ops[i].Owner)
		if ops[i].Kind == tiered.Release {
			releases++
		}
	}
	// Releases are put off and done together if no two ops have the same key, and one command
	// may name any keys. Lua passes a few thousand arguments at most.
	var bulk byte
	if _, plain := c.client.(*goredis.Client); plain && !c.redlock && releases > 2 && releases <= 4096 {
		bulk = 1
	}
	b := make([]byte, 0, size)
	b = appendNumber(appendNumber(appendNumber(b, h.epoch), h.floor), h.pause)
	b = append(append(b, bulk), c.id...)
	for i := range ops {
		op := &ops[i]
		kind := op.Kind
		if kind == tiered.Release && op.Doubt {
			kind = bury
		}
		plain := op.Share.Exclusive() && op.Share.Weight == 0 && op.Value == 0
		if !plain {
			kind += long
		}
		b = appendString(appendString(append(b, byte(kind)), c.nameOf(op)), op.Owner)
		b = binary.LittleEndian.AppendUint32(b, uint32(millis(op.Lease)))
		if !plain {
			b = binary.LittleEndian.AppendUint32(b, uint32(op.Share.Weight))
			b = binary.LittleEndian.AppendUint32(b, uint32(op.Share.Capacity))
			b = appendNumber(b, op.Value)
		}
	}
	return b
}

func (c *conn) nameOf(op *tiered.Op) string {
	if op.Kind == tiered.Mark {
		return c.names.mark(op.Key)
	}
	return c.names.lock(op.Key)
}

func appendString(b []byte, s string) []byte {
	return append(binary.LittleEndian.AppendUint16(b, uint16(len(s))), s...)
}

// appendNumber writes a Lua number, which is exact below 2^53.
func appendNumber(b []byte, n int64) []byte {
	return binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
}

// millis rounds a lease up.
func millis(d time.Duration) int64 { return (min(d, maxLease) + time.Millisecond - 1).Milliseconds() }

func decode(op *tiered.Op, answer int64) tiered.Result {
	switch answer {
	case answerBusy:
		return tiered.Result{Status: tiered.Busy}
	case answerGone:
		return tiered.Result{Status: tiered.Gone}
	case answerCapacity:
		return tiered.Result{Status: tiered.Refused, Err: tiered.ErrCapacity}
	case answerBuried:
		return tiered.Result{Status: tiered.Refused, Err: errBuried}
	case answerPaused:
		return tiered.Result{Status: tiered.Failed, Err: errPaused}
	case answerElsewhere:
		return tiered.Result{Status: tiered.Failed, Err: errElsewhere}
	}
	if answer <= answerQueued {
		wait := time.Duration(answerQueued-answer+1) * time.Millisecond
		return tiered.Result{Status: tiered.Queued, Recheck: min(wait, op.Lease/3, maxRecheck)}
	}
	return tiered.Result{Status: tiered.OK, Fence: answer, Valid: min(op.Lease, maxLease)}
}

// grants reports whether an op of the kind may take a lock.
func grants(kind tiered.OpKind) bool { return kind == tiered.Try || kind == tiered.Acquire }

// failure returns the result of an op whose request ended in err.
func failure(err error) tiered.Result {
	text := err.Error()
	has := func(s string) bool { return strings.Contains(text, s) }
	switch {
	case badLogin(err):
		err = fmt.Errorf("authentication failed, check the user and the password: %w", err)
	case has("NOPERM"), has("ACL failure"), has("user executing the script"):
		err = fmt.Errorf("the user's ACL forbids what locks need: %w", err)
	case has("unexpected symbol near '#'"):
		err = fmt.Errorf("the server is older than Redis 7: %w", err)
	case has("tls: failed to verify certificate"), has("DB index is out of range"), errors.Is(err, goredis.ErrClosed):
	default:
		return tiered.Result{Status: tiered.Failed, Err: fmt.Errorf("redis: %w", err)}
	}
	return tiered.Result{Status: tiered.Refused, Err: fmt.Errorf("redis: %w", err)}
}

func badLogin(err error) bool {
	return goredis.IsAuthError(err) || strings.Contains(err.Error(), "without any password configured")
}

func redirected(err error) bool {
	return goredis.HasErrorPrefix(err, "MOVED") || goredis.HasErrorPrefix(err, "ASK")
}

func failAll(results []tiered.Result, err error) {
	r := failure(err)
	for i := range results {
		results[i] = r
	}
}

// A scriptCmd is a call of the batch script that go-redis does not repeat. The pipeline
// must hear of every request that went unanswered, since that one may still land.
type scriptCmd struct{ *goredis.IntSliceCmd }

func (scriptCmd) NoRetry() bool { return true }

// read puts the answers to ops in results, and returns the server's fence and pause.
func (cmd scriptCmd) read(ops []tiered.Op, results []tiered.Result) (header, error) {
	answers, err := cmd.Result()
	if err != nil {
		return header{}, err
	}
	if len(answers) != len(ops)+2 {
		return header{}, fmt.Errorf("the script gave %d answers to %d operations", len(answers)-2, len(ops))
	}
	for i := range ops {
		results[i] = decode(&ops[i], answers[i])
	}
	return header{floor: answers[len(ops)], pause: answers[len(ops)+1]}, nil
}
