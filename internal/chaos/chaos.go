// Package chaos puts a fleet of workers on real servers, breaks things, and checks
// that the library has kept its promises. See docs/chaos.md.
//
//	topology.go   which servers to start, and how each kind is broken (redis.go, servers.go)
//	faults.go     what can happen to a worker and its network
//	chaos.go      rounds of fault, repair and probe
//	fleet/        the workers and their load
//	history/      the records, and the checks on them
//	sabotage.go   defects that the checks must catch
package chaos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"time"

	"github.com/tierlock/tierlock/internal/chaos/fleet"
	"github.com/tierlock/tierlock/internal/chaos/history"
	"github.com/tierlock/tierlock/policy"
)

// Config describes a run on one topology.
type Config struct {
	Topology Topology
	// Duration is the time after which no further fault begins.
	Duration time.Duration
	// Seed fixes the order of faults and the callers' choices, but not the timing.
	Seed uint64
	// Faults picks faults by name. Nil means all.
	Faults *regexp.Regexp
	// Think is the mean pause of a caller between its calls.
	Think time.Duration
	// Slack is added to the time allowed for recovery, for the sake of a busy machine.
	Slack time.Duration
	// Dir is an empty folder for the histories and the workers' logs.
	Dir string
	// Program and Env replace the workers' program and add to their environment.
	Program string
	Env     []string
	// Logger is told of each fault.
	Logger *slog.Logger
}

// A Result is what a run found.
type Result struct {
	Topology string
	Seed     uint64
	Rounds   []Round
	history.Verdict
}

// A Round is one fault, and what came of it.
type Round struct {
	Fault string
	// Span lasts from the fault until every server is back in its place.
	history.Span
	// Recovery is how long it took until all workers got work done again: from the
	// fault if the servers should ride it out, and otherwise from its end.
	Recovery time.Duration
}

// A run is the state of [Run].
type run struct {
	Config
	rand    *rand.Rand
	site    *site
	fleet   *fleet.Fleet
	terms   history.Terms
	rounds  []Round
	verdict history.Verdict // of the checks that are made on the way
}

// errStuck ends a run whose workers no longer get anything done.
var errStuck = errors.New("work has not resumed")

// Run starts the servers and the workers, injects faults, and judges the outcome.
// An error means that the run itself failed, not that the library did.
func Run(ctx context.Context, c Config) (Result, error) {
	r := &run{Config: c, rand: rand.New(rand.NewPCG(c.Seed, 0))}
	var err error
	if r.site, err = c.Topology.start(); err != nil {
		return Result{}, err
	}
	defer r.site.stop()
	r.terms.NoTokens = r.site.noTokens()
	r.fleet, err = fleet.Start(ctx, fleet.Config{
		Backends: r.site.backends(), Database: r.site.database.Database(),
		Dir: c.Dir, Program: c.Program, Env: c.Env, Think: c.Think, Duration: c.Duration, Seed: c.Seed,
	})
	if err != nil {
		return Result{}, err
	}
	defer r.fleet.Close()

	switch err := r.play(ctx); {
	case errors.Is(err, fleet.ErrCrashed):
		r.verdict.Blame(history.NoSurprise, history.Now(), "%v", err)
	case errors.Is(err, errStuck):
		r.verdict.Blame(history.Recovery, history.Now(), "%v", err)
	case err != nil:
		return Result{}, err
	}
	verdict, err := r.fleet.Finish(ctx, r.terms, r.allowance())
	verdict.Violations = append(verdict.Violations, r.verdict.Violations...)
	return Result{Topology: c.Topology.Name, Seed: c.Seed, Rounds: r.rounds, Verdict: verdict}, err
}

// allowance is how long recovery may take.
func (r *run) allowance() time.Duration { return fleet.Lease + r.site.recovery() + r.Slack }

// play deals faults from a shuffled deck, so that each comes up about as often.
func (r *run) play(ctx context.Context) error {
	var deck []fault
	for end := time.Now().Add(r.Duration); time.Now().Before(end); deck = deck[1:] {
		if len(deck) == 0 {
			if deck = r.shuffle(); len(deck) == 0 {
				return fmt.Errorf("no fault matches %q", r.Faults)
			}
		}
		if err := r.round(ctx, deck[0]); err != nil {
			return fmt.Errorf("%s: %w", deck[0].name, err)
		}
	}
	return nil
}

func (r *run) shuffle() []fault {
	servers := r.site.faults()
	deck := slices.Concat(workerFaults, networkFaults, servers)
	for range 3 {
		deck = append(deck, together(pick(r.rand, servers...), pick(r.rand, slices.Concat(workerFaults, networkFaults)...)))
	}
	r.rand.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	return slices.DeleteFunc(deck, func(f fault) bool { return r.Faults != nil && !r.Faults.MatchString(f.name) })
}

func (r *run) round(ctx context.Context, f fault) error {
	roles := r.rand.Perm(fleet.Size)
	// A source of its own keeps what one round draws from changing the next.
	s := scene{ctx: ctx, rand: rand.New(rand.NewPCG(r.rand.Uint64(), 0)), victim: r.fleet.Workers[roles[0]]}
	if err := r.fleet.Workers[roles[2]].Reload(ctx, r.randomTuning()); err != nil {
		return err
	}
	if err := r.setStage(s, f.victim, r.fleet.Workers[roles[1]]); err != nil {
		return err
	}

	round := Round{Fault: f.name, Span: history.Span{From: history.Now()}}
	r.Logger.Info("fault", "at", round.From.String(), "name", f.name, "victim", roles[0])
	repair, err := f.inject(s)
	missed := errors.Is(err, errMissed)
	if err != nil && !missed {
		return err
	}
	var stuck error
	if f.survivable {
		round.Recovery, stuck = r.probe(ctx, f)
	}
	s.sleep(f.lasts.draw(s.rand) - time.Duration(history.Now()-round.From))
	if err := repair(); err != nil {
		return errors.Join(err, stuck)
	}
	if stuck == nil {
		var recovery time.Duration
		recovery, stuck = r.probe(ctx, f)
		round.Recovery = max(round.Recovery, recovery)
	}
	err = r.site.settle(ctx)

	round.To = history.Now()
	if f.forgets && r.site.canForget() {
		// Holders from before the fault are told within a lease.
		r.terms.Amnesia = append(r.terms.Amnesia, history.Span{From: round.From, To: round.To.Add(fleet.Lease)})
	}
	if !missed {
		r.rounds = append(r.rounds, round)
	}
	r.Logger.Info("over", "at", round.To.String(), "recovery", round.Recovery.Round(time.Millisecond), "missed", missed)
	return errors.Join(stuck, err)
}

// setStage lets the load run undisturbed for a moment, and gives the victim its role.
func (r *run) setStage(s scene, role role, rival *fleet.Worker) error {
	const queueUp = 100 * time.Millisecond
	s.sleep(span{0, 300 * time.Millisecond}.draw(s.rand))
	holder := s.victim
	switch role {
	case anybody:
		return nil
	case waiting:
		holder = rival
	case holding:
	}
	defer s.sleep(queueUp)
	if err := holder.Hold(s.ctx); err != nil {
		return stuckUnless(s.ctx, err)
	}
	return nil
}

// probe returns how long it takes all workers to get work done.
func (r *run) probe(ctx context.Context, f fault) (time.Duration, error) {
	const overtime = 30 * time.Second // to tell slow from never
	start := time.Now()
	if err := r.fleet.Probe(ctx, r.allowance()+overtime); err != nil {
		return time.Since(start), stuckUnless(ctx, err)
	}
	took := time.Since(start)
	if took > r.allowance() {
		r.verdict.Blame(history.Recovery, history.Now(), "it took %v after %q, and may take %v",
			took.Round(time.Millisecond), f.name, r.allowance())
	}
	return took, nil
}

// stuckUnless blames the library for an order that failed, unless ctx has ended.
func stuckUnless(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return fmt.Errorf("%w: %w", errStuck, err)
}

func (r *run) randomTuning() fleet.Tuning {
	t := fleet.Tuning{
		Slice:   pick(r.rand, 0, 0, policy.None, 50*time.Millisecond),
		Cache:   pick(r.rand, policy.Off, policy.Off, policy.On),
		Degrade: pick(r.rand, policy.Off, policy.On),
		Check:   pick(r.rand, policy.Version, policy.Version, policy.RowLock),
	}
	if r.rand.IntN(6) == 0 { // without the local tier
		for _, b := range r.site.backends() {
			t.Tiers = append(t.Tiers, b.Name)
		}
	}
	return t
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }
