package grpcinterceptor_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/retrytest"
)

// httpBinding is the option google.api.http with one field of its rule set.
func httpBinding(verbField protowire.Number) *descriptorpb.MethodOptions {
	field := func(n protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, n, protowire.BytesType), value)
	}
	options := &descriptorpb.MethodOptions{Deprecated: new(true)}
	options.ProtoReflect().SetUnknown(field(72295728, append(field(7, []byte("*")), field(verbField, []byte("/v1/books"))...)))
	return options
}

var registerLibrary = sync.OnceValue(func() error {
	service := &descriptorpb.ServiceDescriptorProto{Name: new("Library")}
	for name, options := range map[string]*descriptorpb.MethodOptions{
		"Peek":   {IdempotencyLevel: descriptorpb.MethodOptions_NO_SIDE_EFFECTS.Enum()},
		"Shelve": {IdempotencyLevel: descriptorpb.MethodOptions_IDEMPOTENT.Enum()},
		"Browse": httpBinding(2),
		"Borrow": httpBinding(4),
		"Burn":   nil,
	} {
		const value = ".google.protobuf.StringValue"
		service.Method = append(service.Method,
			&descriptorpb.MethodDescriptorProto{Name: &name, InputType: new(value), OutputType: new(value), Options: options})
	}
	file, err := protodesc.NewFile(&descriptorpb.FileDescriptorProto{
		Name: new("library.proto"), Package: new("books.v1"), Dependency: []string{"google/protobuf/wrappers.proto"},
		Service: []*descriptorpb.ServiceDescriptorProto{service},
	}, protoregistry.GlobalFiles)
	if err != nil {
		return err
	}
	return protoregistry.GlobalFiles.RegisterFile(file)
})

func TestWhichMethodsAreIdempotent(t *testing.T) {
	require.NoError(t, registerLibrary())
	for want, names := range map[int][]string{
		2: {"Peek", "Shelve", "Browse", "Get", "GetOrder", "GetAndroidApp", "GetV2", "ListBooks", "BatchGetBooks", "Search", "getBook", "list_orders", "GetVENDOR"},
		1: {"Borrow", "Burn", "Listen", "Getaway", "GetOrCreate", "GetAndDelete", "GetIDAndLock", "get_or_create", "BatchCreate", "ForgetBook", "Watch"},
	} {
		for _, name := range names {
			bubble(t, name, func(t *testing.T) {
				server := retrytest.NewGRPC(t, step{Drop: true}, step{})
				_ = invoke(t.Context(), dial(t, server, retry.Config{}), "/books.v1.Library/"+name)
				require.Equal(t, want, server.Count())
			})
		}
	}
}

func TestTheUsersMarkWins(t *testing.T) {
	bubble(t, "idempotent", func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t, step{Drop: true}, step{}), retry.Config{})
		require.NoError(t, invoke(retry.With(t.Context(), retry.Idempotent()), conn, retrytest.CreateMethod))
	})
	eachKind(t, "at most once", func(t *testing.T, call caller) {
		conn := dial(t, retrytest.NewGRPC(t, unavailable, step{}), retry.Config{})
		requireStopped(t, call(retry.With(t.Context(), retry.AtMostOnce()), conn), retry.Unsafe, 1)
	})
}

func TestEndlessMethodNamesTakeBoundedMemory(t *testing.T) {
	intercept := grpcinterceptor.Unary()
	fail := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
		return status.Error(codes.Unimplemented, "")
	}
	heapAfter := func(from, to int) int64 {
		for n := from; n < to; n++ {
			_ = intercept(t.Context(), "/proxied.Service/Get"+strconv.Itoa(n), nil, nil, nil, fail)
		}
		runtime.GC()
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heapAfter(0, 5000)
	require.Less(t, heapAfter(5000, 25000)-before, int64(500<<10))
	runtime.KeepAlive(intercept)
}
