// Package cputime reads how much processor time has been used. The system counts it
// in ticks, usually of 10 ms.
package cputime

import (
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/process"
)

// Of returns the time that processes have used. One that has ended counts for nothing.
func Of(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		p := process.Process{Pid: int32(pid)}
		if times, err := p.Times(); err == nil {
			total += seconds(times.User + times.System)
		}
	}
	return total
}

// Children returns the ids of a process's children.
func Children(pid int) ([]int, error) {
	p := process.Process{Pid: int32(pid)}
	children, err := p.Children()
	pids := make([]int, len(children))
	for i, child := range children {
		pids[i] = int(child.Pid)
	}
	return pids, err
}

// Machine returns the time for which all cores together have been busy, or were
// taken away by a hypervisor.
func Machine() (total time.Duration, err error) {
	all, err := cpu.Times(false)
	for _, t := range all {
		total += seconds(t.User + t.Nice + t.System + t.Irq + t.Softirq + t.Steal)
	}
	return total, err
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
