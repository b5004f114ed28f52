package config_test

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/config"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/locktest"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// memory opens mem:// URLs, and notes them in opened.
func memory(opened *[]string) []tiered.Driver {
	return []tiered.Driver{{
		Schemes: []string{"mem"},
		Open: func(name, url string) (tiered.Backend, error) {
			if *opened = append(*opened, url); url == "mem://" {
				return nil, errors.New("the host is missing")
			}
			return locktest.NewMemory(locktest.Name(name)), nil
		},
	}}
}

func write(t *testing.T, path, content string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func newFile(t *testing.T, content string) string {
	t.Helper()
	return write(t, filepath.Join(t.TempDir(), "locks.yaml"), content)
}

func tierNames(p *tiered.Pipeline) (names []string) {
	for _, tier := range p.Policy("k").Tiers {
		names = append(names, tier.Name)
	}
	return names
}

func TestOpenBuildsTheTiersInOrder(t *testing.T) {
	t.Setenv("LOCK_PASSWORD", "p@ss/word")
	path := newFile(t, `backends:
  - {name: b, url: "MEM://:${LOCK_PASSWORD}@one"}
  - {name: a, url: "mem://two"}
`)
	own := locktest.NewMemory(locktest.Name("own"))
	for _, c := range []struct {
		tiers []tiered.Tier
		want  []string
	}{
		{nil, []string{"local", "b", "a"}},
		{[]tiered.Tier{own}, []string{"local", "own", "b", "a"}},
		{[]tiered.Tier{own, local.New()}, []string{"own", "local", "b", "a"}},
	} {
		var opened []string
		p, err := config.Open(path, config.Options{Drivers: memory(&opened), Tiers: c.tiers})
		require.NoError(t, err)
		require.Equal(t, c.want, tierNames(p))
		require.Equal(t, []string{"mem://:p%40ss%2Fword@one", "mem://two"}, opened)
		lease, err := p.Lock(t.Context(), "k")
		require.NoError(t, err)
		require.NoError(t, lease.Unlock())
		require.NoError(t, p.Close())
	}
}

func TestOpenNamesTheCauseAndNoPassword(t *testing.T) {
	backend := func(url string) string { return "backends:\n  - name: a\n    url: " + url + "\n" }
	for content, want := range map[string]string{
		"":                                "locks.yaml: the file is empty",
		"policies: []\n":                  "locks.yaml: the file names no backends",
		backend("redis://:hunter2@h"):     `locks.yaml:3: backends[0].url: backend "a": the URL must start with a scheme that this program has a driver for: mem://`,
		backend("root:hunter2://h"):       "locks.yaml:3: ",
		backend("mem"):                    "must start with a scheme",
		backend("mem://"):                 `backend "a": the host is missing`,
		backend("mem://:hunter2@${NOPE}"): "environment variable NOPE is not set",
		backend("mem://h") + "policies:\n  - {match: x, tiers: [etcd]}\n": `locks.yaml:5: policy "x": tiers[0].name: tier "etcd" is not configured`,
	} {
		_, err := config.Open(newFile(t, content), config.Options{Drivers: memory(new([]string))})
		require.ErrorContains(t, err, want)
		require.ErrorAs(t, err, new(*policy.Error))
		require.NotContains(t, err.Error(), "hunter2")
	}

	_, err := config.Open(newFile(t, backend("mem://h")), config.Options{})
	require.ErrorContains(t, err, "the program has no drivers")
	_, err = config.Open(filepath.Join(t.TempDir(), "absent"), config.Options{})
	require.ErrorIs(t, err, os.ErrNotExist)
	_, err = config.Open(t.TempDir(), config.Options{})
	require.ErrorContains(t, err, "not a regular file")
}

func TestReloadsAreLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		s := follow(t, newFile(t, waiting("1s")), slog.New(slog.NewTextHandler(&log, nil)))
		write(t, s.path, waiting("2s"))
		s.applied(2 * time.Second)
		require.Regexp(t, `level=INFO msg="tierlock: policies reloaded" .* hash=`+s.p.Policies().Hash(), log.String())
		write(t, s.path, waiting("2"))
		s.refused("needs a unit")
		require.Regexp(t, `level=ERROR .*locks.yaml:6: .*needs a unit`, log.String())
	})
}
