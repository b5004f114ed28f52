package main

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func openTerminal(t *testing.T) (keyboard, terminal *os.File) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { keyboard.Close() })
	require.NoError(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|unix.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { terminal.Close() })
	return keyboard, terminal
}

func TestTheCommandBorrowsTheTerminal(t *testing.T) {
	t.Parallel()
	u := onSQLite(t)
	keyboard, terminal := openTerminal(t)
	self := u.command()
	script := exec.Command("sh", "-c", `"$0" run k -- sh -c 'echo ready; read a; echo $a'; read b; echo $b`, self.Path)
	script.Dir, script.Env, script.Stdin = self.Dir, self.Env, terminal
	script.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p := u.launch(script)
	p.firstLine()

	const ctrlZ = "\x1a"
	_, err := keyboard.WriteString(ctrlZ + "inside\nafter\n")
	require.NoError(t, err)
	assert.Equal(t, result{stdout: "ready\ninside\nafter\n"}, p.wait())
}
