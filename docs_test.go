package tierlock_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// The compiler checks examples/quickstart, and its test runs it.
func TestTheReadmesCodeIsTheQuickstarts(t *testing.T) {
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, "README.md"), -1)
	require.NotEmpty(t, blocks)
	program := squeeze(read(t, "examples/quickstart/main.go"))
	for _, block := range blocks {
		for paragraph := range strings.SplitSeq(block[1], "\n\n") {
			assert.Contains(t, program, squeeze(paragraph))
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	var (
		code    = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
		link    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
		heading = regexp.MustCompile(`(?m)^#+ (.*)$`)
		dropped = regexp.MustCompile(`[^\pL\pN _-]`)
	)
	anchors := func(page string) (all []string) {
		for _, h := range heading.FindAllStringSubmatch(read(t, page), -1) {
			all = append(all, strings.ReplaceAll(dropped.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
		}
		return all
	}
	for _, pattern := range []string{"*.md", "*/*.md", "*/*/*.md"} {
		pages, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, page := range pages {
			for _, l := range link.FindAllStringSubmatch(code.ReplaceAllString(read(t, page), ""), -1) {
				target := page
				if l[1] != "" {
					target = filepath.Join(filepath.Dir(page), l[1])
				}
				if _, err := os.Stat(target); assert.NoError(t, err, page) && l[2] != "" {
					assert.Contains(t, anchors(target), l[2], "%s links to %s", page, target)
				}
			}
		}
	}
}
