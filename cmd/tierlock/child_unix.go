//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var passedOn = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2}

// start runs the command as a process group, so that all it starts can be stopped with
// it. finish is to be called when it has ended.
func (c *child) start() (finish func(), err error) {
	guard, err := startGuard()
	if err != nil {
		return nil, err
	}
	ours, lend := terminalToLend()
	c.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: lend, Ctty: unix.Stdin}
	// The command inherits this. Suspended, it would keep the lock and the terminal; and
	// were tierlock suspended, the command would run on without the lock.
	signal.Ignore(unix.SIGTSTP)
	err = c.cmd.Start()
	// From now on tierlock may be in the background, where it must go on renewing.
	signal.Ignore(unix.SIGTTIN, unix.SIGTTOU)
	finish = func() {
		guard.dismiss()
		if lend {
			_ = unix.IoctlSetPointerInt(unix.Stdin, unix.TIOCSPGRP, ours) // fails if the terminal has gone
		}
	}
	if err != nil {
		finish()
		return nil, err
	}
	guard.watch(c.cmd.Process.Pid)
	return finish, nil
}

// terminalToLend reports whether the command should become the terminal's foreground
// group, without which it cannot read from it, and which group is to have it back. In a
// pipeline the terminal stays, for a pager further on.
func terminalToLend() (ours int, lend bool) {
	foreground, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	ours, _ = unix.Getpgid(0) // cannot fail for the caller itself
	if err != nil || foreground != ours {
		return 0, false
	}
	out, err := os.Stdout.Stat()
	return ours, err == nil && out.Mode()&os.ModeNamedPipe == 0
}

// signal sends s to the group, and wakes it: one that is suspended would not act on s.
func (c *child) signal(s syscall.Signal) {
	if c.kill(s) {
		c.kill(unix.SIGCONT)
	}
}

// kill sends s to the group, and reports whether any of it is left.
func (c *child) kill(s syscall.Signal) bool { return unix.Kill(-c.cmd.Process.Pid, s) == nil }

// stop ends the whole group, which may outlive its leader.
func (c *child) stop() {
	c.signal(unix.SIGTERM)
	for deadline := time.Now().Add(c.killAfter); c.kill(0); time.Sleep(10 * time.Millisecond) {
		if !time.Now().Before(deadline) {
			c.kill(unix.SIGKILL)
			return
		}
	}
}
