package grpcinterceptor

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"unique"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

// Unary returns an interceptor that retries unary calls, and hedges idempotent ones if the Config
// sets HedgeAfter. Interceptors after it in the chain run for each attempt.
//
// Hedged attempts share one request, so later interceptors must not change it. They have all ended
// when the call returns. A reply that is not a protocol buffer can't be cleared, so such a call is
// not retried once the server has sent its header.
func Unary(opts ...Option) grpc.UnaryClientInterceptor {
	i := newInterceptor(opts)
	idle := &sync.Pool{New: func() any { return newUnary(i) }}
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		u := idle.Get().(*unary)
		resettable := isResettable(reply)
		reusing := resettable && u.hasOptionsFor(opts)
		if !reusing {
			if u.passed = u.options(opts, u.onFinish); !resettable {
				// Without a header, nothing was written to the reply.
				u.passed = slices.Clip(append(u.passed, grpc.Header(&u.header)))
			}
		}
		if cc != u.cc {
			u.cc, u.host = cc, unique.Make(serverOf(targetOf(cc)))
		}

		var err error
		if pass, ok := i.engine.Pass(ctx, "", u.host.Value(), method); !ok {
			err = u.start(ctx, &invocation{method, req, reply, invoker}, opts)
		} else if err = invoker(ctx, method, req, reply, cc, u.passed...); err != nil || pass.NeedsTicket() {
			err = u.takeOver(ctx, &invocation{method, req, reply, invoker}, opts, pass, err)
		}

		if !reusing {
			u.report(opts)
			announce(opts, err)
			if !u.hasOptionsFor(opts) {
				u.passed = nil // They may hold the caller's credentials.
			}
		}
		if !u.strayed {
			u.evidence = evidence{}
			idle.Put(u)
		}
		return err
	}
}

// unary is the state of a call that has to be on the heap. It is pooled, so that a call allocates nothing.
type unary struct {
	request
	evidence
	onFinish grpc.CallOption
	// passed is the options for the invoker. It is replaced but never changed,
	// as an inner interceptor may keep it.
	passed []grpc.CallOption
	// host is interned, so the engine can compare it with a target's name by address.
	host unique.Handle[string]
	// strayed is set if an inner interceptor may have left an attempt running. That could still
	// write to this unary, so it is not reused.
	strayed bool
}

func newUnary(i *interceptor) *unary {
	u := &unary{request: request{interceptor: i}, host: unique.Make("")}
	u.onFinish = grpc.OnFinish(u.finish)
	return u
}

// hasOptionsFor reports whether passed can be reused: the caller's options are plain settings, and
// the same as last time.
func (u *unary) hasOptionsFor(callers []grpc.CallOption) bool {
	if len(u.passed) != len(callers)+evidenceOptions {
		return false
	}
	for i, opt := range callers {
		var same bool
		switch opt.(type) {
		case grpc.StaticMethodCallOption:
			_, same = u.passed[i].(grpc.StaticMethodCallOption)
		case grpc.FailFastCallOption, grpc.MaxRecvMsgSizeCallOption, grpc.MaxSendMsgSizeCallOption,
			grpc.CompressorCallOption, grpc.ContentSubtypeCallOption, grpc.MaxRetryRPCBufferSizeCallOption:
			same = opt == u.passed[i]
		}
		if !same {
			return false
		}
	}
	return true
}

// invocation is the arguments that each attempt of a call shares.
type invocation struct {
	method     string
	req, reply any
	invoker    grpc.UnaryInvoker
}

func (u *unary) start(ctx context.Context, in *invocation, opts []grpc.CallOption) error {
	var call retry.Call
	u.opts = opts
	defer u.end(&call)
	call.Begin(ctx, u.interceptor.retrier, &retry.Target{Protocol: retry.GRPC, Host: u.host.Value(), Method: in.method, Request: &u.request})
	return u.run(&call, in, false)
}

// statusErrorType is that of a bare status, which can't wrap a retry.After or a nested call's error.
var statusErrorType = reflect.TypeOf(status.Error(codes.Unknown, ""))

// takeOver goes on from a first attempt that was made with pass, and gave err.
func (u *unary) takeOver(ctx context.Context, in *invocation, opts []grpc.CallOption, pass private.Pass, err error) error {
	engine := u.interceptor.engine
	if reflect.TypeOf(err) == statusErrorType && policy.Lookup(status.Code(err)).Action == policy.Stop {
		f := u.describe(err, u.cc)
		if f.Answered && f.Fate == policy.FateUnknown && engine.Reject(ctx, pass, f.Code) {
			return engine.Rejection(f, true)
		}
	}
	u.opts = opts
	call := engine.Adopt(ctx, pass, "", u.host.Value(), in.method, &u.request)
	defer u.end(&call)
	if err == nil {
		call.Succeed()
		return nil
	}
	if err = u.fail(ctx, &call, in.reply, err); err != nil {
		return err
	}
	return u.run(&call, in, true)
}

func (u *unary) end(call *retry.Call) {
	call.End()
	u.opts = nil
}

func (u *unary) run(call *retry.Call, in *invocation, failed bool) error {
	_, mask := call.FieldMask()
	for ; ; failed = true {
		ctx, err := call.Next()
		if err != nil {
			return err
		}
		if failed {
			u.evidence = evidence{}
			reset(in.reply)
		}
		if call.Hedged() && asMessage(in.reply) != nil {
			err = u.race(ctx, call, *in)
		} else {
			err = in.invoker(withMetadata(ctx, call.Previous(), mask), in.method, in.req, in.reply, u.cc, u.passed...)
		}
		if err == nil {
			call.Succeed()
			return nil
		}
		if err = u.fail(ctx, call, in.reply, err); err != nil {
			return err
		}
	}
}

func (u *unary) fail(ctx context.Context, call *retry.Call, reply any, err error) error {
	u.strayed = u.strayed || !u.failed && ctx.Err() != nil
	if u.header != nil && !isResettable(reply) {
		call.Commit() // The reply may hold this attempt's fields, which would mix with the next one's.
	}
	return call.Fail(u.describe(err, u.cc))
}

// entrant is one of the attempts of a hedged call. Each has its own evidence and reply.
type entrant struct {
	evidence
	// reply is nil for the first attempt, which writes to the caller's.
	reply message
}

// race makes a hedged attempt, and leaves the winner's reply and evidence where
// a plain attempt would.
func (u *unary) race(ctx context.Context, call *retry.Call, in invocation) error {
	var started atomic.Int64
	earlier, callers, cc := call.Previous(), u.opts, u.cc
	_, mask := call.FieldMask()
	like := blank(asMessage(in.reply)) // The first attempt will be writing to the reply itself.

	winner, failure := retry.Race(ctx, call, func(ctx context.Context) (*entrant, *policy.Failure) {
		e, reply := &entrant{}, in.reply
		hedges := int(started.Add(1)) - 1
		if hedges > 0 {
			e.reply = blank(like)
			reply = e.reply
		}
		ctx = withMetadata(ctx, earlier+hedges, mask)
		if err := in.invoker(ctx, in.method, in.req, reply, cc, e.options(callers, grpc.OnFinish(e.finish))...); err != nil {
			return e, new(e.describe(err, cc))
		}
		return e, nil
	}, nil)

	// Race has waited for the losers.
	u.evidence = winner.evidence
	if failure != nil {
		return failure.Err
	}
	if winner.reply != nil {
		move(asMessage(in.reply), winner.reply)
	}
	return nil
}
