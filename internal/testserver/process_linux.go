package testserver

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

func signalOnParentDeath(attr *syscall.SysProcAttr, sig syscall.Signal) { attr.Pdeathsig = sig }

func children(parent int) []int {
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if _, ppid := readStat(fmt.Sprintf("/proc/%d/stat", pid)); ppid == parent {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// awaitStop waits until no thread of a process that was sent SIGSTOP runs.
func awaitStop(pid int) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", pid))
	for _, thread := range threads {
		for {
			if state, _ := readStat(thread); strings.ContainsRune("TtZX", state) {
				break
			}
			time.Sleep(time.Millisecond)
		}
	}
}

// readStat returns the state and the parent from a stat file of proc(5). A
// task that has gone is in state X.
func readStat(path string) (state rune, ppid int) {
	stat, _ := os.ReadFile(path)
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	if _, err := fmt.Sscanf(string(afterName), " %c %d", &state, &ppid); err != nil {
		return 'X', 0
	}
	return state, ppid
}
