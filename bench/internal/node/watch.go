package node

import (
	"bytes"
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"time"

	"github.com/tierlock/tierlock/bench/internal/cputime"
)

// watchWindow sleeps until the window has ended, and measures the process meanwhile.
func (l *load) watchWindow(report *Report) error {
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
	self, service, allocated := cputime.Of(os.Getpid()), cputime.Of(l.Env.ServicePID), allocations()
	time.Sleep(l.end - l.now())
	self, service, allocated = cputime.Of(os.Getpid())-self, cputime.Of(l.Env.ServicePID)-service, allocations()-allocated
	report.Heap[1] = l.liveHeap()
	if l.Env.ServicePID == 0 {
		report.CPU, report.Allocs = self, allocated
	} else {
		report.CPU, report.LoadCPU = service, self
	}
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
