package policy

import (
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// The field numbers of the option google.api.http and of HttpRule.get.
const (
	httpRuleField protowire.Number = 72295728
	httpGetField  protowire.Number = 2
)

// declaredEffect reads the descriptor of "pkg.Service/Method", if the program has it.
func declaredEffect(method string) Effect {
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(strings.ReplaceAll(method, "/", ".")))
	if err != nil {
		return Write
	}
	options, _ := descriptor.Options().(*descriptorpb.MethodOptions)
	switch {
	case options == nil:
		return Write
	case options.GetIdempotencyLevel() == descriptorpb.MethodOptions_NO_SIDE_EFFECTS:
		return Read
	case options.GetIdempotencyLevel() == descriptorpb.MethodOptions_IDEMPOTENT:
		return IdempotentWrite
	}
	// Read the encoded option, which works whether or not the program imports the option's package.
	if encoded, err := proto.Marshal(options); err == nil && len(bytesField(bytesField(encoded, httpRuleField), httpGetField)) > 0 {
		return Read
	}
	return Write
}

// bytesField joins the values of one field of an encoded message, which for a
// field that is itself a message merges them.
func bytesField(message []byte, field protowire.Number) (joined []byte) {
	for {
		number, kind, size := protowire.ConsumeField(message)
		if size < 0 {
			return joined
		}
		if number == field && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(message[protowire.SizeTag(field):])
			joined = append(joined, value...)
		}
		message = message[size:]
	}
}
