package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/tierlock/tierlock/internal/netfault"
)

// A Worker is one place in a fleet: its proxies, and the process that fills it now.
// Its methods are for one goroutine at a time.
type Worker struct {
	// Locks has a proxy to each server of the lock backends, and Database the one to
	// the accounts.
	Locks    []*netfault.Proxy
	Database *netfault.Proxy

	config *Config
	index  int
	routes routes
	tuning Tuning

	lives   int
	process *process // nil while it is down
}

type process struct {
	name    string
	cmd     *exec.Cmd
	orders  io.WriteCloser
	replies chan reply // closed when the process has closed its output
}

func (w *Worker) connect() (err error) {
	w.routes = routes{}
	for _, b := range w.config.Backends {
		for _, server := range b.Servers {
			proxy, err := netfault.Listen(server)
			if err != nil {
				return err
			}
			w.Locks, w.routes[server] = append(w.Locks, proxy), proxy.Addr()
		}
	}
	w.Database, err = netfault.Listen(w.config.Database.Addr)
	return err
}

// Start starts a new process in place of one that has been killed or shut down.
func (w *Worker) Start() (err error) {
	c := w.config
	w.lives++
	p := &process{name: fmt.Sprintf("w%d.%d", w.index, w.lives), replies: make(chan reply, 1)}
	encoded, err := json.Marshal(brief{
		Name: p.name, Dir: c.Dir, Backends: c.Backends, Routes: w.routes, Tuning: w.tuning,
		Database: c.Database.Via(w.Database.Addr()).URL(), Groups: groupsFor(c.Duration),
		Think: c.Think, Seed: c.Seed<<16 + uint64(w.lives*Size+w.index),
	})
	if err != nil {
		return err
	}
	program := c.Program
	if program == "" {
		if program, err = os.Executable(); err != nil {
			return err
		}
	}
	log, err := os.Create(p.logFile(c.Dir))
	if err != nil {
		return err
	}
	defer log.Close()

	p.cmd = exec.Command(program)
	p.cmd.Stderr = log
	p.cmd.Env = append(append(p.cmd.Environ(), c.Env...), briefEnv+"="+string(encoded), "GORACE=halt_on_error=1 atexit_sleep_ms=0")
	// In a group of its own, a worker that is paused gets SIGHUP when its parent dies.
	// One that runs sees the end of its input.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if p.orders, err = p.cmd.StdinPipe(); err != nil {
		return err
	}
	output, err := p.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := p.cmd.Start(); err != nil {
		return err
	}
	go p.listen(output)
	w.process = p
	return nil
}

func (p *process) logFile(dir string) string { return filepath.Join(dir, p.name+".log") }

func (p *process) listen(output io.Reader) {
	defer close(p.replies)
	for decoder := json.NewDecoder(output); ; {
		var r reply
		if decoder.Decode(&r) != nil {
			return
		}
		p.replies <- r
	}
}

// Hold has the worker take a lock that all workers contend for, and returns once it
// has. The worker keeps it until it is lost, or until the next order.
func (w *Worker) Hold(ctx context.Context) error {
	return w.ask(ctx, order{Verb: hold, Limit: patience})
}

// Reload replaces the worker's policies.
func (w *Worker) Reload(ctx context.Context, t Tuning) error {
	if err := w.ask(ctx, order{Verb: reload, Tuning: t}); err != nil {
		return err
	}
	w.tuning = t
	return nil
}

// ErrCrashed is matched by the errors about a worker that ended by itself, or hung.
var ErrCrashed = errors.New("worker has crashed")

func (w *Worker) ask(ctx context.Context, o order) error {
	p := w.process
	_ = json.NewEncoder(p.orders).Encode(o) // If it has died, its output ends too.
	select {
	case r, alive := <-p.replies:
		if alive && r.Err == "" {
			return nil
		}
		if alive {
			return fmt.Errorf("%s: %s: %s", p.name, o.Verb, r.Err)
		}
	case <-time.After(o.Limit + patience):
		_ = p.cmd.Process.Signal(syscall.SIGQUIT) // so that its log shows where it hangs
	case <-ctx.Done():
		w.Kill()
		return ctx.Err()
	}
	return w.postMortem(p, w.reap())
}

// Pause freezes the process.
func (w *Worker) Pause() { _ = w.process.cmd.Process.Signal(syscall.SIGSTOP) }

// Resume lets a paused process go on.
func (w *Worker) Resume() { _ = w.process.cmd.Process.Signal(syscall.SIGCONT) }

// Kill ends the process, if there is one, with no chance to clean up.
func (w *Worker) Kill() {
	if w.process != nil {
		_ = w.process.cmd.Process.Kill()
		_ = w.reap()
	}
}

// Shutdown has the process, if there is one, drain its pipeline and end.
func (w *Worker) Shutdown() error {
	p := w.process
	if p == nil {
		return nil
	}
	_ = p.orders.Close()
	hung := time.AfterFunc(patience, func() { _ = p.cmd.Process.Signal(syscall.SIGQUIT) })
	defer hung.Stop()
	if err := w.reap(); err != nil {
		return w.postMortem(p, err)
	}
	return nil
}

// reap waits for the process to end.
func (w *Worker) reap() error {
	p := w.process
	w.process = nil
	for range p.replies { // Wait may be called only once the output has been read.
	}
	return p.cmd.Wait()
}

func (w *Worker) postMortem(p *process, exit error) error {
	const tail = 6000
	log, _ := os.ReadFile(p.logFile(w.config.Dir))
	return fmt.Errorf("%s: %w (%v); its log ends with:\n%s", p.name, ErrCrashed, exit, log[max(0, len(log)-tail):]) //nolint:errorlint // exit may be nil.
}

func (w *Worker) close() {
	w.Kill()
	for _, proxy := range w.Locks {
		proxy.Close()
	}
	if w.Database != nil {
		w.Database.Close()
	}
}
