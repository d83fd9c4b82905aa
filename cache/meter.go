package cache

import (
	"cmp"
	"reflect"
	"slices"
)

// The allocator rounds a size up by a quarter at most, or to a page.
const pageSize = 8 << 10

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
	root    reference
	// seen has the other references. Many values have none, and need no map.
	seen map[reference]bool
}

type span struct{ start, end uintptr }

type reference struct {
	address uintptr
	length  int
	to      reflect.Type
}

func (m *meter) walk(v reflect.Value) {
	m.add(v, m.isPlain(v))
	for len(m.pending) > 0 {
		last := len(m.pending) - 1
		v, m.pending[last], m.pending = m.pending[last], reflect.Value{}, m.pending[:last]
		switch v.Kind() {
		case reflect.Pointer:
			m.add(v.Elem(), true)
		case reflect.Slice:
			m.addElements(v, true)
		case reflect.Map:
			m.addMap(v)
		}
	}
}

// reset readies m for another value, and keeps its slices.
func (m *meter) reset() {
	m.spans, m.extra, m.locked, m.root, m.seen = m.spans[:0], 0, false, reference{}, nil
}

// isPlain reports whether v's type is free of locks. So then is every part of v,
// except for what its interfaces hold.
func (m *meter) isPlain(v reflect.Value) bool {
	found := !isNumber(v.Type()) && v.Kind() != reflect.String && m.locks.has(v.Type())
	m.locked = m.locked || found
	return !found
}

// add counts what v refers to, but not v itself. It reads that only if v is part
// of plain data.
func (m *meter) add(v reflect.Value, plain bool) {
	switch v.Kind() {
	case reflect.String:
		m.addSpan(v.Pointer(), v.Len(), 1)
	case reflect.Struct:
		if isProtoState(v.Type()) {
			return
		}
		for i := range v.NumField() { //nolint:modernize // Fields would also describe each field, at a cost.
			m.add(v.Field(i), plain)
		}
	case reflect.Array:
		m.addElements(v, plain)
	case reflect.Interface:
		if !v.IsNil() && v.CanInterface() {
			m.extra += rounded(width(v.Elem().Type()))
			m.add(v.Elem(), plain && m.isPlain(v.Elem()))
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
	switch ref := (reference{v.Pointer(), length, v.Type()}); {
	case m.root.to == nil:
		m.root = ref
	case ref == m.root || m.seen[ref]:
		return
	case m.seen == nil:
		m.seen = map[reference]bool{ref: true}
	default:
		m.seen[ref] = true
	}
	m.pending = append(m.pending, v)
}

func (m *meter) addMap(v reflect.Value) {
	// A map has at least 8 slots, and may be half empty.
	m.extra += rounded(int64(max(8, 2*v.Len())) * (width(v.Type().Key()) + width(v.Type().Elem())))
	for key, value := range v.Seq2() {
		m.add(key, true)
		m.add(value, true)
	}
}

func (m *meter) addElements(v reflect.Value, plain bool) {
	if isNumber(v.Type().Elem()) {
		return
	}
	for i := range v.Len() {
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
