package tiered_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tierlock/tierlock/tiered"
)

// A judge watches the holders of a simulation and records broken promises.
type judge struct {
	mu         sync.Mutex
	keys       map[string]*keyRecord
	violations []string
	tally      tally
}

// A tally shows that the simulation reaches what it means to test.
type tally struct{ granted, failed, lost, overtaken int }

type keyRecord struct {
	holders []*holding
	// The greatest token of any holder, and of one who held the key alone.
	anyToken, soleToken int64
}

// A holding is one lease as the judge sees it.
type holding struct {
	name  string
	lease *tiered.Lease
	keys  []string
	share tiered.Share
	group *tiered.Group
	// done is the context's channel, if this holder listens to it. The others ask Err.
	done      <-chan struct{}
	overtaken bool
}

func (h *holding) told() bool {
	if h.done == nil {
		return h.lease.Context().Err() != nil
	}
	select {
	case <-h.done:
		return true
	default:
		return false
	}
}

func (h *holding) excludes(other *holding) bool {
	if h.group != nil || other.group != nil {
		return h.group != other.group
	}
	return h.share.Exclusive() || other.share.Exclusive()
}

func (j *judge) violate(format string, args ...any) {
	j.violations = append(j.violations, time.Now().Format("04:05.000000000 ")+fmt.Sprintf(format, args...))
}

func (j *judge) check(ok bool, format string, args ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if !ok {
		j.violate(format, args...)
	}
}

// enter checks a lease that a call has just returned.
func (j *judge) enter(h *holding) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally.granted++
	if errors.Is(context.Cause(h.lease.Context()), tiered.ErrLost) && !errors.Is(context.Cause(h.lease.Context()), tiered.ErrClosed) {
		j.violate("%s was given a lease that is lost already", h.name)
	}
	for _, key := range h.keys {
		if j.keys[key] == nil {
			j.keys[key] = new(keyRecord)
		}
		j.checkExclusion(h, key)
		j.checkToken(h, key)
		j.keys[key].holders = append(j.keys[key].holders, h)
	}
}

func (j *judge) checkExclusion(h *holding, key string) {
	weight := h.share.Weight
	for _, other := range j.keys[key].holders {
		if h.excludes(other) {
			other.overtaken = true
			if !other.told() {
				j.violate("%s got %s before %s was told of its loss", h.name, key, other.name)
			}
		} else if !other.told() {
			weight += other.share.Weight
		}
	}
	if weight > h.share.Capacity {
		j.violate("%s brings %s to %d permits of %d", h.name, key, weight, h.share.Capacity)
	}
}

func (j *judge) checkToken(h *holding, key string) {
	k, token := j.keys[key], h.lease.TokenOf(key)
	floor := k.soleToken
	if h.share.Exclusive() && h.group == nil {
		floor, k.soleToken = k.anyToken, token
	}
	if token <= floor {
		j.violate("%s got token %d for %s after %d", h.name, token, key, floor)
	}
	k.anyToken = max(k.anyToken, token)
}

// leave unlocks, and checks that a holder who was overtaken hears of it.
func (j *judge) leave(h *holding) error {
	j.mu.Lock()
	for _, key := range h.keys {
		j.keys[key].holders = slices.DeleteFunc(j.keys[key].holders, func(other *holding) bool { return other == h })
	}
	j.mu.Unlock()

	start := time.Now()
	err := h.lease.Unlock()
	lost := errors.Is(err, tiered.ErrLost)
	j.check(time.Since(start) <= 2*time.Second, "%s took %v to unlock", h.name, time.Since(start))
	j.check(lost || !h.overtaken, "%s was overtaken, and Unlock returned %v", h.name, err)
	j.check(h.told(), "%s's context outlives Unlock", h.name)

	j.mu.Lock()
	defer j.mu.Unlock()
	if lost {
		j.tally.lost++
	}
	if h.overtaken {
		j.tally.overtaken++
	}
	return err
}

// refused checks the error of a call that returned no lease.
func (j *judge) refused(name string, err error, try bool) {
	kinds := []error{tiered.ErrTimeout, tiered.ErrUnavailable, tiered.ErrClosed}
	if try {
		kinds = append(kinds, tiered.ErrBusy)
	}
	j.check(slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) }), "%s failed with %v", name, err)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.tally.failed++
}
