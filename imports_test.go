package tierlock_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/tierlock/tierlock"

// dependencies returns, for each package that users import, everything
// that it links. This module's packages are named by their folders.
func dependencies(t *testing.T) map[string][]string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	require.NoError(t, err)
	deps := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		paths := strings.Fields(strings.ReplaceAll(line, module+"/", "./"))
		if !slices.Contains([]string{"", "cmd", "examples"}, topFolder(paths[0])) && !strings.Contains(paths[0], "/internal/") {
			deps[paths[0]] = paths[1:]
		}
	}
	return deps
}

// topFolder returns "observe" for "./observe/prom", and nothing for another module's package.
func topFolder(path string) string {
	if rest, ok := strings.CutPrefix(path, "./"); ok {
		top, _, _ := strings.Cut(rest, "/")
		return top
	}
	return ""
}

func TestImportsPointOneWay(t *testing.T) {
	core := []string{"tiered", "policy"}
	allowed := map[string][]string{
		"policy": nil, "tiered": {"policy"}, "local": core,
		"redis": core, "etcd": core, "zookeeper": core, "sqllock": core,
		"dbversion": core, "observe": core,
		"config": {"tiered", "policy", "local"}, "locktest": {"tiered", "policy", "local"},
	}
	for pkg, deps := range dependencies(t) {
		own := topFolder(pkg)
		require.Contains(t, allowed, own, "say here and in docs/architecture.md what %s may import", pkg)
		for _, dep := range deps {
			if top := topFolder(dep); top != "" && top != own && top != "internal" {
				assert.Contains(t, allowed[own], top, "%s links %s", pkg, dep)
			}
			assert.NotContains(t, []string{"./internal/testserver", "./internal/netfault"}, dep, "%s links a test's tool", pkg)
		}
	}
}

func TestAProgramLinksOnlyWhatItUses(t *testing.T) {
	// The packages that may link each heavy dependency.
	users := map[string][]string{
		"google.golang.org/grpc":                         {"./etcd"},
		"gorm.io/gorm":                                   {"./sqllock", "./dbversion"},
		"modernc.org/sqlite":                             nil,
		"github.com/redis/go-redis/v9":                   {"./redis"},
		"github.com/go-zookeeper/zk":                     {"./zookeeper"},
		"github.com/prometheus/client_golang/prometheus": {"./observe/prom"},
	}
	all := dependencies(t)
	for heavy, allowed := range users {
		var linkers []string
		for pkg, deps := range all {
			if slices.Contains(deps, heavy) {
				linkers = append(linkers, pkg)
			}
		}
		assert.Subset(t, allowed, linkers, heavy)
	}
	assert.Contains(t, all["./redis"], "github.com/redis/go-redis/v9", "the listing is not what this test expects")
}
