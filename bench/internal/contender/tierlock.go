package contender

import (
	"context"
	"errors"

	"github.com/tierlock/tierlock/bench/internal/scenario"
	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/etcd"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/observe/prom"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
	"github.com/tierlock/tierlock/zookeeper"
)

// A setup says how a contender departs from tierlock's defaults.
type setup struct {
	metrics bool
	// rowLock has the database's row locks take the place of the lock service.
	rowLock bool
	// noWait has Redis grant without waiting for its replicas, as the peers do.
	noWait bool
}

func tierlocks() []Contender {
	usual := func(s scenario.Scenario) bool { return s.Op != scenario.Match && s.Op != scenario.HTTP }
	return []Contender{
		{Name: "tierlock", Role: Subject, Prepare: migrate, Open: setup{}.open, Enters: usual},
		{
			Name: "tierlock+metrics", Role: Variant, Prepare: migrate, Open: setup{metrics: true}.open,
			Enters: func(s scenario.Scenario) bool { return usual(s) && s.Metrics },
		},
		{Name: "tierlock/no-wait", Role: Variant, Open: setup{noWait: true}.open, Enters: locksOn(scenario.Sentinel)},
		{
			Name: "tierlock/rowlock", Role: Variant, Prepare: migrate, Open: setup{rowLock: true}.open,
			Enters: func(s scenario.Scenario) bool { return keepsLedger(s) && s.Database != scenario.SQLite },
		},
	}
}

// migrate makes tierlock's own tables anew, so that no run inherits another's rows.
func migrate(ctx context.Context, env *Env) error {
	for _, server := range env.Servers() {
		if !server.IsSQL() {
			continue
		}
		db, err := env.DB(server)
		if err != nil {
			return err
		}
		db = db.WithContext(ctx)
		if err := errors.Join(dropTables(db, "tierlock_"), sqllock.Migrate(db), dbversion.Migrate(db)); err != nil {
			return err
		}
	}
	return nil
}

func (su setup) open(ctx context.Context, env *Env) (Func, error) {
	if !env.Op.Pays() {
		p, err := su.pipeline(env)
		return locks(env, p), err
	}
	db, err := env.DB(env.Database)
	if err != nil {
		return nil, err
	}
	if err := env.connect(ctx, db); err != nil {
		return nil, err
	}
	p, err := su.pipeline(env)
	if err != nil {
		return nil, err
	}
	return payments(env, p, db)
}

func (su setup) pipeline(env *Env) (p *tiered.Pipeline, err error) {
	config := tiered.Config{Tiers: []tiered.Tier{local.New()}}
	rules := policy.Policy{Match: "*", Queue: policy.Queue{PerKey: env.Queue}}
	if env.Cache {
		rules.Cache = policy.On
	}
	if su.metrics {
		config.Observers = []tiered.Observer{prom.New()}
	}
	if su.rowLock {
		rules.Commit.Check = policy.RowLock
	} else if env.Backend != scenario.None {
		backend, err := su.backend(env)
		if err != nil {
			return nil, err
		}
		config.Tiers = append(config.Tiers, backend)
	}
	if config.Policies, err = policy.New(rules); err != nil {
		return nil, err
	}
	if p, err = tiered.New(config); err != nil {
		return nil, err
	}
	// Close would leave grants to expire, and hold up the other nodes' last calls.
	env.onClose(func() error { return p.Shutdown(context.Background()) })
	return p, nil
}

func (su setup) backend(env *Env) (tiered.Backend, error) {
	url := env.backend().URL
	switch env.Backend {
	case scenario.Redis, scenario.Sentinel, scenario.Cluster:
		options := []redis.Option{redis.Prefix(env.Namespace)}
		if su.noWait {
			options = append(options, redis.Replicas(0))
		}
		return redis.New(goRedis(env)[0], options...), nil
	case scenario.Redlock:
		return redis.NewRedlock(goRedis(env), redis.Prefix(env.Namespace)), nil
	case scenario.Etcd:
		return etcd.Open(url, etcd.Prefix("/"+env.Namespace+"/"))
	case scenario.ZooKeeper:
		return zookeeper.Open(url, zookeeper.Prefix("/"+env.Namespace))
	default:
		return sqllock.Open(url, sqllock.Prefix(env.Namespace))
	}
}
