package sqllock

import (
	"context"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/tiered"
)

// ownFile gives each case an SQLite file, so that it does not queue behind the
// writes of all others. It leaves a server's URL as it is.
func ownFile(url, namespace string) string {
	return strings.Replace(url, "locks.db", namespace+".db", 1)
}

func openTiers(address, namespace string) ([]tiered.Tier, error) {
	url := ownFile(address, namespace)
	tier, err := Open(url, Prefix(namespace+":"))
	if err == nil && url != address {
		err = tier.Migrate(context.Background())
	}
	return []tiered.Tier{tier}, err
}

func TestConformance(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		admin := func(namespace string) client { return site{t: t, url: ownFile(s.url, namespace)}.client() }
		h := locktest.Harness{
			Open: openTiers, Address: s.url,
			Count: func(ctx context.Context, namespace string) (int, error) {
				c := admin(namespace)
				err := c.sweepNow(ctx, namespace)
				return len(c.rows(namespace)), err
			},
			Wipe: func(ctx context.Context, namespace string) error {
				c := admin(namespace)
				var names []string
				for _, r := range c.rows(namespace) {
					names = append(names, r.name)
				}
				return c.table.delete(ctx, names, endOfTime)
			},
		}
		if s.dialect != sqldb.Postgres {
			h.Lacks = locktest.Push
		}
		if s.dialect == sqldb.SQLite {
			h.Parallel = 5 // The database works in this process, many times slower under the race detector.
		} else {
			h.Link = faultlink.Via(s.addr)
		}
		locktest.Run(t, h)
	})
}
