// Package grpcinterceptor retries the calls of a gRPC connection:
//
//	conn, err := grpc.NewClient(target,
//		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
//		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream()))
//
// A call that may have run is repeated only if it is idempotent: its descriptor
// has an idempotency_level or a GET binding, its name starts with the word Get,
// List, BatchGet or Search and has no And or Or, or it is marked so with
// [retry.Idempotent] or a [retry.Rule].
//
// A failed call returns a [*retry.Error], from which the status package reads
// the server's code, message and details unchanged. The options grpc.Header,
// grpc.Trailer and grpc.Peer get the last attempt's values, and grpc.OnFinish
// runs once.
package grpcinterceptor

import (
	"hash/maphash"

	"github.com/retry/retry"
)

// Option sets up an interceptor.
type Option func(*interceptor)

// WithRetrier takes the policy from r, and shares holds and limits with r's
// other callers. Without it, or if r is nil, an interceptor makes its own
// Retrier with the default policy.
func WithRetrier(r *retry.Retrier) Option {
	return func(i *interceptor) { i.retrier = r }
}

type interceptor struct {
	retrier *retry.Retrier
	methods methodCache
	seed    maphash.Seed
}

func newInterceptor(opts []Option) *interceptor {
	i := &interceptor{seed: maphash.MakeSeed()}
	for _, opt := range opts {
		if opt != nil {
			opt(i)
		}
	}
	if i.retrier == nil {
		i.retrier, _ = retry.New(retry.Config{}) // The zero Config is valid.
	}
	return i
}
