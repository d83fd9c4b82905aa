package cache

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"google.golang.org/protobuf/proto"
)

// maxDepth ends a walk through a value that refers to itself.
const maxDepth = 10_000

func decodeJSON[V any](data []byte) (V, error) {
	var value V
	err := json.Unmarshal(data, &value)
	return value, err
}

// encodeJSON refuses a value that would come back changed, as one with
// unexported fields would: a hit must equal a load.
func encodeJSON[V any](value V) ([]byte, error) {
	if (lockFinder{}).inValue(reflect.ValueOf(&value).Elem(), maxDepth) {
		return nil, fmt.Errorf("this %v holds a lock or refers to itself; use WithCodec", reflect.TypeFor[V]())
	}
	data, err := json.Marshal(&value)
	if err != nil {
		return nil, err
	}
	back, err := decodeJSON[V](data)
	if err == nil && !same(reflect.ValueOf(&value).Elem(), reflect.ValueOf(&back).Elem(), maxDepth) {
		err = fmt.Errorf("JSON would change this %v; use WithCodec", reflect.TypeFor[V]())
	}
	return data, err
}

// same is reflect.DeepEqual, except that it ignores whether an empty slice or map is nil, a time's
// monotonic reading and zone name, and the response headers that Google's REST clients attach.
func same(a, b reflect.Value, depth int) bool {
	if depth--; depth < 0 {
		return false
	}
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		if a.Type().Implements(reflect.TypeFor[proto.Message]()) && a.CanInterface() {
			x, _ := reflect.TypeAssert[proto.Message](a)
			y, _ := reflect.TypeAssert[proto.Message](b)
			return proto.Equal(x, y)
		}
		return same(a.Elem(), b.Elem(), depth)
	case reflect.Slice, reflect.Array, reflect.Map:
		return a.Len() == b.Len() && sameElements(a, b, depth)
	case reflect.Struct:
		return sameFields(a, b, depth)
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	default:
		return a.Equal(b)
	}
}

func sameElements(a, b reflect.Value, depth int) bool {
	if a.Kind() == reflect.Map {
		for key, value := range a.Seq2() {
			if !same(value, b.MapIndex(key), depth) {
				return false
			}
		}
		return true
	}
	for i := range a.Len() {
		if !same(a.Index(i), b.Index(i), depth) {
			return false
		}
	}
	return true
}

func sameFields(a, b reflect.Value, depth int) bool {
	if a.Type() == reflect.TypeFor[time.Time]() && a.CanInterface() {
		return a.Interface().(time.Time).Equal(b.Interface().(time.Time))
	}
	if a.Type().String() == "googleapi.ServerResponse" {
		return true
	}
	for i := range a.NumField() {
		if !same(a.Field(i), b.Field(i), depth) {
			return false
		}
	}
	return true
}
