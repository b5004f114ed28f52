package netfault

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm sleeps precisely. An idle Go runtime on Linux rounds timers up to
// the millisecond of epoll_wait, which would double a latency of 0.5 ms; a
// timerfd wakes the poller on time. The zero value is ready for use.
type alarm struct {
	fd      int
	file    *os.File // owns fd
	unwatch func() bool
}

// sleepUntil returns at due, or when ctx ends. All calls pass the same ctx.
func (a *alarm) sleepUntil(ctx context.Context, due time.Time) {
	d := time.Until(due)
	if d <= 0 {
		return
	}
	if a.file == nil {
		fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
		if err != nil {
			panic("netfault: timerfd_create: " + err.Error()) // going on would falsify a measurement
		}
		a.fd, a.file = fd, os.NewFile(uintptr(fd), "timerfd")
		a.unwatch = context.AfterFunc(ctx, func() { _ = a.file.SetReadDeadline(time.Now()) })
	}
	if err := unix.TimerfdSettime(a.fd, 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(d))}, nil); err != nil {
		panic("netfault: timerfd_settime: " + err.Error())
	}
	var expirations [8]byte
	_, _ = a.file.Read(expirations[:])
}

func (a *alarm) close() {
	if a.file != nil {
		a.unwatch()
		_ = a.file.Close()
	}
}
