package cache

import (
	"encoding/json"
	"fmt"
	"reflect"
	"time"

	"google.golang.org/protobuf/proto"
)

// format says what follows an entry's header. The numbers are in stored entries.
type format byte

const (
	formatMarker format = iota
	formatNotFound
	formatNil
	formatRaw
	formatProto
	formatJSON
	formatCustom
)

type codec[V any] struct {
	format format
	encode func(V) ([]byte, error)
	decode func([]byte) (V, error)
}

func defaultCodec[V any]() codec[V] {
	var zero V
	switch typed := any(zero).(type) {
	case []byte:
		return codec[V]{formatRaw,
			func(v V) ([]byte, error) { return any(v).([]byte), nil },
			func(data []byte) (V, error) { return any(data).(V), nil }}
	case string:
		return codec[V]{formatRaw,
			func(v V) ([]byte, error) { return []byte(any(v).(string)), nil },
			func(data []byte) (V, error) { return any(string(data)).(V), nil }}
	case proto.Message:
		if reflect.TypeFor[V]().Kind() == reflect.Pointer {
			return codec[V]{formatProto,
				func(v V) ([]byte, error) { return proto.Marshal(any(v).(proto.Message)) },
				func(data []byte) (V, error) {
					message := typed.ProtoReflect().Type().New().Interface()
					return message.(V), proto.Unmarshal(data, message)
				}}
		}
	}
	return codec[V]{formatJSON, encodeJSON[V], decodeJSON[V]}
}

func decodeJSON[V any](data []byte) (V, error) {
	var value V
	err := json.Unmarshal(data, &value)
	return value, err
}

// encodeJSON refuses a value that would come back changed, as one with
// unexported fields would: a hit must equal a load.
func encodeJSON[V any](value V) ([]byte, error) {
	data, err := json.Marshal(&value)
	if err != nil {
		return nil, err
	}
	back, err := decodeJSON[V](data)
	if err == nil && !same(reflect.ValueOf(&value).Elem(), reflect.ValueOf(&back).Elem()) {
		err = fmt.Errorf("JSON would change this %v; use WithCodec", reflect.TypeFor[V]())
	}
	return data, err
}

// same is reflect.DeepEqual but for what is no part of a value: whether an
// empty slice or map is nil, a time's monotonic reading and zone name, and the
// response headers that Google's REST clients attach.
func same(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		return same(a.Elem(), b.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		return a.Len() == b.Len() && sameElements(a, b)
	case reflect.Struct:
		return sameFields(a, b)
	case reflect.Func:
		return a.IsNil() && b.IsNil()
	default:
		return a.Equal(b)
	}
}

func sameElements(a, b reflect.Value) bool {
	if a.Kind() == reflect.Map {
		for key, value := range a.Seq2() {
			if !same(value, b.MapIndex(key)) {
				return false
			}
		}
		return true
	}
	for i := range a.Len() {
		if !same(a.Index(i), b.Index(i)) {
			return false
		}
	}
	return true
}

func sameFields(a, b reflect.Value) bool {
	if a.Type() == reflect.TypeFor[time.Time]() && a.CanInterface() {
		return a.Interface().(time.Time).Equal(b.Interface().(time.Time))
	}
	if a.Type().String() == "googleapi.ServerResponse" {
		return true
	}
	for i := range a.NumField() {
		if !same(a.Field(i), b.Field(i)) {
			return false
		}
	}
	return true
}
