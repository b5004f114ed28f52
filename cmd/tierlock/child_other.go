//go:build !unix

package main

import (
	"os"
	"syscall"

	"github.com/spf13/cobra"
)

var passedOn = []os.Signal{os.Interrupt}

func (c *child) start() (finish func(), err error) { return func() {}, c.cmd.Start() }

// signal has nothing to do: the console sends Ctrl-C to the command as well.
func (c *child) signal(syscall.Signal) {}

// stop ends the command, but not the processes that it has started.
func (c *child) stop() {
	_ = c.cmd.Process.Kill() // fails only if it has ended already
}

func hiddenCommands() []*cobra.Command { return nil }
