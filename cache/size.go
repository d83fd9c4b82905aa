package cache

import (
	"math"
	"reflect"
	"sync"
)

const (
	// entryOverhead is about what the index and the eviction order take per entry.
	entryOverhead = 256
	// maxPooledSpans keeps the scratch space for a large value out of the pool.
	maxPooledSpans = 1024
)

// sizer estimates the memory that entries hold on to.
type sizer[V any] struct {
	custom func(V) int64
	locks  lockTypes
	meters sync.Pool
}

func (s *sizer[V]) entrySize(keyLength int, e *entry[V]) int64 {
	size := entryOverhead + rounded(int64(keyLength)+width(reflect.TypeFor[V]()))
	switch {
	case e.err != nil:
		return size + 2*int64(len(e.err.Error())) // An error often holds the body that it quotes.
	case s.custom != nil:
		return size + min(max(s.custom(e.value), 0), math.MaxInt64-size)
	}
	bytes, _ := s.measure(&e.value)
	return size + bytes
}

func (s *sizer[V]) holdsLock(value *V) bool {
	_, locked := s.measure(value)
	return locked
}

// measure returns the size of the plain data that *value refers to, and whether
// it holds anything else. *value must be the cache's own copy.
func (s *sizer[V]) measure(value *V) (bytes int64, locked bool) {
	m, ok := s.meters.Get().(*meter)
	if !ok {
		m = &meter{locks: &s.locks}
	}
	m.walk(reflect.ValueOf(value).Elem())
	bytes, locked = m.total(), m.locked
	if len(m.spans) <= maxPooledSpans && cap(m.pending) <= maxPooledSpans {
		m.reset()
		s.meters.Put(m)
	}
	return bytes, locked
}
