package layer

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/metadata"

	"github.com/retry/retry/policy"
)

// A retry tells its server how many attempts came before it. HTTP uses gRPC's
// name for that (gRFC A6), so that it survives a bridge between the two.
const (
	PreviousHeader   = "Grpc-Previous-Rpc-Attempts"
	PreviousMetadata = "grpc-previous-rpc-attempts"
)

// Request is an HTTP request that this service is handling. A gRPC handler's
// context has all of this already.
type Request struct {
	// Previous is how many attempts came before it. The handler clears it once the
	// response has begun, since the caller will then not retry.
	Previous atomic.Int32
	// CallFailed says that a call made to serve it has failed.
	CallFailed atomic.Bool
}

// ParsePrevious reads the values of [PreviousHeader].
func ParsePrevious(values []string) int32 {
	if len(values) == 0 {
		return 0
	}
	n, _ := strconv.ParseUint(strings.TrimSpace(values[0]), 10, 16) // Junk is 0, and too much is the most.
	return int32(n)
}

// Previous returns how many attempts came before the request that is being served under ctx. s is
// Of(ctx). Work that outlives its request gets 0.
func Previous(ctx context.Context, s *Context) int32 {
	if s != nil && s.Request != nil {
		if n := s.Request.Previous.Load(); n > 0 {
			return n
		}
	}
	values := metadata.ValueFromIncomingContext(ctx, PreviousMetadata)
	if values == nil {
		return 0
	}
	if rpc, ok := streamOf(ctx).(liveStream); ok && rpc.Context().Err() != nil {
		return 0
	}
	return ParsePrevious(values)
}

// Serving reports whether a request is being served under ctx. s is Of(ctx).
func Serving(ctx context.Context, s *Context) bool {
	return s != nil && s.Request != nil || streamOf(ctx) != nil
}

// Marker adds policy.PassedOnHeader to the answer to a request if a call made to serve it has
// failed. The request's caller then won't mistake a failure that is passed on for proof that the
// request did not run. The zero value is ready to use.
type Marker struct {
	// marked has the running RPCs that have the trailer, which grpc-go would
	// otherwise send once for each failed call.
	marked sync.Map
}

// MarkIf calls Mark if err is not nil. It is for a caller whose work ran under another context, as
// a cache's shared load does.
func (m *Marker) MarkIf(ctx context.Context, err error) {
	if err != nil {
		m.Mark(ctx, Of(ctx))
	}
}

// Mark marks the answer to any request that is being served under ctx. s is Of(ctx).
func (m *Marker) Mark(ctx context.Context, s *Context) {
	if s != nil && s.Request != nil {
		s.Request.CallFailed.Store(true)
	}
	stream := streamOf(ctx)
	if stream == nil {
		return
	}
	// Callers that lose this race must still find the trailer set when they return.
	set := sync.OnceFunc(func() { _ = stream.SetTrailer(metadata.Pairs(policy.PassedOnHeader, "1")) }) // It fails if the RPC is over.
	if rpc, ok := stream.(liveStream); ok && rpc.Context().Done() != nil {
		key := rpc.Context().Done()
		if first, marked := m.marked.LoadOrStore(key, set); marked {
			set = first.(func())
		} else {
			context.AfterFunc(rpc.Context(), func() { m.marked.Delete(key) })
		}
	}
	set()
}
