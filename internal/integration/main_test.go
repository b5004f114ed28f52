package integration

import (
	"testing"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/testserver"
	"github.com/tierlock/tierlock/locktest"
)

func TestMain(m *testing.M) {
	locktest.ServeChild(open)
	fleet.ServeWorker()
	testserver.Main(m)
}
