//go:build !linux

package testserver

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Only Linux is asked to do this. Elsewhere a killed test leaves its servers running.
func signalOnParentDeath(*syscall.SysProcAttr, syscall.Signal) {}

func children(parent int) []int {
	var pids []int
	out, _ := exec.Command("pgrep", "-P", strconv.Itoa(parent)).Output()
	for field := range strings.FieldsSeq(string(out)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

// awaitStop waits until a process that was sent SIGSTOP no longer runs.
func awaitStop(pid int) {
	for {
		state, err := exec.Command("ps", "-o", "state=", "-p", strconv.Itoa(pid)).Output()
		if err != nil || strings.ContainsAny(string(state), "TZ") {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
