package grpcinterceptor

import (
	"regexp"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
)

// maxCachedMethods bounds the cache of a proxy, whose callers choose the names.
const maxCachedMethods = 4096

// methodCache remembers which methods are idempotent.
type methodCache struct {
	known sync.Map
	size  atomic.Int32
}

func (c *methodCache) idempotent(method string) bool {
	if answer, ok := c.known.Load(method); ok {
		return answer == true
	}
	answer := isNamedAsRead(method) || isDeclaredIdempotent(method)
	if c.size.Load() < maxCachedMethods {
		if _, lost := c.known.LoadOrStore(strings.Clone(method), answer); !lost {
			c.size.Add(1)
		}
	}
	return answer
}

// These match whole words, so that Listen is no read and GetOrder is one.
var (
	readVerb    = regexp.MustCompile(`^([Gg]et|[Ll]ist|[Bb]atch(Get|_get)|[Ss]earch)([^a-z]|$)`)
	conjunction = regexp.MustCompile(`(And|Or|_and|_or|[^A-Z](AND|OR))([^a-z]|$)`)
)

func isNamedAsRead(method string) bool {
	name := method[strings.LastIndexByte(method, '/')+1:]
	return readVerb.MatchString(name) && !conjunction.MatchString(name)
}

// The field numbers of the option google.api.http and of HttpRule.get.
const (
	httpRuleField protowire.Number = 72295728
	httpGetField  protowire.Number = 2
)

func isDeclaredIdempotent(method string) bool {
	name := strings.ReplaceAll(strings.TrimPrefix(method, "/"), "/", ".")
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(protoreflect.FullName(name))
	if err != nil {
		return false
	}
	options, ok := descriptor.Options().(*descriptorpb.MethodOptions)
	if !ok {
		return false
	}
	if options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN {
		return true
	}
	// The encoding is the same whether or not the program links the option's package.
	encoded, err := proto.Marshal(options)
	return err == nil && len(bytesField(bytesField(encoded, httpRuleField), httpGetField)) > 0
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
