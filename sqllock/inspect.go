package sqllock

import (
	"context"
	"math"

	"github.com/tierlock/tierlock/tiered"
)

var _ tiered.Inspector = (*conn)(nil)

func (c *conn) List(ctx context.Context, prefix string) ([]tiered.LockInfo, error) {
	var locks []tiered.LockInfo
	for page, err := range c.table.scan(ctx, c.prefix+prefix, math.MaxInt64) {
		if err != nil {
			return nil, err
		}
		for _, r := range page {
			if info := viewOf(r).describe(r.name[len(c.prefix):]); info.Key != "" && len(info.Holders)+info.Waiters > 0 {
				locks = append(locks, info)
			}
		}
	}
	return locks, nil
}

func (v view) describe(key string) tiered.LockInfo {
	info := tiered.LockInfo{Key: key}
	if v.err != nil {
		// Nobody can take this key, which is what an operator needs to see.
		info.Holders = []tiered.HolderInfo{{Owner: "(unreadable row)"}}
		return info
	}
	for _, c := range v.claims {
		switch {
		case c.expires <= v.now:
		case c.holds():
			info.Holders = append(info.Holders, tiered.HolderInfo{
				Owner: c.owner, Share: c.share, Revoked: c.revoked,
				Age: duration(max(v.now-c.granted, 0)), Left: duration(c.expires - v.now),
			})
		default:
			info.Waiters++
		}
	}
	return info
}

func (c *conn) Revoke(ctx context.Context, key, owner string) (bool, error) {
	if !validKey(key) || !validOwner(owner) {
		return false, nil
	}
	if err := c.start(ctx); err != nil {
		return false, err
	}
	v, err := c.table.perform(ctx, c.prefix+key, record{verb: opRevoke, owner: owner})
	if err != nil {
		return false, err
	}
	c.notify(ctx, v.woken)
	c.hints.Wake(owner)
	holder := v.find(owner)
	return holder != nil && holder.revoked, nil
}
