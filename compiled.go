package retry

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/refresh"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// compiled is a Config that has been checked. Calls share it, so it never changes.
type compiled struct {
	settings      settings
	rules         []settings
	gateSettings  *gate.Settings
	maxStatedWait time.Duration
	logErrors     bool
	// observed says that there is an OnEvent, a Logger or metrics to send events to.
	observed bool
	// customized says that a Classify or some Actions may overrule the default table.
	customized bool

	// Update keeps each of these if the new Config leaves it nil.
	classify func(policy.Failure) policy.Failure
	refresh  func(context.Context) error
	rand     func() float64
	store    quota.Store
	onEvent  func(context.Context, Event)
	logger   *slog.Logger

	// These last as long as the Retrier.
	gate      *gate.Gate
	clock     clock.Clock
	marker    *layer.Marker
	refreshes *refresh.Group
	// nextUnknownWait is when a wait of unknown length is next logged at Info.
	nextUnknownWait *atomic.Int64
	// metrics is otelretry's OnEvent.
	metrics func(context.Context, Event)
}

// unshared stands in for a nil Retrier. It has no gate, so its calls learn nothing from each other.
var unshared = &compiled{
	settings:      defaultSettings(),
	maxStatedWait: defaultMaxStatedWait,
	clock:         clock.Real{},
	rand:          rand.Float64,
	marker:        &layer.Marker{},
}

// apply's errors start with a field's name.
func (r *compiled) apply(cfg *Config) error {
	if cfg.Classify != nil {
		r.classify = cfg.Classify
	}
	if cfg.Refresh != nil {
		r.refresh = cfg.Refresh
	}
	if cfg.Rand != nil {
		r.rand = cfg.Rand
	}
	if cfg.OnEvent != nil {
		r.onEvent = cfg.OnEvent
	}
	if cfg.LimitStore != nil {
		r.store = cfg.LimitStore
	}
	r.logger, r.logErrors = cmp.Or(cfg.Logger, r.logger), cfg.LogErrors
	r.observed = r.onEvent != nil || r.logger != nil || r.metrics != nil
	r.maxStatedWait, r.rules = cmp.Or(cfg.MaxStatedWait, defaultMaxStatedWait), nil

	err := notNegative("MaxStatedWait", cfg.MaxStatedWait)
	if err != nil {
		return err
	}
	r.settings, err = unshared.settings.with(Rule{
		Backoff:           cfg.Backoff,
		MaxAttempts:       cfg.MaxAttempts,
		MaxElapsed:        cfg.MaxElapsed,
		AttemptTimeout:    cfg.AttemptTimeout,
		MaxAttemptTimeout: cfg.MaxAttemptTimeout,
		HedgeAfter:        cfg.HedgeAfter,
		Actions:           cfg.Actions,
	})
	if err != nil {
		return err
	}
	r.customized = r.classify != nil || len(cfg.Actions) > 0
	for i, rule := range cfg.Rules {
		r.customized = r.customized || len(rule.Actions) > 0
		if len(rule.Methods) == 0 {
			return fmt.Errorf(`%s[%d].Methods is empty; use "*" to match every call`, "Rules", i)
		}
		s, err := r.settings.with(rule)
		if err != nil {
			return fmt.Errorf("%s[%d].%w", "Rules", i, err)
		}
		r.rules = append(r.rules, s)
	}
	return nil
}

func (r *compiled) settingsFor(protocol Protocol, verb, host, method string) *settings {
	var byVerb *settings
	for i := range r.rules {
		switch rule := &r.rules[i]; {
		case rule.protocol != "" && rule.protocol != protocol:
		case rule.methods.Match(verb, host, method):
			// A bare verb may have been meant as a function's name, so it must not undo AtMostOnce.
			if byVerb == nil || rule.mark == markAtMostOnce {
				return rule
			}
			return byVerb
		case slices.Contains(rule.verbs, verb) && (byVerb == nil || rule.mark == markAtMostOnce && byVerb.mark != markAtMostOnce):
			byVerb = rule
		}
	}
	return cmp.Or(byVerb, &r.settings)
}
