package contender

import (
	"context"
	"fmt"

	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

// A setup is how a variant departs from tierlock's defaults.
type setup struct{}

func tierlocks() []Contender {
	return []Contender{
		setup{}.contender("tierlock", Subject, func(s scenario.Scenario) bool { return s.Op != scenario.Match && !s.Op.Pays() }),
	}
}

func (su setup) contender(name string, role Role, enters func(scenario.Scenario) bool) Contender {
	return Contender{Name: name, Role: role, Enters: enters, Prepare: migrate, Open: su.open}
}

// migrate makes tierlock's own tables anew.
func migrate(ctx context.Context, env *Env) error {
	if !env.Backend.IsSQL() {
		return nil
	}
	db, err := env.DB(env.Backend)
	if err != nil {
		return err
	}
	db = db.WithContext(ctx)
	return sqllock.Migrate(db)
}

func (su setup) open(_ context.Context, env *Env) (Func, error) {
	p, err := su.pipeline(env)
	if err != nil {
		return nil, err
	}
	return locks(env, p), nil
}

func (su setup) pipeline(env *Env) (*tiered.Pipeline, error) {
	rules := policy.Policy{Match: "*", Queue: policy.Queue{PerKey: env.Queue}}
	if env.Cache {
		rules.Cache = policy.On
	}
	policies, err := policy.New(rules)
	if err != nil {
		return nil, err
	}
	config := tiered.Config{Tiers: []tiered.Tier{local.New()}, Policies: policies}
	if env.Backend != scenario.None {
		backend, err := openBackend(env)
		if err != nil {
			return nil, err
		}
		config.Tiers = append(config.Tiers, backend)
	}
	p, err := tiered.New(config)
	if err != nil {
		return nil, err
	}
	// Close would leave a cached or unreleased grant to expire, and hold up the other nodes.
	env.onClose(func() error { return p.Shutdown(context.Background()) })
	return p, nil
}

func openBackend(env *Env) (tiered.Backend, error) {
	url := env.backend().URL
	switch {
	case env.Backend.IsSQL():
		return sqllock.Open(url, sqllock.Prefix(env.Namespace))
	case env.Backend == scenario.Etcd:
		return etcd.Open(url, etcd.Prefix("/"+env.Namespace+"/"))
	case env.Backend == scenario.ZooKeeper:
		return zookeeper.Open(url, zookeeper.Prefix("/"+env.Namespace))
	}
	return nil, fmt.Errorf("no backend for %s", env.Backend)
}
