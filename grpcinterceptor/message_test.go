package grpcinterceptor_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// raw is no protocol buffer, and gogo is one that encodes itself.
type (
	raw  struct{ encoded []byte }
	gogo struct{ raw }
)

func (m *raw) Marshal() ([]byte, error)    { return m.encoded, nil }
func (m *raw) Unmarshal(data []byte) error { m.encoded = append([]byte(nil), data...); return nil }
func (m *gogo) Size() int                  { return len(m.encoded) }
func (m *gogo) Reset()                     { *m = gogo{} }
func (*gogo) String() string               { return "gogo" }
func (*gogo) ProtoMessage()                {}

type coded interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

type ownCodec struct{}

func (ownCodec) Name() string                       { return "proto" }
func (ownCodec) Marshal(m any) ([]byte, error)      { return m.(coded).Marshal() }
func (ownCodec) Unmarshal(data []byte, m any) error { return m.(coded).Unmarshal(data) }

// legacy is generated code from before protobuf's reflection API.
type legacy struct {
	Value string `protobuf:"bytes,1,opt,name=value,proto3"`
}

func (m *legacy) Reset()         { *m = legacy{} }
func (m *legacy) String() string { return m.Value }
func (*legacy) ProtoMessage()    {}

func TestEveryKindOfMessage(t *testing.T) {
	encoded, err := proto.Marshal(&text{Value: "a"})
	require.NoError(t, err)
	dynamic := func() *dynamicpb.Message { return dynamicpb.NewMessage((&text{}).ProtoReflect().Descriptor()) }
	filled := dynamic()
	require.NoError(t, proto.Unmarshal(encoded, filled))
	own := []grpc.CallOption{grpc.ForceCodec(ownCodec{})}

	for name, tc := range map[string]struct {
		request  any
		reply    func() any
		opts     []grpc.CallOption
		copyable bool
	}{
		"dynamic": {filled, func() any { return dynamic() }, nil, true},
		"legacy":  {&legacy{"a"}, func() any { return &legacy{} }, nil, true},
		"gogo":    {&gogo{raw{encoded}}, func() any { return &gogo{} }, own, true},
		"raw":     {&raw{encoded}, func() any { return &raw{} }, own, false},
	} {
		requireEcho := func(t *testing.T, reply any) {
			if m, ok := reply.(proto.Message); ok {
				require.True(t, proto.Equal(filled, m))
			} else {
				require.Equal(t, tc.request, reply)
			}
		}
		bubble(t, name+" hedged", func(t *testing.T) {
			server, reply, start := retrytest.NewGRPC(t, step{Delay: time.Minute}, step{}), tc.reply(), time.Now()
			require.NoError(t, dial(t, server, hedging).Invoke(t.Context(), retrytest.GetMethod, tc.request, reply, tc.opts...))
			requireEcho(t, reply)
			require.Equal(t, tc.copyable, time.Since(start) < time.Minute)
		})
		bubble(t, name+" replayed", func(t *testing.T) {
			conn, reply := dial(t, retrytest.NewGRPC(t, unavailable, step{}), retry.Config{}), tc.reply()
			stream := open(t, conn, serverStream, retrytest.ListMethod, tc.opts...)
			require.NoError(t, stream.SendMsg(tc.request))
			if err := stream.RecvMsg(reply); tc.copyable {
				require.NoError(t, err)
				requireEcho(t, reply)
			} else {
				requireStopped(t, err, retry.NotReplayable, 1)
			}
		})
	}
}
