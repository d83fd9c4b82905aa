package cache

import (
	"reflect"
	"sync"
)

// lockTypes tells plain data from live objects, by type alone.
//
// Callers share a cached value and must not change it. A type with a lock, an
// atomic or a channel anywhere in it is made to change all the same, and there
// is no telling which of its fields the lock guards. So the cache reads none.
type lockTypes struct {
	known sync.Map // from reflect.Type to bool
}

func (l *lockTypes) has(t reflect.Type) bool {
	found, ok := l.known.Load(t)
	if !ok {
		found = reachesLock(t, map[reflect.Type]bool{})
		l.known.Store(t, found)
	}
	return found.(bool)
}

func reachesLock(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || isProtoState(t) {
		return false
	}
	seen[t] = true
	locker := reflect.TypeFor[sync.Locker]()
	if t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic" || t.Implements(locker) || reflect.PointerTo(t).Implements(locker) {
		return true
	}
	switch t.Kind() {
	case reflect.Chan:
		return true
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return reachesLock(t.Elem(), seen)
	case reflect.Map:
		return reachesLock(t.Key(), seen) || reachesLock(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if reachesLock(field.Type, seen) {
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
