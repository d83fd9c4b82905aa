// Package gate decides when each attempt of a Retrier's calls may be sent. A call has a [Ticket],
// which takes each attempt past any limit that the server stated, any hold and the declared limits,
// in that order, and then reports the outcome to them. The [Gate] itself keeps the targets, with
// their counters and budgets.
//
// Nothing here starts a goroutine or needs closing.
package gate

import (
	"cmp"
	"context"
	"fmt"
	"hash/maphash"
	"sync/atomic"
	"time"
	"unique"

	"google.golang.org/grpc/codes"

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
}

// Observer hears of changes in the shared state, with no lock held.
type Observer interface {
	hold.Observer
	// StoreChanged gets the Store's error when it fails, and nil when it recovers.
	StoreChanged(err error)
	WaitStarted(ctx context.Context, who wait.Who, w quota.Wait)
}

// Gate decides when each attempt may be sent. It is safe for concurrent use.
type Gate struct {
	room    *wait.Room
	limiter limit.Limiter
	targets targets

	holds       hold.Shared
	spareStated atomic.Int64
}

// Settings are the parts of a Config that a call keeps from start to end.
type Settings struct {
	mode       quota.HoldMode
	budget     quota.Budget
	maxWait    time.Duration
	maxWaiters int64
}

// New returns a Gate, which must be configured before its first call.
func New(c clock.Clock, observer Observer) *Gate {
	g := &Gate{room: wait.NewRoom(c, observer.WaitStarted)}
	g.limiter.OnStore = observer.StoreChanged
	g.holds.Observer, g.holds.Seed = observer, maphash.MakeSeed()
	g.targets.init(g.newTarget)
	return g
}

// Configure applies cfg, keeps what calls have learnt and spent, and returns the Settings
// for new calls. Its error starts with the name of a bad field, and then nothing has
// changed. Calls to it must not overlap.
func (g *Gate) Configure(cfg Config) (*Settings, error) {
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
	if err := g.limiter.Replace(cfg.Limits, cfg.LimitStore); err != nil {
		return nil, err
	}
	const unbounded = 1 << 26 // So that multiples of it fit an int.
	most := int64(min(cmp.Or(cfg.MaxTargets, defaultMaxTargets), unbounded))
	g.holds.Breaker.Store(cfg.Hold == quota.HoldFailFast)
	g.holds.MaxHolds.Store(max(most, defaultMaxTargets))
	g.spareStated.Add((most - g.targets.most.Swap(most)) * statedPerTarget)
	return &Settings{cfg.Hold, cfg.Budget, cfg.MaxStatedWait, int64(cmp.Or(cfg.MaxWaiters, defaultMaxWaiters))}, nil
}

func (g *Gate) newTarget(interned unique.Handle[string]) *target {
	name := interned.Value()
	return &target{name: name, interned: interned, holds: hold.Set{Shared: &g.holds, Target: name}, stated: limit.Stated{Spare: &g.spareStated}}
}

// Pass is the fast path: it lets a first attempt to a healthy target go without a Ticket.
type Pass struct{ target *target }

// Pass reports whether a call can take the fast path: nothing delays it, and it takes nothing that
// must be released. If so, Pass counts it and charges it to its limits. g may be nil.
func (g *Gate) Pass(verb, host, path string) (Pass, bool) {
	if g == nil {
		return Pass{}, true
	}
	t := g.targets.get(host)
	if t.active() || !g.limiter.Empty() && !g.limiter.TryCharge(g.room, verb, host, path) {
		return Pass{}, false
	}
	t.calls.Add(1)
	return Pass{t}, true
}

// NeedsTicket reports whether even a success must go through a Ticket.
func (p Pass) NeedsTicket() bool {
	return p.target != nil && (p.target.debt.Load() != 0 || p.target.holds.Active() || p.target.reach.Load() != reached)
}

// Fail counts an answer that will not be retried. It reports false, and does nothing, if that must
// go through a Ticket.
func (p Pass) Fail(code codes.Code) bool {
	if p.target == nil || p.NeedsTicket() || p.target.forgotten.Load() {
		return false
	}
	p.target.failures[code].Add(1)
	return true
}
