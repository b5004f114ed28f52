package main

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// The events come from the go command itself, so that a change in its format
// cannot go unnoticed.
func TestReport(t *testing.T) {
	const source = `package p

import (
	"os"
	"testing"
)

func TestPass(t *testing.T) { t.Log("chatter") }
func TestSkip(t *testing.T) { t.Run("sub", func(t *testing.T) { t.Skip("install it") }) }
func TestFail(t *testing.T) { t.Error("wrong sum") }
func TestExit(t *testing.T) { t.Log("last words"); os.Exit(3) }
`
	dir := t.TempDir()
	for name, content := range map[string]string{
		"go.mod":           "module m\n\ngo 1.26\n",
		"p/p_test.go":      source,
		"bare/bare.go":     "package bare\n",
		"broken/b_test.go": "package broken\n\nvar _ = missing\n",
	} {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	}

	for _, tc := range []struct {
		args string
		ok   bool
		want []string
	}{
		{"-run=Pass ./p ./bare", true, []string{"ok  \tm/p", "1 tests passed"}},
		{"-run=Pass|Skip ./p", false, []string{"install it", "SKIP m/p TestSkip/sub"}},
		{"-run=Pass|Fail ./p", false, []string{"wrong sum", "FAIL m/p TestFail"}},
		{"-run=Pass|Exit ./p", false, []string{"last words", "FAIL m/p"}},
		{"./broken", false, []string{"undefined: missing", "FAIL m/broken"}},
	} {
		t.Run(tc.args, func(t *testing.T) {
			cmd := exec.Command("go", strings.Fields("test -json -vet=off "+tc.args)...)
			cmd.Dir = dir
			events, _ := cmd.Output()

			var out strings.Builder
			require.Equal(t, tc.ok, report(bytes.NewReader(events), &out, false), out.String())
			for _, want := range tc.want {
				require.Contains(t, out.String(), want)
			}
			require.NotContains(t, out.String(), "chatter")
		})
	}
}

func TestBrokenInputFails(t *testing.T) {
	for in, want := range map[string]string{
		`{"Action":"start","Package":"p"}`: "UNFINISHED p",
		`not JSON`:                         "unreadable input",
	} {
		var out strings.Builder
		require.False(t, report(strings.NewReader(in), &out, false))
		require.Contains(t, out.String(), want)
	}
}
