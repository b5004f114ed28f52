package config_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/config"
	"github.com/tierlock/tierlock/local"
	"github.com/tierlock/tierlock/policy"
	"github.com/tierlock/tierlock/tiered"
)

const backends = `backends:
  - {name: old, url: "mem://old"}
  - {name: new, url: "mem://new"}
`

func waiting(wait string) string {
	return backends + "policies:\n  - match: '*'\n    wait: " + wait + "\n"
}

func routed(tiers string) string {
	return backends + "policies:\n  - {match: '*', tiers: [" + tiers + "]}\n"
}

var quiet = slog.New(slog.DiscardHandler)

// A service is a pipeline that follows a file, inside a synctest bubble.
type service struct {
	t       *testing.T
	path    string
	p       *tiered.Pipeline
	reports chan error
	before  *policy.Set // in force after the last change
}

func follow(t *testing.T, path string, logger *slog.Logger) *service {
	t.Helper()
	s := &service{t: t, path: path, reports: make(chan error, 100)}
	var err error
	s.p, err = config.Open(path, config.Options{
		Drivers:  memory(new([]string)),
		Logger:   logger,
		OnReload: func(_ *policy.Set, err error) { s.reports <- err },
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.p.Close()) })
	s.before = s.p.Policies()
	return s
}

// outcome lets the watcher do all that it will, and returns its only report.
func (s *service) outcome() error {
	s.t.Helper()
	time.Sleep(10 * time.Second)
	synctest.Wait()
	require.Len(s.t, s.reports, 1)
	return <-s.reports
}

func (s *service) applied(wait time.Duration) {
	s.t.Helper()
	require.NoError(s.t, s.outcome())
	require.Equal(s.t, wait, s.p.Policy("k").Wait)
	s.before = s.p.Policies()
}

func (s *service) refused(reason string) {
	s.t.Helper()
	require.ErrorContains(s.t, s.outcome(), reason)
	require.Same(s.t, s.before, s.p.Policies())
}

func TestEveryWayToSaveAFileIsFollowed(t *testing.T) {
	for name, save := range map[string]func(t *testing.T, path, content string){
		"in place, keeping size and time": func(t *testing.T, path, content string) {
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.NoError(t, os.Chtimes(write(t, path, content), info.ModTime(), info.ModTime()))
		},
		"renamed over": func(t *testing.T, path, content string) {
			require.NoError(t, os.Rename(write(t, path+".tmp", content), path))
		},
		"moved away, then written": func(t *testing.T, path, content string) {
			require.NoError(t, os.Rename(path, path+"~"))
			time.Sleep(240 * time.Millisecond)
			write(t, path, content)
		},
		"folder replaced": func(t *testing.T, path, content string) {
			require.NoError(t, os.RemoveAll(filepath.Dir(path)))
			write(t, path, content)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := follow(t, newFile(t, waiting("1s")), quiet)
				time.Sleep(100 * time.Millisecond)
				for _, wait := range []time.Duration{2 * time.Second, 3 * time.Second} {
					save(t, s.path, waiting(wait.String()))
					s.applied(wait)
				}
			})
		})
	}
}

func TestAConfigMapIsFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		publish := func(wait string) {
			write(t, filepath.Join(dir, ".."+wait, "locks.yaml"), waiting(wait))
			require.NoError(t, os.Symlink(".."+wait, filepath.Join(dir, "..data_tmp")))
			require.NoError(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		publish("1s")
		require.NoError(t, os.Symlink("..data/locks.yaml", filepath.Join(dir, "locks.yaml")))
		s := follow(t, filepath.Join(dir, "locks.yaml"), quiet)
		publish("2s")
		s.applied(2 * time.Second)
		publish("3s")
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "..2s")))
		s.applied(3 * time.Second)
	})
}

func TestABadFileIsReportedOnceAndChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := follow(t, newFile(t, waiting("1m30s")), quiet)
		for content, reason := range map[string]string{
			"":                               "the file is empty",
			backends:                         "half-written",
			waiting("5"):                     "needs a unit",
			routed("etcd"):                   `tier "etcd" is not configured`,
			routed("local"):                  "unsafe reload",
			strings.TrimSpace(waiting("1m")): "half-written",
			strings.Repeat("#", 4<<20+1):     "larger than 4 MB",
			waiting("2s")[len(backends):]:    "backends: a change to them takes a restart",
			strings.ReplaceAll(waiting("2s"), "//", "//x"): "backends: a change to them takes a restart",
		} {
			write(t, s.path, content)
			s.refused(reason)
		}
		require.NoError(t, os.Remove(s.path))
		s.refused("policy file: ")
		write(t, s.path, waiting("2s"))
		s.applied(2 * time.Second)
	})
}

func TestASlowWriterIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := follow(t, newFile(t, waiting("1s")), quiet)
		// Without its last line, the file is valid.
		write(t, s.path, backends+"policies:\n  - match: '*'\n")
		time.Sleep(2 * time.Second)
		write(t, s.path, waiting("2s"))
		s.applied(2 * time.Second)

		write(t, s.path, backends+"policies: []\n")
		s.applied(30 * time.Second)
	})
}

func TestNoFragmentReplacesAFileThatShowsItsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := follow(t, newFile(t, waiting("1s")+"...\n"), quiet)
		next := waiting("2s") + "    lease: 1m30s\n..."
		for n := range len(next) {
			write(t, s.path, next[:n])
			s.refused("")
		}
		write(t, s.path, next)
		s.applied(2 * time.Second)
	})
}

func TestAMigrationWaitsForOldLeases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := follow(t, newFile(t, routed("local, old")), quiet)
		lease, err := s.p.Lock(t.Context(), "k")
		require.NoError(t, err)

		write(t, s.path, routed("local, new"))
		s.refused("go [local, old] -> [local, old, new] -> [local, new]")
		write(t, s.path, routed("local, old, new"))
		s.applied(30 * time.Second)
		write(t, s.path, routed("local, new"))
		require.ErrorIs(t, s.outcome(), tiered.ErrPoliciesInUse)
		require.Equal(t, []string{"local", "old", "new"}, tierNames(s.p))

		require.NoError(t, lease.Unlock())
		require.NoError(t, s.outcome())
		require.Equal(t, []string{"local", "new"}, tierNames(s.p))
	})
}

func TestWatchFollowsARelativePathUntilThePipelineCloses(t *testing.T) {
	path := newFile(t, waiting("1s"))
	t.Chdir(filepath.Dir(path))
	synctest.Test(t, func(t *testing.T) {
		p, err := tiered.New(tiered.Config{Tiers: []tiered.Tier{local.New()}})
		require.NoError(t, err)
		require.ErrorIs(t, config.Watch(p, "absent.yaml", nil), os.ErrNotExist)
		require.ErrorContains(t, config.Watch(p, newFile(t, routed("old")), nil), "not configured")

		waits := make(chan time.Duration, 10)
		require.NoError(t, config.Watch(p, "locks.yaml", func(inForce *policy.Set, _ error) { waits <- inForce.For("k").Wait }))
		require.Equal(t, time.Second, p.Policy("k").Wait)

		require.NoError(t, os.Chdir(".."))
		start := time.Now()
		write(t, path, waiting("2s"))
		require.Equal(t, 2*time.Second, <-waits)
		require.LessOrEqual(t, time.Since(start), 500*time.Millisecond)

		require.NoError(t, p.Close())
		write(t, path, waiting("3s"))
		time.Sleep(time.Minute)
		require.Empty(t, waits)
	})
}
