package chaos

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
)

const (
	module = "github.com/tierlock/tierlock"
	// defectEnv names the one defect that a sabotaged worker shows.
	defectEnv = "TIERLOCK_CHAOS_DEFECT"
)

// A patch puts code at the start of a method of the library. It exists only in an
// overlay of the build, so the library itself has no such switch.
type patch struct {
	pkg, method string
	code        string
}

var defects = map[string]patch{
	"no-version-guard": {"dbversion", "(c *column) checked", `return false`},
	"early-ack": {"dbversion", "(tx *sqlTx) commit", `
		if tx.detach() && !tx.ending.Swap(true) {
			tx.abort = func() {}
			go tx.conn.(gorm.TxCommitter).Commit()
			return nil
		}`},
	"expired-hand-off": {"tiered", "(g *grant) admit", `
		if g.lost(now) != nil {
			g.state.Lock()
			defer g.state.Unlock()
			g.expires.Store(0)
			g.loss.Store(nil)
			return true
		}`},
	"shared-owner": {"tiered", "(o *owners) next", `return "everybody"`},
}

// Defects names the faults that can be put into the library on purpose, to show that
// the checks notice.
func Defects() []string { return slices.Sorted(maps.Keys(defects)) }

// Arm returns the environment in which a sabotaged worker shows the named defect.
func Arm(defect string) ([]string, error) {
	if _, known := defects[defect]; !known {
		return nil, fmt.Errorf("there is no defect %q, only %q", defect, Defects())
	}
	return []string{defectEnv + "=" + defect}, nil
}

// BuildSabotaged builds, in dir, a program for workers that has all the defects. Each
// lies dormant unless it is armed. The working directory must be inside the module.
func BuildSabotaged(ctx context.Context, dir string) (program string, err error) {
	root, err := goCommand(ctx, "list", "-m", "-f", "{{.Dir}}", module)
	if err != nil {
		return "", err
	}
	sources := map[string][]byte{} // by the path that they replace
	for name, p := range defects {
		if err := p.apply(name, filepath.Join(root, p.pkg), sources); err != nil {
			return "", err
		}
	}
	overlay, err := writeOverlay(dir, sources)
	if err != nil {
		return "", err
	}

	program = filepath.Join(dir, "worker")
	// Built like this program, it finds all other packages in the cache.
	info, ok := debug.ReadBuildInfo()
	race := ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
	_, err = goCommand(ctx, "build", fmt.Sprint("-race=", race), "-buildvcs=false", "-ldflags=-s -w",
		"-overlay", overlay, "-o", program, module+"/internal/cmd/chaos")
	return program, err
}

func (p patch) apply(defect, dir string, sources map[string][]byte) error {
	sources[filepath.Join(dir, "sabotage.go")] = fmt.Appendf(nil, "package %s\nimport \"os\"\nvar defect = os.Getenv(%q)\n", p.pkg, defectEnv)
	heading := regexp.MustCompile(`(?m)^func ` + regexp.QuoteMeta(p.method) + `\([^{\n]*\{`)
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		path := filepath.Join(dir, file.Name())
		if filepath.Ext(path) != ".go" {
			continue
		}
		source, patched := sources[path]
		if !patched {
			if source, err = os.ReadFile(path); err != nil {
				return err
			}
		}
		if at := heading.FindIndex(source); at != nil {
			sources[path] = slices.Concat(source[:at[1]], fmt.Appendf(nil, "\nif defect == %q {\n%s\n}\n", defect, p.code), source[at[1]:])
			return nil
		}
	}
	return fmt.Errorf("defect %s needs a new patch: package %s has no func %s", defect, p.pkg, p.method)
}

// writeOverlay returns the file for go build's -overlay.
func writeOverlay(dir string, sources map[string][]byte) (string, error) {
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for path, source := range sources {
		overlay.Replace[path] = filepath.Join(dir, fmt.Sprintf("%d.go", len(overlay.Replace)))
		if err := os.WriteFile(overlay.Replace[path], source, 0o600); err != nil {
			return "", err
		}
	}
	encoded, err := json.Marshal(overlay)
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "overlay.json")
	return path, os.WriteFile(path, encoded, 0o600)
}

func goCommand(ctx context.Context, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", args[0], err, &stderr)
	}
	return strings.TrimSpace(string(output)), nil
}
