package session

import (
	"errors"
	"fmt"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// ErrForeign is why other software's grant is not revoked.
var ErrForeign = errors.New("the holder is other software, which cannot be told to stop")

// Age returns the time since a moment that another host's clock recorded.
func Age(unixMilli int64) time.Duration {
	return max(time.Since(time.UnixMilli(unixMilli)), time.Millisecond)
}

// CheckVoters judges the size of a cluster.
func CheckVoters(n int) tiered.Finding {
	if n < 3 {
		return tiered.Finding{Check: "members", Severity: tiered.Warning,
			Detail: fmt.Sprintf("voting members: %d, so locks stop when one fails: run three or five", n)}
	}
	return tiered.Finding{Check: "members", Severity: tiered.Healthy,
		Detail: fmt.Sprintf("voting members: %d, of which %d may fail", n, (n-1)/2)}
}
