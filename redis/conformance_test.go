package redis_test

import (
	"testing"

	"github.com/tierlock/tierlock/internal/faultlink"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/tiered"
)

func openTiers(address, namespace string) ([]tiered.Tier, error) {
	tier, err := redis.Open(address, redis.Prefix(namespace+":"))
	return []tiered.Tier{tier}, err
}

func TestConformanceOfOneServer(t *testing.T) {
	r := testserver.SharedRedis(t)
	locktest.Run(t, locktest.Harness{Open: openTiers, Address: r.URL(), Link: faultlink.Via(r.Addr())})
}
