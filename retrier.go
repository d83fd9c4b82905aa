package retry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/internal/refresh"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// Retrier is a policy and the state that its calls share: holds, limits, budget
// and usage. Make one with [New] and keep it for as long as the client. It is
// safe for concurrent use and needs no closing. A nil *Retrier has the default
// policy and shares nothing.
type Retrier struct {
	settings      settings
	rules         []settings
	maxStatedWait time.Duration
	classify      func(policy.Failure) policy.Failure
	refresh       func(context.Context) error
	refreshes     *refresh.Group
	gate          *gate.Gate
	clock         clock.Clock
	rand          func() float64
	onEvent       func(context.Context, Event)
	logger        *slog.Logger
	observed      bool
	marker        *layer.Marker
	handle
}

// unshared stands in for a nil Retrier. It has no gate, so its calls learn nothing from each other.
var unshared = &Retrier{
	settings:      defaultSettings(),
	maxStatedWait: defaultMaxStatedWait,
	clock:         clock.Real{},
	rand:          rand.Float64,
	marker:        &layer.Marker{},
}

// New returns a Retrier, or an error that names the first bad field of cfg.
func New(cfg Config) (*Retrier, error) {
	r, err := build(cfg)
	if err != nil {
		return nil, fmt.Errorf("retry: Config.%w", err)
	}
	return r, nil
}

func build(cfg Config) (*Retrier, error) {
	r := *unshared
	r.maxStatedWait = cmp.Or(cfg.MaxStatedWait, r.maxStatedWait)
	r.classify, r.onEvent, r.logger = cfg.Classify, cfg.OnEvent, cfg.Logger
	r.refresh, r.refreshes = cfg.Refresh, &refresh.Group{}
	r.observed = r.onEvent != nil || r.logger != nil
	r.marker, r.handle = &layer.Marker{}, private.NewHandle(privateEngine{&r})
	if cfg.Clock != nil {
		r.clock = cfg.Clock
	}
	if cfg.Rand != nil {
		r.rand = cfg.Rand
	}

	err := notNegative("MaxStatedWait", cfg.MaxStatedWait)
	if err != nil {
		return nil, err
	}
	r.settings, err = r.settings.with(Rule{
		Backoff:           cfg.Backoff,
		MaxAttempts:       cfg.MaxAttempts,
		MaxElapsed:        cfg.MaxElapsed,
		AttemptTimeout:    cfg.AttemptTimeout,
		MaxAttemptTimeout: cfg.MaxAttemptTimeout,
		HedgeAfter:        cfg.HedgeAfter,
		Actions:           cfg.Actions,
	})
	if err != nil {
		return nil, err
	}
	for i, rule := range cfg.Rules {
		if len(rule.Methods) == 0 {
			return nil, fmt.Errorf(`%s[%d].Methods is empty; use "*" to match every call`, "Rules", i)
		}
		s, err := r.settings.with(rule)
		if err != nil {
			return nil, fmt.Errorf("%s[%d].%w", "Rules", i, err)
		}
		r.rules = append(r.rules, s)
	}

	r.gate, err = r.newGate(&cfg)
	return &r, err
}

// Usage returns a snapshot of what the Retrier's calls have done and spent.
func (r *Retrier) Usage() quota.Usage {
	if r == nil {
		return quota.Usage{}
	}
	return r.gate.Usage()
}

func (r *Retrier) settingsFor(protocol Protocol, verb, host, method string) *settings {
	for i := range r.rules {
		rule := &r.rules[i]
		if (rule.protocol == "" || rule.protocol == protocol) && rule.methods.Match(verb, host, method) {
			return rule
		}
	}
	return &r.settings
}
