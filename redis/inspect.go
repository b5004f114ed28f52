package redis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/tiered"
)

const scanCount = 1000

// trailer ends a lock that line.lua wrote.
var trailer = regexp.MustCompile(`\ntierlock \d{15}$`)

// List implements [tiered.Inspector]. It scans all keys of the database.
func (c *conn) List(ctx context.Context, prefix string) ([]tiered.LockInfo, error) {
	var mu sync.Mutex
	found := map[string]tiered.LockInfo{} // SCAN may return a key twice
	err := c.eachMaster(ctx, func(ctx context.Context, client *goredis.Client) error {
		for cursor := uint64(0); ; {
			names, next, err := client.ScanType(ctx, cursor, c.names.pattern(prefix), scanCount, "string").Result()
			if err != nil {
				return err
			}
			locks, err := c.describe(ctx, client, names)
			if err != nil {
				return err
			}
			mu.Lock()
			for _, l := range locks {
				found[l.Key] = l
			}
			mu.Unlock()
			if cursor = next; cursor == 0 {
				return nil
			}
		}
	})
	if err != nil {
		return nil, failure(err).Err
	}
	return slices.SortedFunc(maps.Values(found), byKey), nil
}

func byKey(a, b tiered.LockInfo) int { return strings.Compare(a.Key, b.Key) }

// describe reads those of the named keys that are locks.
func (c *conn) describe(ctx context.Context, client *goredis.Client, names []string) ([]tiered.LockInfo, error) {
	type reading struct {
		key   string
		value *goredis.StringCmd
		ttl   *goredis.DurationCmd
	}
	var readings []reading
	pipe := client.Pipeline()
	for _, name := range names {
		if key, ok := c.names.key(name); ok && len(key) <= tiered.MaxKeyLen {
			readings = append(readings, reading{key, pipe.Get(ctx, name), pipe.PTTL(ctx, name)})
		}
	}
	if len(readings) == 0 {
		return nil, nil
	}
	now := pipe.Time(ctx)
	if _, _ = pipe.Exec(ctx); now.Err() != nil { // Each command has its own error.
		return nil, now.Err()
	}
	var locks []tiered.LockInfo
	for _, r := range readings {
		switch err := r.value.Err(); {
		case errors.Is(err, goredis.Nil), redirected(err): // It has gone since the scan.
		case err != nil:
			return nil, err
		default:
			if l := parseLock(r.key, r.value.Val(), r.ttl.Val(), now.Val()); len(l.Holders)+l.Waiters > 0 {
				locks = append(locks, l)
			}
		}
	}
	return locks, nil
}

func parseLock(key, value string, ttl time.Duration, now time.Time) tiered.LockInfo {
	l := tiered.LockInfo{Key: key}
	if !trailer.MatchString(value) {
		l.Holders = []tiered.HolderInfo{{Owner: fmt.Sprintf("%.*s", tiered.MaxOwnerLen, value), Left: max(ttl, 0)}}
		return l
	}
	for line := range strings.Lines(value) {
		f := strings.Fields(line)
		if len(f) < 5 {
			continue
		}
		var share tiered.Share
		if len(f) == 7 {
			share = tiered.Share{Weight: int32(number(f[5])), Capacity: int32(number(f[6]))}
		}
		switch left := time.UnixMilli(number(f[2])).Sub(now); {
		case left <= 0:
		case f[1] == "h" || f[1] == "r":
			l.Holders = append(l.Holders, tiered.HolderInfo{
				Owner: f[0], Share: share,
				Age: max(now.Sub(time.UnixMicro(number(f[3]))), 0), Left: left, Revoked: f[1] == "r",
			})
		default:
			l.Waiters++
		}
	}
	return l
}

// Revoke implements [tiered.Inspector]. It reports false for a lock of other software,
// whose holder it could not tell.
func (c *conn) Revoke(ctx context.Context, key, owner string) (bool, error) {
	if len(key) > tiered.MaxKeyLen || len(owner) > tiered.MaxOwnerLen || strings.ContainsAny(owner, " \n") {
		return false, nil
	}
	results, err := c.Exec(ctx, []tiered.Op{{Kind: revoke, Key: key, Owner: owner}})
	if err != nil {
		return false, err
	}
	return results[0].Status == tiered.OK, results[0].Err
}
