// Package config builds a pipeline from a policy file, and keeps its policies in
// step with the file.
//
// The file names backends by URL. The program passes in the drivers that it is
// willing to link, so this package brings no client library with it.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// Options is what a file cannot say.
type Options struct {
	// Drivers open the file's backends. Each backend's package has a function Driver.
	Drivers []tiered.Driver
	// Tiers are those that the program has built itself. In the default order, the
	// file's backends follow them. Unless one is local, local.New() goes first.
	Tiers []tiered.Tier
	// Observers are as in [tiered.Config].
	Observers []tiered.Observer
	// Logger is as in [tiered.Config], and is also told of each reload.
	Logger *slog.Logger
	// OnReload, if set, is told of each reload after the logger.
	OnReload ReloadFunc
}

// Open builds a pipeline from the policy file at path. Until the pipeline is closed,
// it follows changes to the file as [Watch] does. It contacts no server.
func Open(path string, opts Options) (*tiered.Pipeline, error) {
	w, err := newWatcher(path)
	if err != nil {
		return nil, err
	}
	tiers, err := opts.tiers(path, w.inForce)
	if err != nil {
		return nil, err
	}
	p, err := tiered.New(tiered.Config{
		Tiers:     tiers,
		Policies:  w.inForce.Policies,
		Observers: opts.Observers,
		Logger:    opts.Logger,
	})
	if err != nil {
		return nil, err
	}
	log := logReloads(cmp.Or(opts.Logger, slog.Default()), path)
	go w.run(p, func(inForce *policy.Set, err error) {
		log(inForce, err)
		if opts.OnReload != nil {
			opts.OnReload(inForce, err)
		}
	})
	return p, nil
}

func (o *Options) tiers(path string, f *policy.File) ([]tiered.Tier, error) {
	tiers := slices.Clone(o.Tiers)
	for _, b := range f.Backends {
		url, err := b.URL()
		if err != nil {
			return nil, err
		}
		backend, err := Backend(b.Name, url, o.Drivers...)
		if err != nil {
			return nil, b.Refuse(err.Error())
		}
		tiers = append(tiers, backend)
	}
	if len(tiers) == 0 {
		// Falling back on the local tier would let every process hold every key.
		return nil, &policy.Error{File: path, Reason: "the file names no backends, and Options.Tiers is empty; " +
			"to lock within this process only, put local.New() there"}
	}
	if !slices.ContainsFunc(tiers, isLocal) {
		tiers = slices.Insert(tiers, 0, tiered.Tier(local.New()))
	}
	return tiers, nil
}

func isLocal(t tiered.Tier) bool {
	_, ok := t.(tiered.Local)
	return ok
}

// Backend opens url with the first of drivers that knows its scheme, and gives the
// tier that name. It contacts no server, and its errors never hold a password.
func Backend(name, url string, drivers ...tiered.Driver) (tiered.Backend, error) {
	if len(drivers) == 0 {
		return nil, errors.New("the program has no drivers; pass one for each kind of backend, such as redis.Driver()")
	}
	scheme, rest, isURL := strings.Cut(url, "://")
	scheme = strings.ToLower(scheme)
	var known []string
	for _, d := range drivers {
		if isURL && slices.Contains(d.Schemes, scheme) {
			return d.Open(name, scheme+"://"+rest)
		}
		known = append(known, d.Schemes...)
	}
	// What stands before "://" is not shown: in a mistyped URL it may be the password.
	return nil, fmt.Errorf("the URL must start with a scheme that this program has a driver for: %s://", strings.Join(known, "://, "))
}
