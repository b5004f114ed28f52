package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tierlock/tierlock/internal/chaos"
	"github.com/tierlock/tierlock/internal/chaos/history"
)

func TestBadArgumentsAreNamed(t *testing.T) {
	for args, want := range map[string]string{
		"-duration 0":     "-duration",
		"-duration 2h":    "-duration",
		"-parallel 0":     "-parallel",
		"-topology mongo": "none of [redis sentinel",
		"-fault (":        "missing closing )",
		"-sabotage all":   "early-ack",
		"redis":           `unexpected argument "redis"`,
	} {
		require.ErrorContains(t, run(t.Context(), strings.Fields(args), io.Discard, io.Discard), want, args)
	}
}

func TestTallyKeepsEarlierRuns(t *testing.T) {
	path := filepath.Join(t.TempDir(), "tally")
	first, second := chaos.Result{Topology: "redis", Seed: 1}, chaos.Result{Topology: "etcd", Seed: 2}
	first.Blame(history.Exclusion, 7, "two holders")
	_, err := addUp(path, []chaos.Result{first})
	require.NoError(t, err)
	all, err := addUp(path, []chaos.Result{second})
	require.NoError(t, err)
	require.Equal(t, []chaos.Result{first, second}, all)

	require.NoError(t, os.WriteFile(path, []byte("notes\n"), 0o600))
	_, err = addUp(path, []chaos.Result{second})
	require.ErrorContains(t, err, "is no tally")
}
