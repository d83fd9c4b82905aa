package otelretry

import (
	"strings"

	"go.opentelemetry.io/otel/metric"

	"github.com/retry/retry/quota"
)

// usage reports a Retrier's present state.
type usage struct {
	meter           *meter
	targets, quotas *labels

	holds, waiting, inFlight metric.Int64ObservableUpDownCounter
	// These are gauges, as processes that share a quota must not be added up.
	used, limit metric.Int64ObservableGauge
	utilization metric.Float64ObservableGauge
}

func newUsage(m *meter, targets *labels) *usage {
	level, gauge := m.meter.Int64ObservableUpDownCounter, m.meter.Int64ObservableGauge
	return &usage{
		meter: m, targets: targets, quotas: newLabels(m.maxTargets),

		holds:       instrument(m, level, "retry.hold.active", "{hold}", "Holds that are on."),
		waiting:     instrument(m, level, "retry.call.waiting", "{call}", "Calls that are waiting to make an attempt."),
		inFlight:    instrument(m, level, "retry.quota.in_flight", "{attempt}", "Attempts that count against a limit's cap on those in flight."),
		used:        instrument(m, gauge, "retry.quota.usage", "{unit}", "How much of a quota the current window has taken."),
		limit:       instrument(m, gauge, "retry.quota.limit", "{unit}", "How much a quota allows in a window."),
		utilization: instrument(m, m.meter.Float64ObservableGauge, "retry.quota.utilization", "1", "A quota's usage over its limit."),
	}
}

func (u *usage) observeTargets(o metric.Observer, targets []quota.TargetUsage) {
	type levels struct{ holds, waiting int }
	sums := map[string]levels{}
	for _, t := range targets {
		label := u.targets.label(t.Name)
		sums[label] = levels{sums[label].holds + t.Holds, sums[label].waiting + t.Waiting}
	}
	for label, sum := range sums {
		with := u.meter.with(appendIfSet(nil, targetKey, label)...)
		o.ObserveInt64(u.holds, int64(sum.holds), with)
		o.ObserveInt64(u.waiting, int64(sum.waiting), with)
	}
}

func (u *usage) observeLimits(o metric.Observer, limits []quota.LimitUsage) {
	type name struct{ target, quota string }
	// If several quotas have the same labels, report the fullest.
	fullest := map[name]quota.LimitUsage{}
	for _, l := range limits {
		n := name{quota: strings.ToValidUTF8(l.Name, "?")}
		if !l.Declared {
			n = name{u.targets.label(l.Target), u.quotas.label(l.Name)}
		} else if l.MaxInFlight > 0 {
			o.ObserveInt64(u.inFlight, int64(l.InFlight), u.meter.with(quotaKey.String(n.quota)))
		}
		if seen, ok := fullest[n]; l.Count > 0 && (!ok || utilization(l) > utilization(seen)) {
			fullest[n] = l
		}
	}
	for n, l := range fullest {
		with := u.meter.with(appendIfSet(appendIfSet(nil, targetKey, n.target), quotaKey, n.quota)...)
		o.ObserveInt64(u.used, l.Used, with)
		o.ObserveInt64(u.limit, l.Count, with)
		o.ObserveFloat64(u.utilization, utilization(l), with)
	}
}

func utilization(l quota.LimitUsage) float64 { return float64(l.Used) / float64(l.Count) }
