package grpcinterceptor

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"
)

// asProto returns m as a protocol buffer of either generation, or nil if it is
// something else or a nil pointer.
func asProto(m any) proto.Message {
	var message proto.Message
	switch m := m.(type) {
	case proto.Message:
		message = m
	case protoadapt.MessageV1:
		message = protoadapt.MessageV2Of(m)
	}
	if message == nil || !message.ProtoReflect().IsValid() {
		return nil
	}
	return message
}

// reset clears what a failed attempt left in a reply, as some codecs merge.
func reset(reply any) {
	if message := asProto(reply); message != nil {
		proto.Reset(message)
	}
}
