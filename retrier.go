package retry

import (
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/internal/refresh"
	"github.com/retry/retry/quota"
)

// Retrier has a [Config] and the state that its calls share: holds, limits, the budget and usage
// counts. Make one with [New] and keep it for as long as the client. It is safe for concurrent use
// and needs no closing. A nil *Retrier has the default Config and shares nothing.
type Retrier struct {
	current  atomic.Pointer[compiled]
	updating sync.Mutex
	handle
}

// New returns a Retrier, or an error that names the first bad field of cfg.
func New(cfg Config) (*Retrier, error) {
	r := &Retrier{}
	r.handle = private.NewHandle(privateEngine{r})
	base := *unshared
	if cfg.Clock != nil {
		base.clock = cfg.Clock
	}
	base.gate, base.marker, base.refreshes = gate.New(base.clock, gateObserver{r}), &layer.Marker{}, &refresh.Group{}
	base.nextUnknownWait = &atomic.Int64{}
	if err := r.install(base, &cfg); err != nil {
		return nil, err
	}
	return r, nil
}

// Update replaces r's Config while calls run. If cfg is bad it changes nothing, and returns an
// error as [New] does.
//
// A zero field means its default, as in New. But a nil Classify, Refresh, LimitStore, OnEvent,
// Logger, Clock or Rand keeps its old value, so that cfg can come straight from a file. The Clock
// can't be changed.
//
// Every later attempt keeps to the new Limits, even one that is waiting now. In all else, a running
// call keeps the Config that it began with. Holds stay on.
//
// A new limit inherits what was spent under the old one with the same Name, or else under one that
// covered some of the same calls. Any other starts empty. A new InFlight cap does not count the
// attempts that are already running.
func (r *Retrier) Update(cfg Config) error {
	if r == nil || r.current.Load() == nil {
		return errors.New("retry: Update needs a Retrier from New")
	}
	r.updating.Lock()
	defer r.updating.Unlock()
	base := *r.current.Load()
	if cfg.Clock != nil && reflect.ValueOf(cfg.Clock).Comparable() && cfg.Clock != base.clock {
		return errors.New("retry: Config.Clock differs from the one that the Retrier was made with")
	}
	return r.install(base, &cfg)
}

// install configures the gate last, as that takes effect at once.
func (r *Retrier) install(next compiled, cfg *Config) error {
	err := next.apply(cfg)
	if err == nil {
		next.gateSettings, err = next.gate.Configure(gate.Config{
			Hold: cfg.Hold, Limits: cfg.Limits, LimitStore: next.store, Budget: cfg.Budget,
			MaxTargets: cfg.MaxTargets, MaxWaiters: cfg.MaxWaiters, MaxStatedWait: next.maxStatedWait,
		})
	}
	if err != nil {
		return fmt.Errorf("retry: Config.%w", err)
	}
	r.current.Store(&next)
	return nil
}

// Usage returns a snapshot of what the Retrier's calls have done and spent.
func (r *Retrier) Usage() quota.Usage {
	if g := r.config().gate; g != nil {
		return g.Usage()
	}
	return quota.Usage{}
}

// config returns the compiled Config for a call that begins now. r may be nil.
func (r *Retrier) config() *compiled {
	if r == nil {
		return unshared
	}
	if c := r.current.Load(); c != nil {
		return c
	}
	return unshared
}
