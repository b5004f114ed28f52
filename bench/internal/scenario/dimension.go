package scenario

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

// A Dimension is a field of a scenario that can be varied from the command line.
type Dimension struct {
	Name, Usage string
	set         func(s *Scenario, value string) error
}

// Backends lists the servers that can hold locks.
var Backends = []Server{Redis, Sentinel, Cluster, Redlock, Etcd, ZooKeeper, MySQL, Postgres, SQLite}

// Dimensions lists what can be varied.
var Dimensions = []Dimension{
	choice("op", func(s *Scenario) *Op { return &s.Op }, Lock, ReadWrite, Semaphore, Stripes, Apply, Update, Transfer),
	choice("keys", func(s *Scenario) *Keys { return &s.Keys }, Hot, Zipf, Distinct),
	choice("backend", func(s *Scenario) *Server { return &s.Backend }, Backends...),
	choice("database", func(s *Scenario) *Server { return &s.Database }, MySQL, Postgres, SQLite),
	number("nodes", "processes", func(s *Scenario) *int { return &s.Nodes }, 1, 64),
	number("callers", "callers in all", func(s *Scenario) *int { return &s.Callers }, 1, 1<<16),
	number("rate", "arrivals a second, or 0 for a closed loop", func(s *Scenario) *int { return &s.Rate }, 0, 1_000_000),
	duration("work", "time under the lock", func(s *Scenario) *time.Duration { return &s.Work }),
	duration("rtt", "added round trip", func(s *Scenario) *time.Duration { return &s.RTT }),
	field("wide", "40-column rows: true or false", func(s *Scenario) *bool { return &s.Wide }, strconv.ParseBool),
	field("once", "idempotency keys: true or false", func(s *Scenario) *bool { return &s.Once }, strconv.ParseBool),
	field("cache", "cached leases: true or false", func(s *Scenario) *bool { return &s.Cache }, strconv.ParseBool),
	duration("retry", "pause between a polling peer's attempts", func(s *Scenario) *time.Duration { return &s.Retry }),
	number("pool", "connections a node", func(s *Scenario) *int { return &s.Pool }, 1, 1024),
}

// Vary returns a copy of each scenario for each of the values. The copies have
// names of their own, and no targets, which were set for another load.
func (d Dimension) Vary(scenarios []Scenario, values []string) ([]Scenario, error) {
	var varied []Scenario
	for _, original := range scenarios {
		for _, value := range values {
			s := original
			if err := d.set(&s, value); err != nil {
				return nil, fmt.Errorf("-%s: %w", d.Name, err)
			}
			s.Name += "," + d.Name + "=" + value
			s.Headline, s.Targets = "", nil
			s.fillDefaults()
			varied = append(varied, s)
		}
	}
	return varied, nil
}

func field[T any](name, usage string, at func(*Scenario) *T, parse func(string) (T, error)) Dimension {
	return Dimension{Name: name, Usage: usage, set: func(s *Scenario, value string) (err error) {
		*at(s), err = parse(value)
		return err
	}}
}

func choice[T ~string](name string, at func(*Scenario) *T, choices ...T) Dimension {
	return field(name, fmt.Sprint("any of ", choices), at, func(value string) (T, error) {
		if !slices.Contains(choices, T(value)) {
			return "", fmt.Errorf("%q is none of %v", value, choices)
		}
		return T(value), nil
	})
}

func number(name, usage string, at func(*Scenario) *int, least, most int) Dimension {
	return field(name, usage, at, func(value string) (int, error) {
		n, err := strconv.Atoi(value)
		if err != nil || n < least || n > most {
			return 0, fmt.Errorf("%q is not a number from %d to %d", value, least, most)
		}
		return n, nil
	})
}

func duration(name, usage string, at func(*Scenario) *time.Duration) Dimension {
	return field(name, usage, at, func(value string) (time.Duration, error) {
		d, err := time.ParseDuration(value)
		if err != nil || d < 0 || d > time.Second {
			return 0, fmt.Errorf("%q is not a duration from 0 to 1s", value)
		}
		return d, nil
	})
}
