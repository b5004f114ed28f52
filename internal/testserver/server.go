package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// patience bounds every wait. It is sized for a machine under heavy load.
	patience = 2 * time.Minute
	// probeTimeout bounds one question to a server.
	probeTimeout = 5 * time.Second
	pollInterval = 20 * time.Millisecond
)

// A Server is one server process, with its ports and its folder. It is safe for
// concurrent use.
type Server struct {
	name  string
	dir   string // holds the log and the folder "data", in which the server runs
	ports []port // clients use the first

	// The Start function fills these in before the first launch.
	argv    []string
	env     []string
	user    *syscall.Credential
	fatal   syscall.Signal              // ends the server at once
	prepare func() error                // fills an empty data folder; optional
	probe   func(context.Context) error // succeeds once the server serves

	mu      sync.Mutex
	proc    *process // nil while the server is down
	stopped bool
}

// newServer reserves ports and a folder, which Stop gives back.
func newServer(name string, ports int) (*Server, error) {
	dir, err := os.MkdirTemp("", "tierlock-"+name+"-")
	if err != nil {
		return nil, fmt.Errorf("testserver: %w", err)
	}
	s := &Server{name: name, dir: dir, fatal: syscall.SIGKILL}
	for range ports {
		p, err := reservePort()
		if err != nil {
			s.Stop()
			return nil, err
		}
		s.ports = append(s.ports, p)
	}
	return s, nil
}

// Addr returns the host and port for clients. They survive restarts.
func (s *Server) Addr() string { return s.ports[0].addr() }

// Log returns what the server has printed, over all its runs.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.logFile())
	return string(log)
}

// PID returns the id of the server's process, or zero while it is down.
func (s *Server) PID() (pid int) {
	s.ifRunning(func(p *process) { pid = p.Pid })
	return pid
}

// Pause freezes the server. Its connections stay open, and nothing answers.
func (s *Server) Pause() { s.ifRunning((*process).pause) }

// Resume lets a paused server go on.
func (s *Server) Resume() { s.ifRunning((*process).resume) }

// Kill ends the server as a crash would, and returns once it has gone.
func (s *Server) Kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.kill()
}

// Restart kills the server if it runs, starts it again on the data that it
// left, and waits until it serves.
func (s *Server) Restart() error { return Group{s}.Restart() }

// Wipe is like [Server.Restart], but the server comes back without its data.
func (s *Server) Wipe() error { return Group{s}.Wipe() }

// Stop kills the server for good and removes its folder. It may be called twice.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	s.kill()
	for _, p := range s.ports {
		p.release()
	}
	_ = os.RemoveAll(s.dir)
}

func (s *Server) dataDir() string { return filepath.Join(s.dir, "data") }
func (s *Server) logFile() string { return filepath.Join(s.dir, "log") }

func (s *Server) ifRunning(do func(*process)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.proc != nil {
		do(s.proc)
	}
}

func (s *Server) kill() {
	if s.proc == nil {
		return
	}
	_ = s.proc.Signal(s.fatal)
	if s.fatal != syscall.SIGKILL {
		s.proc.resume() // a paused process handles no signal
	}
	<-s.proc.exited
	s.proc = nil
}

// launch replaces the server's process with a new one.
func (s *Server) launch(wipe bool) (_ *process, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return nil, errors.New("already stopped")
	}
	s.kill()
	if wipe {
		if err := s.resetData(); err != nil {
			return nil, err
		}
	}
	s.proc, err = s.spawn(s.argv)
	return s.proc, err
}

func (s *Server) resetData() error {
	if err := errors.Join(os.RemoveAll(s.dataDir()), os.Mkdir(s.dataDir(), 0o700)); err != nil {
		return err
	}
	if u := s.user; u != nil {
		uid, gid := int(u.Uid), int(u.Gid)
		if err := errors.Join(os.Chown(s.dir, uid, gid), os.Chown(s.dataDir(), uid, gid)); err != nil {
			return err
		}
	}
	if s.prepare == nil {
		return nil
	}
	return s.prepare()
}

func (s *Server) writeFile(name, content string) error {
	return os.WriteFile(filepath.Join(s.dataDir(), name), []byte(content), 0o600)
}

func (s *Server) spawn(argv []string) (*process, error) {
	log, err := os.OpenFile(s.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dataDir(), log, log
	cmd.Env = append(cmd.Environ(), s.env...)
	return spawn(cmd, s.user, s.fatal)
}

// run runs one of the server's tools to its end.
func (s *Server) run(argv ...string) error {
	p, err := s.spawn(argv)
	if err != nil {
		return err
	}
	select {
	case <-p.exited:
	case <-time.After(patience):
		_ = syscall.Kill(-p.Pid, syscall.SIGKILL)
		<-p.exited
	}
	if p.err != nil {
		return fmt.Errorf("%s: %w", filepath.Base(argv[0]), p.err)
	}
	return nil
}

// serving asks once whether the server is ready for clients.
func (s *Server) serving(ctx context.Context) error {
	// Client libraries log, and back off, when a port is closed.
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr())
	if err != nil {
		return err
	}
	_ = conn.Close()
	return s.probe(ctx)
}

// explain adds the end of the log to an error.
func (s *Server) explain(err error) error {
	const tail = 3000
	log := s.Log()
	if strings.Contains(strings.ToLower(log), "address already in use") {
		err = fmt.Errorf("%w: %w", err, errPortTaken)
	}
	return fmt.Errorf("testserver: %s at %s: %w\n%s", s.name, s.Addr(), err, log[max(0, len(log)-tail):])
}

// poll repeats try until it succeeds, patience runs out, or ctx ends.
func poll(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up after %v", patience))
	defer cancel()
	for {
		attempt, cancel := context.WithTimeout(ctx, probeTimeout)
		err := try(attempt)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w (last answer: %w)", context.Cause(ctx), err)
		case <-time.After(pollInterval):
		}
	}
}
