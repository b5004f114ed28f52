package main

import (
	"cmp"
	"context"
	_ "embed" // for policy.yaml
	"errors"
	"flag"
	"fmt"
	"strings"
	"time"

	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/tierlock/tierlock/config"
	"github.com/tierlock/tierlock/dbversion"
	"github.com/tierlock/tierlock/examples/payment/gateway"
	"github.com/tierlock/tierlock/examples/payment/shop"
	"github.com/tierlock/tierlock/internal/dburl"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/redis"
	"github.com/tierlock/tierlock/sqllock"
	"github.com/tierlock/tierlock/tiered"
)

const (
	defaultFile = "payment.db"
	defaultDB   = "sqlite://" + defaultFile
	dbUsage     = "the database's `URL`: mysql://…, postgres://… or sqlite://FILE"

	// The prefixes keep the example apart from whatever else uses the servers.
	tablePrefix = "tierlock_shop_"
	lockPrefix  = "tierlock-shop:"

	connectTimeout = 10 * time.Second
	drainTimeout   = 20 * time.Second
)

//go:embed policy.yaml
var defaultPolicies string

// settings say where the shop keeps its books and its locks.
type settings struct {
	db, redis, policy string
	gateway           gateway.Gateway
	observers         []tiered.Observer
}

func (s *settings) declare(flags *flag.FlagSet, db string) {
	flags.StringVar(&s.db, "db", db, dbUsage)
	flags.StringVar(&s.redis, "redis", "", "lock in the Redis at this `URL`, and not in a table of the database")
	flags.StringVar(&s.policy, "policy", "", "take the policies from this `file`, and not from the built-in policy.yaml")
}

// An app is a shop with all that it runs on.
type app struct {
	db    *gorm.DB
	locks *tiered.Pipeline
	shop  *shop.Shop
}

// open connects, and creates the tables that are missing.
func (s settings) open(ctx context.Context) (_ *app, err error) {
	a := &app{}
	if a.db, err = openDB(ctx, s.db); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, a.close())
		}
	}()
	if a.locks, err = s.pipeline(a.db.WithContext(ctx)); err != nil {
		return nil, err
	}
	// Instances that start together would otherwise race to create the same tables.
	if err := a.locks.Do(ctx, "migration", a.migrate); err != nil {
		return nil, fmt.Errorf("lock and check the tables: %w", err)
	}
	s.gateway.DB = a.db
	a.shop, err = shop.New(a.db, a.locks, s.gateway)
	return a, err
}

// pipeline puts the local tier before one distributed tier. A policy file is followed for
// as long as the pipeline lasts.
func (s settings) pipeline(db *gorm.DB) (*tiered.Pipeline, error) {
	backend, err := s.backend(db)
	if err != nil {
		return nil, err
	}
	tiers := []tiered.Tier{local.New(), backend}
	if s.policy != "" {
		return config.Open(s.policy, config.Options{Tiers: tiers, Observers: s.observers})
	}
	file, err := policy.Read("policy.yaml", strings.NewReader(defaultPolicies))
	if err != nil {
		return nil, err
	}
	return tiered.New(tiered.Config{Tiers: tiers, Policies: file.Policies, Observers: s.observers})
}

func (s settings) backend(db *gorm.DB) (tiered.Backend, error) {
	if s.redis != "" {
		return redis.Open(s.redis, redis.Prefix(lockPrefix))
	}
	return sqllock.New(db, sqllock.Prefix(lockPrefix)), sqllock.Migrate(db)
}

// backend returns the name of the distributed tier.
func (a *app) backend() string { return a.locks.Stats().Backends[0].Name }

func (a *app) migrate(ctx context.Context) error {
	db := a.db.WithContext(ctx)
	for _, model := range append(shop.Models(), &gateway.Charge{}) {
		if db.Migrator().HasTable(model) {
			continue
		}
		if err := db.Migrator().CreateTable(model); err != nil {
			return err
		}
	}
	return dbversion.Migrate(db)
}

// close lets commits finish and releases the locks, so that no other instance has to wait
// for a lease to run out.
func (a *app) close() error {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	var err error
	if a.locks != nil {
		err = a.locks.Shutdown(ctx)
	}
	return cmp.Or(err, dburl.Close(a.db))
}

// openDB is gorm.Open for a URL. A program of your own opens its database as it always has.
func openDB(ctx context.Context, url string) (*gorm.DB, error) {
	db, err := dburl.Open(url, func(c *gorm.Config) {
		c.NamingStrategy = schema.NamingStrategy{TablePrefix: tablePrefix}
		c.NowFunc = func() time.Time { return time.Now().UTC() }
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	if err := db.WithContext(ctx).Exec("SELECT 1").Error; err != nil {
		return nil, errors.Join(fmt.Errorf("connect to the database: %w", err), dburl.Close(db))
	}
	return db, nil
}
