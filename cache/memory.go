package cache

import (
	"container/list"
	"sync"
	"sync/atomic"
	"time"
)

// memory holds entries within a bound. It evicts by SIEVE (Zhang et al., NSDI
// 2024), in which a read only sets a flag and so needs no lock. The owner's
// mutex must be held for every method but get.
type memory[V any] struct {
	index      sync.Map // of *slot[V] by key
	maxEntries int
	maxBytes   int64

	order     list.List     // of *slot[V], oldest first
	hand      *list.Element // where the next eviction starts to look
	bytes     int64
	evictions int64
}

type slot[V any] struct {
	*entry[V]
	visited atomic.Bool
	key     string
	size    int64
	place   *list.Element
}

func (m *memory[V]) get(key string) *entry[V] {
	found, ok := m.index.Load(key)
	if !ok {
		return nil
	}
	s := found.(*slot[V])
	if !s.visited.Load() { // Writing each time would make readers contend.
		s.visited.Store(true)
	}
	return s.entry
}

func (m *memory[V]) put(key string, e *entry[V], size int64, now time.Duration) {
	m.remove(key)
	for m.order.Len() > 0 {
		oldest := m.order.Front().Value.(*slot[V])
		if now < oldest.discard {
			break
		}
		m.remove(oldest.key)
	}
	if size > m.maxBytes {
		return
	}
	for m.order.Len() >= m.maxEntries || size > m.maxBytes-m.bytes {
		m.evict()
	}
	s := &slot[V]{entry: e, key: key, size: size}
	s.place = m.order.PushBack(s)
	m.bytes += size
	m.index.Store(key, s)
}

// evict removes the first entry that was not read since the hand last passed
// it. It stops after one round, as readers may set flags behind it.
func (m *memory[V]) evict() {
	for left := m.order.Len(); ; left-- {
		if m.hand == nil {
			m.hand = m.order.Front()
		}
		s := m.hand.Value.(*slot[V])
		m.hand = m.hand.Next()
		if !s.visited.Swap(false) || left == 0 {
			m.remove(s.key)
			m.evictions++
			return
		}
	}
}

func (m *memory[V]) remove(key string) {
	found, ok := m.index.LoadAndDelete(key)
	if !ok {
		return
	}
	s := found.(*slot[V])
	if m.hand == s.place {
		m.hand = s.place.Next()
	}
	m.order.Remove(s.place)
	m.bytes -= s.size
}
