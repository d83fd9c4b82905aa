package cache

import (
	"reflect"
)

// entryOverhead is about what the index and the eviction order take per entry.
const entryOverhead = 224

// sizeOf estimates the memory that keeping e under key holds on to.
func sizeOf[V any](key string, e *entry[V]) int64 {
	value := reflect.ValueOf(&e.value).Elem()
	s := sizer{bytes: int64(entryOverhead+len(key)) + width(value.Type())}
	if e.err != nil {
		s.bytes += 2 * int64(len(e.err.Error())) // An error often holds the body that it quotes.
	}
	s.add(value)
	for len(s.pending) > 0 {
		last := len(s.pending) - 1
		value, s.pending = s.pending[last], s.pending[:last]
		s.follow(value)
	}
	return s.bytes + s.bytes/4 // The allocator rounds up by as much.
}

// sizer walks a value. It stays out of what unexported fields point to, which
// their type may be changing under a lock of its own.
type sizer struct {
	bytes int64
	// pending holds references yet to be followed, so a long chain needs no deep stack.
	pending []reflect.Value
	seen    map[reference]bool
}

type reference struct {
	address uintptr
	to      reflect.Type
}

func width(t reflect.Type) int64 { return int64(t.Size()) } //nolint:gosec // No type is that large.

// add counts what v refers to, but not v itself.
func (s *sizer) add(v reflect.Value) {
	switch v.Kind() {
	case reflect.String:
		s.bytes += int64(v.Len())
	case reflect.Struct:
		for _, field := range v.Fields() {
			s.add(field)
		}
	case reflect.Array:
		s.addElements(v)
	case reflect.Interface:
		if !v.IsNil() && v.CanInterface() {
			s.bytes += width(v.Elem().Type())
			s.add(v.Elem())
		}
	case reflect.Pointer, reflect.Map, reflect.Slice:
		if v.IsNil() || v.Kind() != reflect.Slice && !v.CanInterface() {
			return
		}
		if s.seen == nil {
			s.seen = make(map[reference]bool)
		}
		if ref := (reference{v.Pointer(), v.Type()}); !s.seen[ref] {
			s.seen[ref] = true
			s.pending = append(s.pending, v)
		}
	}
}

func (s *sizer) follow(v reflect.Value) {
	switch t := v.Type(); v.Kind() {
	case reflect.Pointer:
		s.bytes += width(t.Elem())
		s.add(v.Elem())
	case reflect.Slice:
		s.bytes += int64(v.Cap()) * width(t.Elem())
		s.addElements(v)
	case reflect.Map:
		// A map has at least 8 slots, and may be half empty.
		s.bytes += int64(max(8, 2*v.Len())) * (width(t.Key()) + width(t.Elem()))
		for key, value := range v.Seq2() {
			s.add(key)
			s.add(value)
		}
	}
}

func (s *sizer) addElements(v reflect.Value) {
	if v.Type().Elem().Kind() <= reflect.Complex128 { // Numbers refer to nothing.
		return
	}
	for i := range v.Len() {
		s.add(v.Index(i))
	}
}
