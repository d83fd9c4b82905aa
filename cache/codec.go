package cache

import (
	"reflect"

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
	t, raw := reflect.TypeFor[V](), reflect.TypeFor[[]byte]()
	if t.Kind() == reflect.String || t.Kind() == reflect.Slice && t.ConvertibleTo(raw) {
		return codec[V]{formatRaw,
			func(v V) ([]byte, error) { return reflect.ValueOf(v).Convert(raw).Bytes(), nil },
			func(data []byte) (V, error) { return reflect.ValueOf(data).Convert(t).Interface().(V), nil }}
	}
	if example, ok := any(zero).(proto.Message); ok && t.Kind() == reflect.Pointer {
		return codec[V]{formatProto,
			func(v V) ([]byte, error) { return proto.Marshal(any(v).(proto.Message)) },
			func(data []byte) (V, error) {
				message := example.ProtoReflect().Type().New().Interface()
				return message.(V), proto.Unmarshal(data, message)
			}}
	}
	return codec[V]{formatJSON, encodeJSON[V], decodeJSON[V]}
}
