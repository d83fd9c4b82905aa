package grpcinterceptor

import (
	"reflect"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
)

// message is a protocol buffer, of the old Go API or the new. Only these can be copied for replay,
// because another codec may not be able to read what it writes.
type message = protoadapt.MessageV1

// selfCoded is a message from gogoproto, whose fields may be of types that the
// protobuf runtime panics on.
type selfCoded interface {
	Size() int
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// asMessage returns nil if m is not a message or is a nil pointer.
func asMessage(m any) message {
	if v := reflect.ValueOf(m); v.Kind() != reflect.Pointer || v.IsNil() {
		return nil
	}
	typed, _ := m.(message)
	return typed
}

// isResettable reports whether reset leaves nothing of a failed attempt in reply.
func isResettable(reply any) bool {
	_, ok := reply.(message)
	return ok || reply == nil
}

// reset clears what a failed attempt left in a reply, as some codecs merge.
func reset(reply any) {
	if m := asMessage(reply); m != nil {
		m.Reset()
	}
}

// blank returns an empty message of m's type.
func blank(m message) message {
	if modern, ok := m.(proto.Message); ok {
		return protoadapt.MessageV1Of(modern.ProtoReflect().New().Interface())
	}
	return reflect.New(reflect.TypeOf(m).Elem()).Interface().(message)
}

// move replaces the content of to with that of from, which is not used again.
func move(to, from message) {
	if modern, ok := to.(proto.Message); ok {
		proto.Reset(modern)
		proto.Merge(modern, protoadapt.MessageV2Of(from))
		return
	}
	reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from).Elem())
}

func encodedSize(m message) int {
	if coded, ok := m.(selfCoded); ok {
		return coded.Size()
	}
	return proto.Size(protoadapt.MessageV2Of(m))
}

func appendEncoded(buffer []byte, m message) ([]byte, error) {
	if coded, ok := m.(selfCoded); ok {
		encoded, err := coded.Marshal()
		return append(buffer, encoded...), err
	}
	return proto.MarshalOptions{AllowPartial: true}.MarshalAppend(buffer, protoadapt.MessageV2Of(m))
}

// decode returns a new message of like's type.
func decode(encoded []byte, like message) (message, error) {
	m := blank(like)
	if coded, ok := m.(selfCoded); ok {
		return m, coded.Unmarshal(encoded)
	}
	return m, proto.UnmarshalOptions{AllowPartial: true}.Unmarshal(encoded, protoadapt.MessageV2Of(m))
}
