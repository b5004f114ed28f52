package redis_test

import (
	"testing"

	"github.com/redis/go-redis/v9/logging"

	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/locktest"
)

func TestMain(m *testing.M) {
	logging.Disable()
	locktest.ServeChild(openTiers)
	testserver.Main(m)
}
