package mcpretry

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/retry/retry"
)

// errorCarrier is a context that carries a call's error back around the SDK. The SDK replaces the
// error if the context has ended, and can't return one along with a result.
type errorCarrier struct {
	context.Context
	err atomic.Pointer[retry.Error]
}

type errorCarrierKey struct{}

func (v *errorCarrier) Value(key any) any {
	if key == (errorCarrierKey{}) {
		return v
	}
	return v.Context.Value(key)
}

// record stores the outcome, which may be nil, of a message sent under ctx.
func record(ctx context.Context, err error) {
	if v, ok := ctx.Value(errorCarrierKey{}).(*errorCarrier); ok {
		last, _ := errors.AsType[*retry.Error](err)
		v.err.Store(last)
	}
}

// restore returns the call's own error if the SDK dropped it from err.
func (v *errorCarrier) restore(err error) error {
	last := v.err.Load()
	if last != nil && (errors.Is(err, mcp.ErrConnectionClosed) || v.Err() != nil && errors.Is(err, v.Err())) {
		return last
	}
	return err
}

func keepError[P, R any](ctx context.Context, call func(context.Context, P) (R, error), params P) (R, error) {
	v := &errorCarrier{Context: ctx}
	result, err := call(v, params)
	return result, v.restore(err)
}

func keepErrors[P, T any](ctx context.Context, list func(context.Context, P) iter.Seq2[T, error], params P) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		v := &errorCarrier{Context: ctx}
		list(v, params)(func(item T, err error) bool { return yield(item, v.restore(err)) })
	}
}
