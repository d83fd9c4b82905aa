package writes_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twitchtv/twirp"
	"github.com/twitchtv/twirp/example"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// haberdasher makes a hat, and then fails.
type haberdasher struct {
	hats atomic.Int64
	code twirp.ErrorCode
}

func (h *haberdasher) MakeHat(context.Context, *example.Size) (*example.Hat, error) {
	h.hats.Add(1)
	return nil, twirp.NewError(h.code, "after the commit")
}

func TestTwirpWriteRunsOnce(t *testing.T) {
	for code, want := range map[twirp.ErrorCode]int64{twirp.DeadlineExceeded: 1, twirp.Unavailable: 1, twirp.Canceled: 1, twirp.ResourceExhausted: 7} {
		bubble(t, string(code), func(t *testing.T) {
			shop := &haberdasher{code: code}
			server := retrytest.NewHTTP(t, retrytest.Handler(example.NewHaberdasherServer(shop)))
			_, err := example.NewHaberdasherProtobufClient(server.URL, httpClient(server)).MakeHat(t.Context(), &example.Size{Inches: 7})
			var failure twirp.Error
			require.ErrorAs(t, err, &failure)
			require.Equal(t, code, failure.Code())
			require.Equal(t, want, shop.hats.Load(), "only a rate limit of its own is a refusal")
		})
	}
}

type text = wrapperspb.StringValue

func serveConnect(t *testing.T, handle func(context.Context) error, opts ...retrytest.Option) *retrytest.Server {
	mux := http.NewServeMux()
	for _, method := range []string{readMethod, writeMethod} {
		mux.Handle(method, connect.NewUnaryHandler(method, func(ctx context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
			return connect.NewResponse(req.Msg), handle(ctx)
		}))
	}
	return retrytest.NewHTTP(t, append(opts, retrytest.HTTP2(), retrytest.Handler(httptransport.Handler(mux)))...)
}

func callConnect(ctx context.Context, server *retrytest.Server, method string, opts ...connect.ClientOption) error {
	_, err := connect.NewClient[text, text](httpClient(server), server.URL+method, opts...).CallUnary(ctx, connect.NewRequest(wrapperspb.String("order")))
	return err
}

func TestConnectRepeatsReadsAndNotWrites(t *testing.T) {
	for method, want := range map[string]int{readMethod: 7, writeMethod: 1} {
		bubble(t, "unavailable "+method, func(t *testing.T) {
			server := serveConnect(t, func(context.Context) error { return connect.NewError(connect.CodeUnavailable, errors.New("down")) })
			require.Equal(t, connect.CodeUnavailable, connect.CodeOf(callConnect(t.Context(), server, method)))
			require.Equal(t, want, server.Count())
		})
		for protocol, opt := range map[string]connect.ClientOption{"gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(), "JSON": connect.WithProtoJSON()} {
			bubble(t, "a proxy's 503 over "+protocol+" "+method, func(t *testing.T) {
				server := serveConnect(t, func(context.Context) error { return nil }, step{Status: 503}, step{})
				require.Equal(t, method == readMethod, callConnect(t.Context(), server, method, opt) == nil)
			})
		}
	}
	bubble(t, "a rate limit passed on", func(t *testing.T) {
		mailer := serveConnect(t, func(context.Context) error {
			return connect.NewError(connect.CodeResourceExhausted, errors.New("slow down"))
		})
		shop := serveConnect(t, func(ctx context.Context) error { return callConnect(ctx, mailer, writeMethod) })
		require.Equal(t, connect.CodeResourceExhausted, connect.CodeOf(callConnect(t.Context(), shop, writeMethod)))
		require.Equal(t, 1, shop.Count())
		require.Equal(t, 7, mailer.Count())
	})
}

func TestConnectsOtherProtocolsAreRetriedByTheirCode(t *testing.T) {
	for protocol, opt := range map[string]connect.ClientOption{"gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(), "Connect": connect.WithProtoJSON()} {
		for _, c := range []struct {
			method   string
			code     connect.Code
			requests int
		}{
			{readMethod, connect.CodeUnavailable, 7}, {readMethod, connect.CodeResourceExhausted, 7},
			{readMethod, connect.CodeInternal, 1}, {readMethod, connect.CodeNotFound, 1}, {writeMethod, connect.CodeUnavailable, 1},
		} {
			bubble(t, protocol+" "+c.code.String()+" "+c.method, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
				defer cancel()
				want, _ := ctx.Deadline()
				server := serveConnect(t, func(ctx context.Context) error {
					got, _ := ctx.Deadline()
					assert.WithinDuration(t, want, got, time.Millisecond, "each attempt states the time that is left")
					return connect.NewError(c.code, errors.New("no: 100%"))
				})
				require.EqualError(t, callConnect(ctx, server, c.method, opt), c.code.String()+": no: 100%")
				require.Equal(t, c.requests, server.Count())
			})
		}
	}
}

func TestIdleStreamThroughTheTransportIsWhole(t *testing.T) {
	bubble(t, "gRPC", func(t *testing.T) {
		handler := connect.NewServerStreamHandler(readMethod, func(_ context.Context, req *connect.Request[text], stream *connect.ServerStream[text]) error {
			_ = stream.Send(nil) // Only the header.
			time.Sleep(time.Hour)
			stream.ResponseTrailer().Set("Checksum", "7")
			return stream.Send(req.Msg)
		})
		server := retrytest.NewHTTP(t, retrytest.HTTP2(), retrytest.Handler(handler))
		client := connect.NewClient[text, text](httpClient(server), server.URL+readMethod, connect.WithGRPC())
		stream, err := client.CallServerStream(t.Context(), connect.NewRequest(wrapperspb.String("order")))
		require.NoError(t, err)
		require.True(t, stream.Receive())
		require.False(t, stream.Receive())
		require.NoError(t, stream.Err())
		require.Equal(t, "7", stream.ResponseTrailer().Get("Checksum"))
	})
}
