package report

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/mem"
)

// A Machine is where the nodes ran, and with them any servers that the benchmark
// started.
type Machine struct {
	CPU       string `json:"cpu"`
	Cores     int    `json:"cores"`
	MemoryGiB int    `json:"memory_gib"`
	System    string `json:"system"`
	Go        string `json:"go"`
}

// ThisMachine describes the machine that the program runs on.
func ThisMachine(ctx context.Context) (Machine, error) {
	cpus, errCPU := cpu.InfoWithContext(ctx)
	memory, errMemory := mem.VirtualMemoryWithContext(ctx)
	if err := errors.Join(errCPU, errMemory); err != nil {
		return Machine{}, fmt.Errorf("describe the machine: %w", err)
	}
	m := Machine{
		Cores:     runtime.NumCPU(),
		MemoryGiB: int(math.Round(float64(memory.Total) / (1 << 30))),
		System:    runtime.GOOS + "/" + runtime.GOARCH,
		Go:        runtime.Version(),
	}
	if len(cpus) > 0 {
		m.CPU = cpus[0].ModelName
	}
	return m, nil
}

func (m Machine) String() string {
	return fmt.Sprintf("%s, %d cores, %d GiB, %s, %s", m.CPU, m.Cores, m.MemoryGiB, m.System, m.Go)
}
