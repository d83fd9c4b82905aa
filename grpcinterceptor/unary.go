package grpcinterceptor

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"unique"

	"google.golang.org/grpc"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// Unary returns an interceptor that retries unary calls, and hedges idempotent
// ones if the policy sets HedgeAfter. Interceptors after it in the chain run
// for each attempt.
func Unary(opts ...Option) grpc.UnaryClientInterceptor {
	i := newInterceptor(opts)
	idle := &sync.Pool{New: func() any { return newUnary(i) }}
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		u := idle.Get().(*unary)
		resettable := isResettable(reply)
		reusing := resettable && u.hasOptionsFor(opts)
		if !reusing {
			if u.passed = u.options(opts, u.onFinish); !resettable {
				u.passed = slices.Clip(append(u.passed, grpc.Header(&u.header))) // No header, no reply.
			}
		}
		if cc != u.cc {
			u.cc, u.host = cc, unique.Make(serverOf(targetOf(cc)))
			u.target.Host = u.host.Value()
		}

		var err error
		if pass, ok := i.engine.Pass(ctx, "", u.target.Host, method); !ok {
			u.target.Method, u.opts = method, opts
			err = u.loop(ctx, req, reply, cc, invoker)
		} else if err = invoker(ctx, method, req, reply, cc, u.passed...); err != nil || pass.NeedsTicket() {
			u.target.Method, u.opts = method, opts
			err = u.takeOver(ctx, req, reply, cc, invoker, err)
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

// unary is the part of a call that has to be on the heap, kept for the next call.
type unary struct {
	request
	evidence
	onFinish grpc.CallOption
	// passed is the options for the invoker. It is replaced but never changed,
	// as an inner interceptor may keep it.
	passed []grpc.CallOption
	target retry.Target
	call   retry.Call
	// host is interned, as is the name that the engine compares it with on every call.
	host unique.Handle[string]
	// strayed is set if an inner interceptor may have left an attempt running.
	strayed bool
}

func newUnary(i *interceptor) *unary {
	u := &unary{request: request{interceptor: i}}
	u.target = retry.Target{Protocol: retry.GRPC, Request: &u.request}
	u.onFinish = grpc.OnFinish(u.finish)
	return u
}

// hasOptionsFor reports whether the caller's options are plain settings, and
// the ones that passed was made from.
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

func (u *unary) loop(ctx context.Context, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker) error {
	defer u.endCall()
	u.call.Begin(ctx, u.interceptor.retrier, &u.target)
	return u.run(req, reply, cc, invoker, false)
}

// takeOver is loop for a call whose first attempt was made on a pass, and gave first.
func (u *unary) takeOver(ctx context.Context, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, first error) error {
	defer u.endCall()
	u.call.Begin(ctx, u.interceptor.retrier, &u.target)
	u.call = u.interceptor.engine.Adopt(u.call)
	if first == nil {
		u.call.Succeed()
		return nil
	}
	if err := u.fail(ctx, reply, first, cc); err != nil {
		return err
	}
	return u.run(req, reply, cc, invoker, true)
}

func (u *unary) endCall() {
	u.call.End()
	u.call, u.opts = retry.Call{}, nil
}

func (u *unary) run(req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, failed bool) error {
	_, mask := u.call.FieldMask()
	for ; ; failed = true {
		ctx, err := u.call.Next()
		if err != nil {
			return err
		}
		if failed {
			u.evidence = evidence{}
			reset(reply)
		}
		if u.call.Hedged() && asMessage(reply) != nil {
			err = u.race(ctx, req, reply, cc, invoker)
		} else {
			err = invoker(withMetadata(ctx, u.call.Previous(), mask), u.target.Method, req, reply, cc, u.passed...)
		}
		if err == nil {
			u.call.Succeed()
			return nil
		}
		if err = u.fail(ctx, reply, err, cc); err != nil {
			return err
		}
	}
}

func (u *unary) fail(ctx context.Context, reply any, err error, cc *grpc.ClientConn) error {
	u.strayed = u.strayed || !u.failed && ctx.Err() != nil
	if u.header != nil && !isResettable(reply) {
		u.call.Commit() // The reply may hold this attempt's fields, which another's would mix with.
	}
	return u.call.Fail(u.describe(err, cc))
}

// entrant is one of the attempts in a race, which share nothing that they write.
type entrant struct {
	evidence
	// reply is nil for the first attempt, which writes to the caller's.
	reply message
}

// race makes a hedged attempt, and leaves the winner's reply and evidence where
// a plain attempt would.
func (u *unary) race(ctx context.Context, req, callersReply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker) error {
	var started atomic.Int64
	earlier, callers := u.call.Previous(), u.opts
	_, mask := u.call.FieldMask()
	like := blank(asMessage(callersReply)) // The first attempt will be writing to the reply itself.

	winner, failure := retry.Race(ctx, &u.call, func(ctx context.Context) (*entrant, *policy.Failure) {
		e, reply := &entrant{}, callersReply
		hedges := int(started.Add(1)) - 1
		if hedges > 0 {
			e.reply = blank(like)
			reply = e.reply
		}
		ctx = withMetadata(ctx, earlier+hedges, mask)
		if err := invoker(ctx, u.target.Method, req, reply, cc, e.options(callers, grpc.OnFinish(e.finish))...); err != nil {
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
		move(asMessage(callersReply), winner.reply)
	}
	return nil
}
