package sqllock

import (
	"context"
	"testing"

	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/sqldb"
	"github.com/tierlock/tierlock/locktest"
)

func TestConformance(t *testing.T) {
	each(t, everywhere, func(t *testing.T, s site) {
		admin, db := s.client(), s.gorm()
		h := locktest.Harness{
			Open: openTiers, Address: s.url,
			Count: func(ctx context.Context, namespace string) (int, error) {
				err := admin.sweepNow(ctx, namespace)
				return len(admin.rows(namespace)), err
			},
			Wipe: func(ctx context.Context, namespace string) error {
				return db.WithContext(ctx).Exec("DELETE FROM tierlock_locks WHERE name > ? AND name < ?",
					[]byte(namespace+":"), []byte(namespace+";")).Error
			},
		}
		if s.dialect != sqldb.Postgres {
			h.Lacks = locktest.Push
		}
		if s.dialect != sqldb.SQLite {
			h.Link = faultlink.Via(s.addr)
		}
		locktest.Run(t, h)
	})
}
