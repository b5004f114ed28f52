package session

import (
	"context"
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

// Diagnose runs checks. One that fails is a warning, unless it is the first, which shows
// that the server cannot be asked. A check names its finding even when it fails.
func Diagnose(ctx context.Context, checks ...func() (tiered.Finding, error)) ([]tiered.Finding, error) {
	findings := make([]tiered.Finding, len(checks))
	for i, check := range checks {
		finding, err := check()
		if err != nil {
			if i == 0 || ctx.Err() != nil {
				return nil, err
			}
			finding.Severity, finding.Detail = tiered.Warning, "could not be checked: "+err.Error()
		}
		findings[i] = finding
	}
	return findings, nil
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
