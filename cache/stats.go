package cache

import (
	"sync/atomic"

	"github.com/retry/retry/internal/counter"
)

// Stats is a snapshot of a cache's counters. All but Entries and Bytes only grow.
type Stats struct {
	// Hits counts Gets answered by a fresh entry or a remembered NOT_FOUND.
	Hits int64
	// Misses counts all other Gets, whether they started a load or shared one.
	Misses int64
	// Stale counts the misses that were answered with an expired value.
	Stale int64
	// Loads counts calls of a load function. The cache has saved Hits + Misses - Loads requests.
	Loads int64
	// LoadErrors counts the loads that failed or panicked.
	LoadErrors int64
	// StoreErrors counts failed reads and writes of the [Store], and values
	// that could not be encoded or decoded.
	StoreErrors int64
	// Evictions counts entries removed to stay within the memory bound.
	Evictions int64
	// Entries and Bytes are what memory holds now, the latter by estimate.
	// They are zero with a [Store].
	Entries, Bytes int64
}

// Stats returns the counters. Each is exact, but Gets that run meanwhile may
// show in some and not yet in others.
func (c *Cache[V]) Stats() Stats {
	c.flights.Lock()
	defer c.flights.Unlock()
	return Stats{
		Hits:        c.hits.Load(),
		Misses:      c.misses.Load(),
		Stale:       c.stale.Load(),
		Loads:       c.loads.Load(),
		LoadErrors:  c.loadErrors.Load(),
		StoreErrors: c.storeErrors.Load(),
		Evictions:   c.memory.evictions,
		Entries:     int64(c.memory.count),
		Bytes:       c.memory.bytes,
	}
}

type counters struct {
	hits                                          counter.Striped
	misses, stale, loads, loadErrors, storeErrors atomic.Int64
}
