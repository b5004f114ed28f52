package testserver

import (
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

// A process is one run of a program.
type process struct {
	*os.Process
	exited chan struct{}
	err    error // set before exited is closed
}

// spawn starts cmd as user, if that is not nil, and has it sent the fatal signal
// when this process dies.
func spawn(cmd *exec.Cmd, user *syscall.Credential, fatal syscall.Signal) (*process, error) {
	// In a group of its own, the server gets no Ctrl-C from the terminal: its
	// clients stop first.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: user}
	signalOnParentDeath(cmd.SysProcAttr, fatal)

	p := &process{exited: make(chan struct{})}
	started := make(chan error)
	go func() {
		// To the kernel, the parent is the thread that forked. Holding that
		// thread keeps the runtime from ending it before the child has exited.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.exited)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.Process = cmd.Process
	return p, nil
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// pause stops the process and its children, and returns once they have stopped.
// PostgreSQL serves each client from a child that has left the process group.
func (p *process) pause() {
	if p.Signal(syscall.SIGSTOP) != nil {
		return
	}
	awaitStop(p.Pid) // from here on it neither forks nor reaps
	for _, pid := range children(p.Pid) {
		_ = syscall.Kill(pid, syscall.SIGSTOP)
		awaitStop(pid)
	}
}

func (p *process) resume() {
	if !p.running() {
		return
	}
	for _, pid := range children(p.Pid) {
		_ = syscall.Kill(pid, syscall.SIGCONT)
	}
	_ = p.Signal(syscall.SIGCONT)
}
