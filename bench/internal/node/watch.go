package node

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// watchWindow sleeps until the window has ended, and measures the process meanwhile.
func (l *load) watchWindow(report *Report) error {
	// The process that does the work is this one, unless the contender names another.
	worker, err := process.NewProcess(int32(l.Env.Worker()))
	if err != nil {
		return err
	}
	if l.Profile {
		var profile bytes.Buffer
		if err := pprof.StartCPUProfile(&profile); err != nil {
			return err
		}
		defer func() {
			pprof.StopCPUProfile()
			report.Profile = profile.Bytes()
		}()
	}
	time.Sleep(l.Warmup - l.now())
	report.Heap[0] = l.liveHeap()
	before, errBefore := worker.Times()
	allocated := allocations()
	time.Sleep(l.end - l.now())
	if int(worker.Pid) == os.Getpid() {
		report.Allocs = allocations() - allocated
	}
	after, errAfter := worker.Times()
	report.Heap[1] = l.liveHeap()
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	report.CPU = time.Duration((after.User + after.System - before.User - before.System) * float64(time.Second))
	return nil
}

// allocations counts the objects allocated so far, without stopping the world.
func allocations() uint64 {
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:objects"}, {Name: "/gc/heap/tiny/allocs:objects"}}
	metrics.Read(samples)
	return samples[0].Value.Uint64() + samples[1].Value.Uint64()
}

func (l *load) liveHeap() uint64 {
	if !l.Env.Sheds() {
		return 0
	}
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc + stats.StackInuse
}
