package cache

import (
	"reflect"
	"sync"
)

// lockFinder finds values that are not safe to encode. A type with a lock, an atomic or a channel
// in it may be changing while we read it, and we can't tell which fields the lock guards. The map
// holds the types seen so far.
type lockFinder map[reflect.Type]bool

// inValue checks v's type before it reads v, and reads only what JSON would, to
// find the types in its interfaces. It gives up on a value that refers to itself.
func (f lockFinder) inValue(v reflect.Value, depth int) bool {
	if depth == 0 || v.IsValid() && f.inType(v.Type()) {
		return true
	}
	if !v.IsValid() || v.Kind() != reflect.Struct && !v.CanInterface() {
		return false
	}
	found := false
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return f.inValue(v.Elem(), depth-1)
	case reflect.Struct:
		for i := 0; !found && i < v.NumField() && !isProtoState(v.Type()); i++ {
			found = f.inValue(v.Field(i), depth-1)
		}
	case reflect.Slice, reflect.Array:
		for i := 0; !found && i < v.Len() && !isNumber(v.Type().Elem()); i++ {
			found = f.inValue(v.Index(i), depth-1)
		}
	case reflect.Map:
		for entries := v.MapRange(); !found && entries.Next(); {
			found = f.inValue(entries.Value(), depth-1)
		}
	}
	return found
}

func (f lockFinder) inType(t reflect.Type) bool {
	if f[t] || isProtoState(t) {
		return false
	}
	f[t] = true
	locker := reflect.TypeFor[sync.Locker]()
	if t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic" || t.Implements(locker) || reflect.PointerTo(t).Implements(locker) {
		return true
	}
	switch t.Kind() {
	case reflect.Chan:
		return true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return f.inType(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if f.inType(field.Type) {
				return true
			}
		}
	}
	return false
}

// isProtoState reports whether t is the protobuf runtime's own part of a message.
// Its locks guard nothing else.
func isProtoState(t reflect.Type) bool {
	return t.PkgPath() == "google.golang.org/protobuf/internal/impl"
}
