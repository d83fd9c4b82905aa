// Package retry repeats failed calls when that can help and is safe, at the
// time that the server wants.
//
// [Do] retries a function. The packages httptransport and grpcinterceptor put
// the same engine behind an http.Client and a gRPC connection. All of them take
// their policy from a [Retrier], whose callers also share what they learn: when
// a target keeps refusing, they wait together while one of them probes.
//
// A call that does not succeed ends in an [*Error], which says what failed
// last, why the retries stopped and what to do about it.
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
	gate          *gate.Gate
	clock         clock.Clock
	rand          func() float64
	onEvent       func(context.Context, Event)
	logger        *slog.Logger
	observed      bool
	// shortcuts says that nothing in the Config rules them all out.
	shortcuts bool
}

// unshared stands in for a nil Retrier. It has no gate, so it never changes.
var unshared = &Retrier{
	settings:      defaultSettings(),
	maxStatedWait: defaultMaxStatedWait,
	clock:         clock.Real{},
	rand:          rand.Float64,
	shortcuts:     true,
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
	r.observed = r.onEvent != nil || r.logger != nil
	r.shortcuts = !r.observed && len(cfg.Limits) == 0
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

func (r *Retrier) settingsFor(t *Target) *settings {
	for i := range r.rules {
		rule := &r.rules[i]
		if (rule.protocol == "" || rule.protocol == t.Protocol) && rule.methods.Match(t.Verb, t.Host, t.Method) {
			return rule
		}
	}
	return &r.settings
}

// Sleep waits out the backoff before retry number retries, from 0, or the stated
// wait if that is longer. It reports false if ctx ends first.
func (r *Retrier) Sleep(ctx context.Context, retries int, stated time.Duration) bool {
	r = cmp.Or(r, unshared)
	timer := r.clock.NewTimer(max(r.settings.backoff.Delay(retries, r.rand()), stated))
	defer timer.Stop()
	select {
	case <-timer.C():
		return true
	case <-ctx.Done():
		return false
	}
}
