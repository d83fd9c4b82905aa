// Package gate decides when each attempt may be sent. It is the state that a
// Retrier's calls share. Nothing here starts a goroutine or needs closing.
package gate

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/quota"
)

const (
	defaultMaxTargets = 1024
	defaultMaxWaiters = 100_000
)

// Config configures a Gate. Its fields mean what those of retry.Config do.
type Config struct {
	Hold       quota.HoldMode
	Limits     []quota.Limit
	LimitStore quota.Store
	Budget     quota.Budget
	MaxTargets int
	MaxWaiters int
	// MaxWait is the longest that a call waits for a spent limit to refill.
	MaxWait time.Duration
	// Clock and OnChange must be set. OnChange is called with no lock held.
	Clock    clock.Clock
	OnChange func(Change)
}

// ChangeKind says what a [Change] reports.
type ChangeKind uint8

// The changes of a Gate's state.
const (
	HoldStarted ChangeKind = iota
	HoldEnded
	StoreFailed
	StoreRecovered
)

// Change reports that a hold started or ended, or that the Store failed or recovered.
type Change struct {
	Kind ChangeKind
	// Target, Verb and Prefix are a hold's scope.
	Target, Verb, Prefix string
	// Last is the answer that started a hold, and Lasted how long it was on.
	Last   quota.Answer
	Lasted time.Duration
	// Err is the Store's error.
	Err error
}

// Gate decides when each attempt may be sent. It is safe for concurrent use.
type Gate struct {
	cfg     Config
	epoch   time.Time
	seed    maphash.Seed
	limiter *limiter // nil without declared limits

	// unnamed is the target of functions without a key, and others that of all
	// calls past MaxTargets.
	unnamed, others *target
	targets         sync.Map // of string to *target
	// first and quick find the first few targets without the map's hashing.
	first       atomic.Pointer[target]
	quick       [quickTargets]atomic.Pointer[target]
	targetCount atomic.Int64
	watchCount  atomic.Int64
	waiters     atomic.Int64

	// sweeping guards sweptAt and the removal of targets.
	sweeping sync.Mutex
	sweptAt  instant
}

// New returns a Gate, or an error that starts with the name of a bad field.
func New(cfg Config) (*Gate, error) {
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
	cfg.MaxTargets = cmp.Or(cfg.MaxTargets, defaultMaxTargets)
	cfg.MaxWaiters = cmp.Or(cfg.MaxWaiters, defaultMaxWaiters)

	g := &Gate{cfg: cfg, epoch: cfg.Clock.Now(), seed: maphash.MakeSeed(), sweptAt: longAgo}
	g.unnamed, g.others = &target{gate: g}, &target{gate: g, name: quota.OtherTargets}
	var err error
	g.limiter, err = newLimiter(g)
	return g, err
}

// instant is a time, as its distance from when the Gate was made.
type instant = time.Duration

// never and longAgo leave room to add any sensible duration.
const (
	never   instant = 1 << 61
	longAgo instant = -never
)

func (g *Gate) now() instant { return g.cfg.Clock.Since(g.epoch) }

// claim adds one to count unless that would pass limit.
func claim(count *atomic.Int64, limit int) bool {
	if count.Add(1) > int64(limit) {
		count.Add(-1)
		return false
	}
	return true
}
