// Package gate is a call's way through the state that a Retrier's calls share.
// A [Ticket] takes each attempt past the limit that the server stated, the hold
// and the declared limits, in that order, and takes its outcome back to them.
// The gate itself keeps the targets, with their counters and budgets.
//
// Nothing here starts a goroutine or needs closing.
package gate

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/internal/hold"
	"github.com/retry/retry/internal/limit"
	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

const (
	defaultMaxTargets = 1024
	defaultMaxWaiters = 100_000
	// statedPerTarget is how many stated limits are kept for each of MaxTargets.
	statedPerTarget = 4
)

// Config has the fields of retry.Config that a Gate acts on.
type Config struct {
	Hold          quota.HoldMode
	Limits        []quota.Limit
	LimitStore    quota.Store
	Budget        quota.Budget
	MaxTargets    int
	MaxWaiters    int
	MaxStatedWait time.Duration
	Clock         clock.Clock
}

// Observer hears of changes in the shared state, with no lock held.
type Observer interface {
	hold.Observer
	// StoreChanged gets the Store's error when it fails, and nil when it recovers.
	StoreChanged(err error)
}

// Gate decides when each attempt may be sent. It is safe for concurrent use.
type Gate struct {
	mode    quota.HoldMode
	budget  quota.Budget
	room    *wait.Room
	limiter *limit.Limiter // nil without declared limits
	targets targets

	holds       hold.Shared
	spareStated atomic.Int64
}

// New returns a Gate, or an error that starts with the name of a bad field.
func New(cfg Config, observer Observer) (*Gate, error) {
	switch {
	case cfg.Hold > quota.HoldOff:
		return nil, fmt.Errorf("%s is %d; it must be one of the quota.HoldMode constants", "Hold", cfg.Hold)
	case cfg.MaxTargets < 0:
		return nil, fmt.Errorf("%s is %d; it must not be negative", "MaxTargets", cfg.MaxTargets)
	case cfg.MaxWaiters < 0:
		return nil, fmt.Errorf("%s is %d; it must not be negative", "MaxWaiters", cfg.MaxWaiters)
	}
	if err := validateBudget(cfg.Budget); err != nil {
		return nil, err
	}
	limiter, err := limit.New(cfg.Limits, cfg.LimitStore, observer.StoreChanged)
	if err != nil {
		return nil, err
	}
	const unbounded = 1 << 26 // So that multiples of it fit an int.
	most := min(cmp.Or(cfg.MaxTargets, defaultMaxTargets), unbounded)
	g := &Gate{
		mode: cfg.Hold, budget: cfg.Budget, limiter: limiter,
		room:  wait.NewRoom(cfg.Clock, cmp.Or(cfg.MaxWaiters, defaultMaxWaiters), cfg.MaxStatedWait),
		holds: hold.Shared{Breaker: cfg.Hold == quota.HoldFailFast, MaxHolds: max(most, defaultMaxTargets), Observer: observer, Seed: maphash.MakeSeed()},
	}
	g.spareStated.Store(int64(most) * statedPerTarget)
	g.targets.init(most, g.newTarget)
	return g, nil
}

func (g *Gate) newTarget(name string) *target {
	return &target{name: name, holds: hold.Set{Shared: &g.holds, Target: name}, stated: limit.Stated{Spare: &g.spareStated}}
}

// Pass admits a first attempt without a Ticket.
type Pass struct{ target *target }

// Pass counts a call and charges it to its limits, and reports true, if nothing
// delays it and it holds nothing that must be released. g may be nil.
func (g *Gate) Pass(verb, host, path string) (Pass, bool) {
	if g == nil {
		return Pass{}, true
	}
	t := g.targets.get(host)
	if t.active() || g.limiter != nil && !g.limiter.TryCharge(g.room, verb, host, path) {
		return Pass{}, false
	}
	t.calls.Add(1)
	return Pass{t}, true
}

// Watched reports whether even a success must go through a Ticket.
func (p Pass) Watched() bool {
	return p.target != nil && (p.target.debt.Load() != 0 || p.target.holds.Active())
}
