package cache

import (
	"hash/maphash"
	"sync/atomic"
	"time"
)

// memory holds entries within a bound, and is read without a lock. It evicts
// by SIEVE (Zhang et al., NSDI 2024), in which a read only sets a flag. The
// owner's lock must be held for every method but get.
//
// The index is its own hash table. In BenchmarkCacheHit a sync.Map of 100,000
// keys is slower than a locked map, and readers of a locked map contend.
type memory[V any] struct {
	seed    maphash.Seed
	buckets atomic.Pointer[[]atomic.Pointer[slot[V]]] // a power of two

	maxEntries, count          int
	maxBytes, bytes, evictions int64
	// hand is where the next eviction starts to look.
	oldest, newest, hand *slot[V]
}

type slot[V any] struct {
	hash    uint32
	visited atomic.Bool
	next    atomic.Pointer[slot[V]] // in its bucket
	key     []byte
	// short holds a key that fits, which saves a hit one trip to main memory.
	short [88]byte
	entry[V]

	size         int64
	older, newer *slot[V]
}

func (m *memory[V]) init(maxEntries int, maxBytes int64) {
	m.seed, m.maxEntries, m.maxBytes = maphash.MakeSeed(), maxEntries, maxBytes
	m.rehash(8)
}

// get may miss an entry while the table changes, unless the lock is held.
func (m *memory[V]) get(key string) *entry[V] {
	s := m.find(key)
	if s == nil {
		return nil
	}
	if !s.visited.Load() { // Writing each time would make readers contend.
		s.visited.Store(true)
	}
	return &s.entry
}

func (m *memory[V]) find(key string) *slot[V] {
	hash := m.hash(key)
	s := m.bucket(hash).Load()
	for s != nil && (s.hash != hash || string(s.key) != key) {
		s = s.next.Load()
	}
	return s
}

func (m *memory[V]) hash(key string) uint32 {
	return uint32(maphash.String(m.seed, key)) //nolint:gosec // Any 32 bits will do.
}

func (m *memory[V]) bucket(hash uint32) *atomic.Pointer[slot[V]] {
	buckets := *m.buckets.Load()
	return &buckets[uint(hash)&(uint(len(buckets))-1)]
}

// newSlot copies key, which may be part of a large string. It needs no lock.
func (m *memory[V]) newSlot(key string, e entry[V]) *slot[V] {
	s := &slot[V]{hash: m.hash(key), entry: e}
	s.key = append(s.short[:0], key...)
	return s
}

func (m *memory[V]) put(key string, s *slot[V], now time.Duration) {
	m.remove(key)
	size := s.size
	for m.oldest != nil && now >= m.oldest.discard {
		m.unlink(m.oldest)
	}
	if size > m.maxBytes {
		return
	}
	for m.count >= m.maxEntries || size > m.maxBytes-m.bytes {
		m.evict()
	}
	if n := len(*m.buckets.Load()); m.count >= n/2 {
		m.rehash(2 * n)
	}
	s.older = m.newest
	if m.newest == nil {
		m.oldest = s
	} else {
		m.newest.newer = s
	}
	m.newest, m.count, m.bytes = s, m.count+1, m.bytes+size
	m.index(s)
}

func (m *memory[V]) index(s *slot[V]) {
	head := m.bucket(s.hash)
	s.next.Store(head.Load())
	head.Store(s)
}

func (m *memory[V]) rehash(n int) {
	m.buckets.Store(new(make([]atomic.Pointer[slot[V]], n)))
	for s := m.oldest; s != nil; s = s.newer {
		m.index(s)
	}
}

// evict removes the first entry that was not read since the hand last passed
// it. It stops after one round, as readers may set flags behind it.
func (m *memory[V]) evict() {
	for left := m.count; ; left-- {
		if m.hand == nil {
			m.hand = m.oldest
		}
		s := m.hand
		m.hand = s.newer
		if !s.visited.Swap(false) || left == 0 {
			m.unlink(s)
			m.evictions++
			return
		}
	}
}

func (m *memory[V]) remove(key string) {
	if s := m.find(key); s != nil {
		m.unlink(s)
	}
}

func (m *memory[V]) unlink(s *slot[V]) {
	ref := m.bucket(s.hash)
	for ref.Load() != s {
		ref = &ref.Load().next
	}
	ref.Store(s.next.Load())

	if m.hand == s {
		m.hand = s.newer
	}
	if s.older == nil {
		m.oldest = s.newer
	} else {
		s.older.newer = s.newer
	}
	if s.newer == nil {
		m.newest = s.older
	} else {
		s.newer.older = s.older
	}
	// A load that holds s as its stale value must not keep other entries alive.
	s.older, s.newer = nil, nil
	s.next.Store(nil)
	m.count, m.bytes = m.count-1, m.bytes-s.size
}
