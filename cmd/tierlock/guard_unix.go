//go:build unix

package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
)

// A guard is a second process that kills the command's group if tierlock dies, say of
// SIGKILL. Otherwise the command would run on after its lease. The guard learns of the
// death when its standard input closes.
type guard struct {
	cmd   *exec.Cmd
	input io.Writer
}

const guardName = "guard"

func startGuard() (*guard, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	g := &guard{cmd: exec.Command(self, guardName)}
	// In a group of its own, it is spared by what kills tierlock's.
	g.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if g.input, err = g.cmd.StdinPipe(); err == nil {
		err = g.cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	return g, nil
}

func (g *guard) watch(group int) { fmt.Fprint(g.input, group) }

func (g *guard) dismiss() {
	_ = g.cmd.Process.Kill() // fails only if it has ended already
	_ = g.cmd.Wait()         // says that it was killed
}

// hiddenCommands has the guard's side.
func hiddenCommands() []*cobra.Command {
	return []*cobra.Command{{
		Use:    guardName,
		Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			signal.Ignore(passedOn...)
			input, err := io.ReadAll(os.Stdin)
			if err != nil {
				return err
			}
			// To kill(2), the groups 0 and 1 mean the caller's own and everybody.
			group, err := strconv.Atoi(string(input))
			if err != nil || group <= 1 {
				return exitf(exitUsage, "the guard is for the use of %q only", "tierlock run")
			}
			return unix.Kill(-group, unix.SIGKILL)
		},
	}}
}
