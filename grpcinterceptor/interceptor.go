// Package grpcinterceptor retries the calls of a gRPC connection:
//
//	conn, err := grpc.NewClient(target,
//		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
//		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream()))
//
// Package retry explains the rules. A call that may have run is repeated only if it is idempotent:
// its name starts with a word such as Get or List, its descriptor says so (see [policy.RPCEffect]),
// or you mark it with [retry.Idempotent] or a [retry.Rule]. A bare UNAVAILABLE does not prove that
// a call did not run.
//
// Inside a gRPC handler, pass the handler's context to your calls. That keeps retries from
// multiplying between services, with no set-up on the server.
//
// A failed call returns a [*retry.Error], from which the status package reads the server's code,
// message and details unchanged. The options grpc.Header, grpc.Trailer and grpc.Peer get the last
// attempt's values, and grpc.OnFinish runs once.
//
// Holds are kept for each credential. That is read from the call option grpc.PerRPCCredentials, and
// from the metadata authorization, x-goog-api-key, x-goog-user-project, x-api-key and api-key.
package grpcinterceptor

import (
	"hash/maphash"

	"google.golang.org/grpc"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/option"
	"github.com/retry/retry/internal/private"
)

func init() { layer.LearnStreamKey(grpc.ServerTransportStreamFromContext) }

// Option sets up an interceptor.
type Option func(*interceptor)

// WithRetrier makes the interceptor use r's settings, holds and limits. Without it, or if r is nil,
// each interceptor makes its own Retrier with the default Config.
func WithRetrier(r *retry.Retrier) Option {
	return func(i *interceptor) { i.retrier = r }
}

type interceptor struct {
	retrier *retry.Retrier
	engine  private.Engine[retry.Call]
	methods methodCache
	seed    maphash.Seed
}

func newInterceptor(opts []Option) *interceptor {
	i := &interceptor{seed: maphash.MakeSeed()}
	option.Apply(i, opts)
	if i.retrier == nil {
		i.retrier, _ = retry.New(retry.Config{}) // The zero Config is valid.
	}
	i.engine = private.EngineOf(i.retrier)
	return i
}
