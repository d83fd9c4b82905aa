// Package otelretry reports what a [retry.Retrier] and a [cache.Cache] do to OpenTelemetry. Make
// the Retrier with [New] in place of retry.New, and name each cache that you want to see:
//
//	r, err := otelretry.New(retry.Config{})
//	err = otelretry.ObserveCache("pages", pages)
//
// You get metrics for attempts, retries, give-ups, waits, holds, quotas and cache hits, and an
// event on the caller's span for each retry.
//
// No path, query, credential or error text goes into an attribute. Values that come from outside,
// such as hosts, are bounded in number and length. Nothing needs closing: a Retrier or cache stops
// being reported when it is garbage collected.
package otelretry

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/private"
)

const defaultMaxTargets = 100

// Option configures [New] and [ObserveCache].
type Option func(*config)

type config struct {
	provider   metric.MeterProvider
	attributes []attribute.KeyValue
	maxTargets int
}

// WithMeterProvider sets where metrics go. The default is the global provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(c *config) { c.provider = provider }
}

// WithAttributes adds attributes to every metric. Use it to tell apart the
// Retriers of one process.
func WithAttributes(attributes ...attribute.KeyValue) Option {
	return func(c *config) { c.attributes = append(c.attributes, attributes...) }
}

// WithMaxTargets sets how many hosts and keys keep their own name in attributes, and likewise how
// many of the quotas that servers state. Later ones are reported as "_OTHER", as is any name that
// is over 260 bytes or not UTF-8. The default, also chosen by 0, is 100.
func WithMaxTargets(n int) Option {
	return func(c *config) { c.maxTargets = n }
}

// observable is the method of a Retrier's engine that adds a second receiver of events.
type observable interface {
	Observe(func(context.Context, retry.Event))
}

// New is [retry.New] for a Retrier that reports to OpenTelemetry. cfg.OnEvent is still called, and the
// reports go on after [retry.Retrier.Update]. The metrics about the LimitStore exist only if cfg has one.
//
// A stream or download that breaks after it has begun counts as a success, and then as a retry or a
// give-up. A backoff is recorded in full when it starts.
//
// Each retry adds an event named "retry" to the span in the call's context. Its attributes are
// retry.target, retry.protocol, error.type, http.response.status_code, retry.attempt.number and
// retry.wait.duration.
func New(cfg retry.Config, opts ...Option) (*retry.Retrier, error) {
	m := newMeter(opts)
	targets := newLabels(m.maxTargets)
	events := newRecorder(m, targets, cfg.LimitStore != nil)
	usage := newUsage(m, targets)
	r, err := retry.New(cfg)
	if err != nil {
		return nil, err
	}
	private.EngineOf(r).(observable).Observe(events.record)
	if err := observe(m, r, func(r *retry.Retrier, o metric.Observer) {
		now := r.Usage()
		usage.observeTargets(o, now.Targets)
		usage.observeLimits(o, now.Limits)
		events.observe(o)
	}); err != nil {
		return nil, err
	}
	return r, nil
}
