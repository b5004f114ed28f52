package testserver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Group is a set of servers that are handled together. Members of an ensemble
// serve only while they have a quorum, so after losing one they must be
// restarted as a group.
type Group []*Server

// Addrs returns the host and port of every server.
func (g Group) Addrs() []string {
	addrs := make([]string, len(g))
	for i, s := range g {
		addrs[i] = s.Addr()
	}
	return addrs
}

// Pause calls [Server.Pause] on every server.
func (g Group) Pause() { g.each((*Server).Pause) }

// Resume calls [Server.Resume] on every server.
func (g Group) Resume() { g.each((*Server).Resume) }

// Kill calls [Server.Kill] on every server.
func (g Group) Kill() { g.each((*Server).Kill) }

// Stop calls [Server.Stop] on every server.
func (g Group) Stop() { g.each((*Server).Stop) }

// Restart is [Server.Restart] for all servers at once.
func (g Group) Restart() error { return g.boot(false) }

// Wipe is [Server.Wipe] for all servers at once.
func (g Group) Wipe() error { return g.boot(true) }

func (g Group) each(do func(*Server)) {
	for _, s := range g {
		do(s)
	}
}

func (g Group) boot(wipe bool) error {
	g.Kill() // no survivor may hand its data to a wiped member
	boots, ctx := errgroup.WithContext(context.Background())
	for _, s := range g {
		boots.Go(func() error {
			if err := s.boot(ctx, wipe); err != nil {
				return s.explain(err)
			}
			return nil
		})
	}
	return boots.Wait()
}

func (s *Server) boot(ctx context.Context, wipe bool) error {
	p, err := s.launch(wipe)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-p.exited:
			cancel(fmt.Errorf("exited: %v", p.err)) //nolint:errorlint // p.err is nil after exit status 0
		case <-ctx.Done():
		}
	}()
	return poll(ctx, s.serving)
}

// startGroup makes n servers with so many ports each, has configure fill them
// in, and starts them. If a program that knows nothing of port reservations
// gets in between, it tries again on other ports.
func startGroup(name string, n, ports int, configure func(Group)) (Group, error) {
	for attempt := 1; ; attempt++ {
		var g Group
		for range n {
			s, err := newServer(name, ports)
			if err != nil {
				g.Stop()
				return nil, err
			}
			g = append(g, s)
		}
		configure(g)
		err := g.Wipe()
		if err == nil {
			return g, nil
		}
		g.Stop()
		if !errors.Is(err, errPortTaken) || attempt == 5 {
			return nil, err
		}
	}
}

func startServer(name string, ports int, configure func(*Server)) error {
	_, err := startGroup(name, 1, ports, func(g Group) { configure(g[0]) })
	return err
}

// An Ensemble is an etcd cluster or a ZooKeeper ensemble, of one member or more.
type Ensemble struct {
	Group
	urlPrefix string
	leads     func(context.Context, *Server) bool
}

// Addr returns the host and port of the first member.
func (e *Ensemble) Addr() string { return e.Group[0].Addr() }

// URL returns a URL that lists all members: etcd://host:port,host:port or
// zookeeper://host:port,host:port. It carries the credentials, if any.
func (e *Ensemble) URL() string { return e.urlPrefix + strings.Join(e.Addrs(), ",") }

// Leader waits until a member says that it leads, and returns it.
func (e *Ensemble) Leader() (leader *Server, err error) {
	err = poll(context.Background(), func(ctx context.Context) error {
		for _, s := range e.Group {
			// A paused member must leave time for the others.
			ctx, cancel := context.WithTimeout(ctx, probeTimeout/time.Duration(len(e.Group)))
			leads := e.leads(ctx, s)
			cancel()
			if leads {
				leader = s
				return nil
			}
		}
		return errors.New("no leader")
	})
	return leader, err
}
