package testserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// ErrNotInstalled is matched by the error of a Start function that cannot find
// its server. The message says what to install.
var ErrNotInstalled = errors.New("not installed")

// A program says where to look for a server.
type program struct {
	title   string
	env     string   // the variable that overrides the search
	places  []string // names on the PATH, or glob patterns, best first
	install string
}

func (p program) find() (string, error) {
	if name := os.Getenv(p.env); name != "" {
		path, err := exec.LookPath(name)
		if err != nil {
			return "", fmt.Errorf("testserver: %s: %w", p.env, err)
		}
		return filepath.Abs(path) // servers run in folders of their own
	}
	for _, place := range p.places {
		names := []string{place}
		if filepath.IsAbs(place) {
			names, _ = filepath.Glob(place)
		}
		for _, name := range slices.Backward(names) { // the newest version first
			if path, err := exec.LookPath(name); err == nil {
				return path, nil
			}
		}
	}
	return "", p.missing()
}

func (p program) missing() error {
	return fmt.Errorf("testserver: %s is %w: install %s, or set %s", p.title, ErrNotInstalled, p.install, p.env)
}

// companion finds a tool of the same installation as the program at path.
func companion(path, name string) (string, error) {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	for _, dir := range []string{".", "../bin", "../scripts"} {
		if tool, err := exec.LookPath(filepath.Join(filepath.Dir(path), dir, name)); err == nil {
			return tool, nil
		}
	}
	return "", fmt.Errorf("testserver: %s comes without %s", path, name)
}
