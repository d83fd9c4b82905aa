package otelretry

import (
	"context"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/retry/retry"
)

// recorder turns events into measurements.
type recorder struct {
	meter   *meter
	targets *labels

	attempts, successes, retries, giveUps, holds metric.Int64Counter
	waits, holdTimes                             metric.Float64Histogram
	// These two are nil without a LimitStore.
	storeUp      metric.Int64ObservableGauge
	storeOutages metric.Int64ObservableCounter
	storeDown    atomic.Bool
	outages      atomic.Int64

	mu     sync.RWMutex
	routes map[routeKey]*route
}

type routeKey struct {
	protocol retry.Protocol
	target   string
}

// route has the attributes for one target and protocol. The two sets that a successful call needs
// are built in advance, so that it allocates nothing.
type route struct {
	attributes     []attribute.KeyValue
	plain, initial []metric.AddOption
}

func newRecorder(m *meter, targets *labels, hasStore bool) *recorder {
	counter, histogram := m.meter.Int64Counter, m.meter.Float64Histogram
	seconds := metric.Float64HistogramOption(metric.WithExplicitBucketBoundaries(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 300))
	r := &recorder{
		meter: m, targets: targets, routes: map[routeKey]*route{},

		attempts:  instrument(m, counter, "retry.attempts", "{attempt}", "Attempts made, the first of each call included."),
		successes: instrument(m, counter, "retry.successes", "{call}", "Calls that succeeded."),
		retries:   instrument(m, counter, "retry.retries", "{retry}", "Failed attempts that are to be repeated."),
		giveUps:   instrument(m, counter, "retry.give_ups", "{call}", "Calls that ended without success."),
		holds:     instrument(m, counter, "retry.holds", "{hold}", "Holds started on targets that keep refusing."),
		waits:     instrument(m, histogram, "retry.wait.duration", "s", "Waits before an attempt.", seconds),
		holdTimes: instrument(m, histogram, "retry.hold.duration", "s", "How long holds lasted.", seconds),
	}
	if hasStore {
		r.storeUp = instrument(m, m.meter.Int64ObservableGauge, "retry.store.up", "{store}", "1 while limits are shared, 0 while they are kept locally.")
		r.storeOutages = instrument(m, m.meter.Int64ObservableCounter, "retry.store.outages", "{outage}", "Times that the store of shared limits failed.")
	}
	return r
}

func (r *recorder) record(ctx context.Context, e retry.Event) {
	to := r.route(routeKey{e.Protocol, r.targets.label(e.Target)})
	with := func(more ...attribute.KeyValue) metric.MeasurementOption {
		return r.meter.with(append(more, to.attributes...)...)
	}
	switch e.Kind {
	case retry.EventAttempt:
		if e.Attempt == 1 {
			r.attempts.Add(ctx, 1, to.initial...)
		} else {
			r.attempts.Add(ctx, 1, with(attemptTypeKey.String("retry")))
		}
	case retry.EventHedge:
		r.attempts.Add(ctx, 1, with(attemptTypeKey.String("hedge")))
	case retry.EventSuccess:
		r.successes.Add(ctx, 1, to.plain...)
	case retry.EventRetry:
		r.retries.Add(ctx, 1, with(errorType(e.Failure.Code)))
		r.waits.Record(ctx, e.Wait.Seconds(), with(waitTypeKey.String("backoff")))
		addSpanEvent(ctx, &e, to)
	case retry.EventPoll:
		r.waits.Record(ctx, e.Wait.Seconds(), with(waitTypeKey.String("poll")))
	case retry.EventWait: // It is measured when it ends.
	case retry.EventWaited:
		r.waits.Record(ctx, e.Wait.Seconds(), with(waitTypeKey.String("queue")))
	case retry.EventGiveUp:
		r.giveUps.Add(ctx, 1, with(reasonKey.String(string(e.Reason)), errorType(e.Failure.Code)))
	case retry.EventHoldStart:
		r.holds.Add(ctx, 1, with(errorType(e.Failure.Code)))
	case retry.EventHoldEnd:
		r.holdTimes.Record(ctx, e.Wait.Seconds(), with())
	case retry.EventStoreDown:
		r.outages.Add(1)
		r.storeDown.Store(true)
	case retry.EventStoreUp:
		r.storeDown.Store(false)
	}
}

func (r *recorder) route(key routeKey) *route {
	r.mu.RLock()
	to := r.routes[key]
	r.mu.RUnlock()
	if to != nil {
		return to
	}
	attributes := appendIfSet(appendIfSet(nil, protocolKey, string(key.protocol)), targetKey, key.target)
	to = &route{
		attributes: attributes,
		plain:      []metric.AddOption{r.meter.with(attributes...)},
		initial:    []metric.AddOption{r.meter.with(append(attributes, attemptTypeKey.String("first"))...)},
	}
	r.mu.Lock()
	r.routes[key] = to
	r.mu.Unlock()
	return to
}

func addSpanEvent(ctx context.Context, e *retry.Event, to *route) {
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	attributes := append([]attribute.KeyValue{
		attemptNumberKey.Int(e.Attempt), errorType(e.Failure.Code), waitKey.Float64(e.Wait.Seconds()),
	}, to.attributes...)
	if e.Failure.HTTPStatus != 0 {
		attributes = append(attributes, httpStatusKey.Int(e.Failure.HTTPStatus))
	}
	span.AddEvent("retry", trace.WithAttributes(attributes...))
}

func (r *recorder) observe(o metric.Observer) {
	if r.storeUp == nil {
		return
	}
	var up int64
	if !r.storeDown.Load() {
		up = 1
	}
	o.ObserveInt64(r.storeUp, up, r.meter.with())
	o.ObserveInt64(r.storeOutages, r.outages.Load(), r.meter.with())
}
