package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/tiered"
)

// Diagnose implements [tiered.Inspector].
func (c *conn) Diagnose(ctx context.Context) ([]tiered.Finding, error) {
	var mu sync.Mutex
	var all []tiered.Finding
	_, several := c.client.(*goredis.ClusterClient)
	err := c.eachMaster(ctx, func(ctx context.Context, client *goredis.Client) error {
		findings, err := c.examine(ctx, client)
		mu.Lock()
		defer mu.Unlock()
		for _, f := range findings {
			if several || c.redlock {
				f.Detail = client.Options().Addr + ": " + f.Detail
			}
			all = append(all, f)
		}
		return err
	})
	if err != nil {
		return nil, failure(err).Err
	}
	slices.SortFunc(all, byCheck)
	return all, nil
}

func byCheck(a, b tiered.Finding) int {
	return cmp.Or(strings.Compare(a.Check, b.Check), strings.Compare(a.Detail, b.Detail))
}

// A verdict is a finding without its name.
type verdict struct {
	severity tiered.Severity
	detail   string
}

// facts are the fields of INFO. Managed servers answer that, but often not CONFIG.
type facts map[string]string

func (c *conn) examine(ctx context.Context, client *goredis.Client) ([]tiered.Finding, error) {
	scripts, err := permitted(client.Eval(ctx, "#!lua\nreturn 1", nil).Err(), "runs the scripts that locks need",
		verdict{tiered.Danger, "cannot run the scripts that locks need, which take a master with Redis 7 or Valkey, and +@scripting"})
	if err != nil {
		return nil, err
	}
	pushes, err := permitted(client.Publish(ctx, c.names.channel("nobody"), "").Err(), "waiters are woken by Pub/Sub",
		verdict{tiered.Warning, fmt.Sprintf("waiters poll, and holders hear of a restart late; allow the channels %q", c.channel+"*")})
	if err != nil {
		return nil, err
	}
	text, err := client.Info(ctx).Result()
	info, err := permitted(err, "", verdict{tiered.Warning,
		"without INFO, eviction cannot be ruled out, and replicas and failovers go unnoticed; allow +info"})
	if err != nil {
		return nil, err
	}
	verdicts := map[string]verdict{"scripts": scripts, "wake-ups": pushes}
	if info.severity != tiered.Healthy {
		verdicts["settings"] = info
	} else {
		f := facts{}
		for line := range strings.Lines(text) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			f[name] = value
		}
		verdicts["eviction"], verdicts["persistence"] = f.eviction(), f.persistence()
		verdicts["replicas"] = c.judgeReplicas(strings.Count(text, "state=online"))
	}
	var findings []tiered.Finding
	for check, v := range verdicts {
		findings = append(findings, tiered.Finding{Check: check, Severity: v.severity, Detail: v.detail})
	}
	return findings, nil
}

// permitted judges the outcome of a command that the server may turn down. A server that
// could not be asked is an error.
func permitted(err error, good string, bad verdict) (verdict, error) {
	if err == nil {
		return verdict{tiered.Healthy, good}, nil
	}
	if _, answered := errors.AsType[goredis.Error](err); !answered || badLogin(err) {
		return verdict{}, err
	}
	bad.detail += " (" + strings.TrimSpace(err.Error()) + ")"
	return bad, nil
}

func (f facts) eviction() verdict {
	switch policy := f["maxmemory_policy"]; {
	case policy == "noeviction":
		return verdict{tiered.Healthy, "maxmemory-policy is noeviction"}
	case policy == "":
		return verdict{tiered.Warning, "the server does not tell its maxmemory-policy; make sure that it is noeviction"}
	case f["maxmemory"] == "0":
		return verdict{tiered.Warning, "maxmemory-policy is " + policy + ", which will evict held locks once maxmemory is set; set it to noeviction"}
	default:
		return verdict{tiered.Danger, "maxmemory-policy is " + policy + ", so a full server evicts held locks; set it to noeviction"}
	}
}

func (f facts) persistence() verdict {
	if f["aof_enabled"] == "1" {
		return verdict{tiered.Healthy, "appendonly is on, so a restart keeps locks, but for those that appendfsync had not written yet"}
	}
	return verdict{tiered.Warning, "appendonly is off, so a restart ends all leases and forgets which scheduled jobs have run; " +
		"turn it on, unless tokens or a version check stand behind the locks"}
}

func (c *conn) judgeReplicas(online int) verdict {
	switch {
	case c.replicas != nil && *c.replicas > online:
		return verdict{tiered.Danger, fmt.Sprintf("grants wait for %d replicas and %d are online, so all fail; add replicas or lower the option", *c.replicas, online)}
	case online == 0:
		return verdict{tiered.Healthy, "no replica is online, so grants wait for none"}
	case c.replicas != nil && *c.replicas < online:
		return verdict{tiered.Warning, fmt.Sprintf("grants wait for %d of %d replicas, so a failover can lose one; leave the option unset to wait for all", *c.replicas, online)}
	}
	return verdict{tiered.Healthy, fmt.Sprintf("grants wait for all replicas, of which %d are online", online)}
}
