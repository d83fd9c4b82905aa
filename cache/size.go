package cache

import (
	"cmp"
	"math"
	"reflect"
	"slices"
)

const (
	// entryOverhead is about what the index and the eviction order take per entry.
	entryOverhead = 256
	// The allocator rounds a size up by a quarter at most, or to a page.
	pageSize = 8 << 10
)

// entrySize estimates the memory that keeping s holds on to. size may be nil.
func entrySize[V any](s *slot[V], size func(V) int64) int64 {
	bytes := entryOverhead + rounded(uintptr(len(s.key))+reflect.TypeFor[V]().Size())
	switch {
	case s.err != nil:
		return bytes + 2*int64(len(s.err.Error())) // An error often holds the body that it quotes.
	case size != nil:
		return bytes + min(max(size(s.value), 0), math.MaxInt64-bytes)
	}
	spans, boxed := appendSpans(make([]span, 0, 8), reflect.ValueOf(&s.value).Elem())
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var covered uintptr
	for _, s := range spans {
		if end := s.start + s.length; s.length > 0 && end > covered {
			bytes += rounded(end - max(s.start, covered))
			covered = end
		}
	}
	return bytes + boxed
}

// span is a run of memory. Spans may overlap, as slices of one buffer do.
type span struct{ start, length uintptr }

// appendSpans adds what v refers to directly, and sums the values in its interfaces.
//
// It reads only v, which is the cache's own copy, and what its interfaces hold,
// which Go never changes. Others may be writing to anything behind a pointer, a
// slice or a map, under a lock that no type shows.
func appendSpans(spans []span, v reflect.Value) (_ []span, boxed int64) {
	add := func(part reflect.Value) {
		var n int64
		spans, n = appendSpans(spans, part)
		boxed += n
	}
	switch v.Kind() {
	case reflect.String:
		spans = append(spans, span{v.Pointer(), uintptr(v.Len())})
	case reflect.Slice:
		spans = append(spans, span{v.Pointer(), uintptr(v.Cap()) * v.Type().Elem().Size()})
	case reflect.Pointer:
		if !v.IsNil() {
			spans = append(spans, span{v.Pointer(), v.Type().Elem().Size()})
		}
	case reflect.Interface:
		if !v.IsNil() {
			boxed = rounded(v.Elem().Type().Size())
			add(v.Elem())
		}
	case reflect.Struct:
		for i := range v.NumField() { //nolint:modernize // Fields would also describe each field, at a cost.
			add(v.Field(i))
		}
	case reflect.Array:
		for i := 0; i < v.Len() && !isNumber(v.Type().Elem()); i++ {
			add(v.Index(i))
		}
	}
	return spans, boxed
}

func rounded(size uintptr) int64 { return int64(size + min(size/4, pageSize)) } //nolint:gosec // No object is that large.

// isNumber reports whether t refers to nothing.
func isNumber(t reflect.Type) bool { return t.Kind() <= reflect.Complex128 }
