package main

import (
	"cmp"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/tierlock/tierlock/config"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

// localTier is what policies call the tier inside a process.
const localTier = "local"

// A source is where the backends and policies come from.
type source struct {
	urls []string
	path string
}

type backend struct {
	tiered.Backend
	url string
}

// file returns the policy file, or nil if none is named.
func (s *source) file() (*policy.File, error) {
	path := cmp.Or(s.path, os.Getenv("TIERLOCK_CONFIG"))
	if path == "" {
		return nil, nil
	}
	return loadFile(path)
}

func loadFile(path string) (*policy.File, error) {
	f, err := policy.LoadFile(path)
	if err != nil {
		return nil, &exitError{exitConfig, err}
	}
	return f, nil
}

// open returns the file, if any, and the backends: those of --url, or else the
// file's, or else that of TIERLOCK_URL.
func (s *source) open() (*policy.File, []backend, error) {
	f, err := s.file()
	if err != nil {
		return nil, nil, err
	}
	var backends []backend
	switch env := strings.TrimSpace(os.Getenv("TIERLOCK_URL")); {
	case len(s.urls) > 0:
		backends, err = openURLs("--url", s.urls)
	case f != nil && len(f.Backends) > 0:
		backends, err = openNamed(f.Backends)
	case env != "":
		backends, err = openURLs("TIERLOCK_URL", []string{env})
	default:
		err = exitf(exitUsage, "no backend: give --url, set TIERLOCK_URL, or give --config a policy file that names backends")
	}
	return f, backends, err
}

var namedURL = regexp.MustCompile(`^([\pL\pN_.-]+)=(.*)$`)

func openURLs(origin string, urls []string) ([]backend, error) {
	var backends []backend
	for _, url := range urls {
		name := defaultName(url)
		if parts := namedURL.FindStringSubmatch(url); parts != nil {
			name, url = parts[1], parts[2]
		}
		b, err := config.Backend(name, url, drivers()...)
		if err != nil {
			return nil, exitf(exitUsage, "%s: %w", origin, err)
		}
		if slices.Contains(tierNames(backends), name) {
			return nil, exitf(exitUsage, "%s: two tiers are called %q; name each as NAME=URL", origin, name)
		}
		backends = append(backends, backend{b, url})
	}
	return backends, nil
}

func openNamed(named []policy.Backend) ([]backend, error) {
	var backends []backend
	for _, n := range named {
		url, err := n.URL()
		if err != nil {
			return nil, &exitError{exitConfig, err}
		}
		b, err := config.Backend(n.Name, url, drivers()...)
		if err != nil {
			return nil, &exitError{exitConfig, n.Refuse(err.Error())}
		}
		backends = append(backends, backend{b, url})
	}
	return backends, nil
}

// tierNames returns the tiers of a pipeline on backends, in their default order.
func tierNames(backends []backend) []string {
	names := []string{localTier}
	for _, b := range backends {
		names = append(names, b.Name())
	}
	return names
}
