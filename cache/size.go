package cache

import (
	"cmp"
	"math"
	"reflect"
	"slices"
	"sync"
)

const (
	// entryOverhead is about what the index and the eviction order take per entry.
	entryOverhead = 256
	// The allocator rounds a size up by a quarter at most, or to a page.
	pageSize = 8 << 10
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
		m = &meter{locks: &s.locks, seen: make(map[reference]bool)}
	}
	m.add(reflect.ValueOf(value).Elem(), true)
	for len(m.pending) > 0 {
		last := len(m.pending) - 1
		next := m.pending[last]
		m.pending[last], m.pending = reflect.Value{}, m.pending[:last]
		m.follow(next)
	}
	bytes, locked = m.total(), m.locked
	if len(m.spans)+len(m.seen) <= maxPooledSpans {
		clear(m.seen)
		m.spans, m.extra, m.locked = m.spans[:0], 0, false
		s.meters.Put(m)
	}
	return bytes, locked
}

// meter adds up one value. It reads only plain data, and not what unexported
// pointers, maps and interfaces refer to, which is their package's business.
type meter struct {
	locks  *lockTypes
	locked bool
	// spans may overlap, as slices of one buffer do. extra has no address.
	spans []span
	extra int64
	// pending holds references yet to be followed, so a long chain needs no deep stack.
	pending []reflect.Value
	seen    map[reference]bool
}

type span struct{ start, end uintptr }

type reference struct {
	address uintptr
	length  int
	to      reflect.Type
}

// add counts what v refers to, but not v itself. It goes further only if v is
// plain data and so, as plain says, is the struct that holds it.
func (m *meter) add(v reflect.Value, plain bool) {
	if v.Kind() == reflect.String {
		m.addSpan(v.Pointer(), v.Len(), 1)
		return
	}
	if isNumber(v.Type()) || isProtoState(v.Type()) {
		return
	}
	if m.locks.has(v.Type()) {
		m.locked, plain = true, false
	}
	switch v.Kind() {
	case reflect.Struct:
		for i := range v.NumField() {
			m.add(v.Field(i), plain)
		}
	case reflect.Array:
		m.addElements(v, plain)
	case reflect.Interface:
		if !v.IsNil() && v.CanInterface() {
			m.extra += rounded(width(v.Elem().Type()))
			m.add(v.Elem(), plain)
		}
	case reflect.Slice:
		m.addSpan(v.Pointer(), v.Cap(), v.Type().Elem().Size())
		if plain && v.Len() > 0 && !isNumber(v.Type().Elem()) {
			m.visit(v, v.Len())
		}
	case reflect.Pointer, reflect.Map:
		if v.IsNil() || !v.CanInterface() {
			return
		}
		if v.Kind() == reflect.Pointer {
			m.addSpan(v.Pointer(), 1, v.Type().Elem().Size())
		}
		if plain {
			m.visit(v, 0)
		}
	}
}

func (m *meter) visit(v reflect.Value, length int) {
	if ref := (reference{v.Pointer(), length, v.Type()}); !m.seen[ref] {
		m.seen[ref] = true
		m.pending = append(m.pending, v)
	}
}

func (m *meter) follow(v reflect.Value) {
	switch t := v.Type(); v.Kind() {
	case reflect.Pointer:
		m.add(v.Elem(), true)
	case reflect.Slice:
		m.addElements(v, true)
	case reflect.Map:
		// A map has at least 8 slots, and may be half empty.
		m.extra += rounded(int64(max(8, 2*v.Len())) * (width(t.Key()) + width(t.Elem())))
		for key, value := range v.Seq2() {
			m.add(key, true)
			m.add(value, true)
		}
	}
}

func (m *meter) addElements(v reflect.Value, plain bool) {
	for i := 0; i < v.Len() && !isNumber(v.Type().Elem()); i++ {
		m.add(v.Index(i), plain)
	}
}

func (m *meter) addSpan(start uintptr, count int, each uintptr) {
	if count > 0 {
		m.spans = append(m.spans, span{start, start + uintptr(count)*each})
	}
}

// total counts each byte once, however many spans cover it.
func (m *meter) total() int64 {
	slices.SortFunc(m.spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	bytes, covered := m.extra, uintptr(0)
	for _, s := range m.spans {
		if s.end > covered {
			bytes += rounded(int64(s.end - max(s.start, covered))) //nolint:gosec // No object is that large.
			covered = s.end
		}
	}
	return bytes
}

func rounded(size int64) int64 { return size + min(size/4, pageSize) }

func width(t reflect.Type) int64 { return int64(t.Size()) } //nolint:gosec // No type is that large.

// isNumber reports whether t refers to nothing.
func isNumber(t reflect.Type) bool { return t.Kind() <= reflect.Complex128 }
