package otelretry

import (
	"errors"

	"go.opentelemetry.io/otel/metric"

	"github.com/retry/retry/cache"
)

// ObserveCache reports c's [cache.Stats] under a name. Call it once for each cache.
func ObserveCache[V any](name string, c *cache.Cache[V], opts ...Option) error {
	if name == "" || c == nil {
		return errors.New("otelretry: ObserveCache needs a name and a cache")
	}
	m := newMeter(opts)
	counter, level := m.meter.Int64ObservableCounter, m.meter.Int64ObservableUpDownCounter
	var (
		requests    = instrument(m, counter, "retry.cache.requests", "{request}", "Gets, by whether a fresh entry answered them.")
		stale       = instrument(m, counter, "retry.cache.stale_answers", "{request}", "Misses that were answered with an expired value.")
		loads       = instrument(m, counter, "retry.cache.loads", "{load}", "Calls of a load function.")
		loadErrors  = instrument(m, counter, "retry.cache.load.errors", "{error}", "Loads that failed.")
		storeErrors = instrument(m, counter, "retry.cache.store.errors", "{error}", "Failed reads and writes of the store.")
		evictions   = instrument(m, counter, "retry.cache.evictions", "{entry}", "Entries removed to stay within the memory bound.")
		entries     = instrument(m, level, "retry.cache.entry.count", "{entry}", "Entries in memory.")
		bytes       = instrument(m, level, "retry.cache.memory.usage", "By", "Estimated size of the entries in memory.")

		named  = cacheKey.String(name)
		all    = m.with(named)
		hits   = m.with(named, resultKey.String("hit"))
		misses = m.with(named, resultKey.String("miss"))
	)
	return observe(m, c, func(c *cache.Cache[V], o metric.Observer) {
		s := c.Stats()
		o.ObserveInt64(requests, s.Hits, hits)
		o.ObserveInt64(requests, s.Misses, misses)
		o.ObserveInt64(stale, s.Stale, all)
		o.ObserveInt64(loads, s.Loads, all)
		o.ObserveInt64(loadErrors, s.LoadErrors, all)
		o.ObserveInt64(storeErrors, s.StoreErrors, all)
		o.ObserveInt64(evictions, s.Evictions, all)
		o.ObserveInt64(entries, s.Entries, all)
		o.ObserveInt64(bytes, s.Bytes, all)
	})
}
