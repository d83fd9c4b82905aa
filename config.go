package retry

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// Unlimited as MaxAttempts retries until the context or MaxElapsed ends the call.
const Unlimited = -1

// Config is the policy of a [Retrier]. A zero field means its default, and the
// defaults suit background work; see [Interactive] for serving user requests.
type Config struct {
	// Backoff is the wait between attempts: by default 1 s, doubling up to
	// 32 s, with up to 1 s of jitter.
	Backoff backoff.Exponential
	// MaxAttempts counts the first attempt too, so 1 never retries. The
	// default is 7, whose waits outlast a per-minute quota.
	MaxAttempts int
	// MaxElapsed ends a call rather than wait beyond this long after it began.
	// Unlike a deadline it never cuts an attempt short. The default is no limit.
	MaxElapsed time.Duration
	// MaxStatedWait is the longest wait that a server or a spent limit may
	// impose. Beyond it the call ends at once, with the wait on the error. The
	// default is 5 minutes.
	MaxStatedWait time.Duration
	// AttemptTimeout limits the first attempt, and doubles after each timeout.
	// For a response body or a stream it covers the time until the server
	// starts to answer. The default is none.
	AttemptTimeout time.Duration
	// MaxAttemptTimeout caps that growth. A call that can't be repeated gets it
	// at once. The default is 8 times AttemptTimeout.
	MaxAttemptTimeout time.Duration
	// HedgeAfter starts a second attempt beside an idempotent one that has
	// taken this long. The first success wins. It applies to HTTP, unary RPCs
	// and [DoHedged]. The default is no hedging.
	HedgeAfter time.Duration
	// Actions overrides the policy table by code.
	Actions map[codes.Code]policy.Action
	// Rules override the fields above by method. The first match applies.
	Rules []Rule
	// Classify may amend the library's reading of a failure, typically by
	// recognizing an SDK's error type in f.Err.
	Classify func(f policy.Failure) policy.Failure
	// Refresh replaces a credential that a server has rejected with 401 or
	// UNAUTHENTICATED. It runs once for all the calls that met the same one, with
	// the values of the first one's context, for at most a minute. Each call then
	// gets one more attempt, which must pick up the new credential below this
	// library. Without it, such a call is not retried.
	Refresh func(ctx context.Context) error

	// Hold says what callers do when a target keeps refusing. By default they
	// wait together while one of them probes.
	Hold quota.HoldMode
	// Limits are quotas that the Retrier never exceeds.
	Limits []quota.Limit
	// LimitStore shares Limits with other processes. The default keeps them local.
	LimitStore quota.Store
	// Budget stops retries to a target while too many attempts fail. The
	// default is no budget.
	Budget quota.Budget
	// MaxTargets bounds the hosts and keys that are tracked. Calls to further ones
	// back off on their own. The default is 1,024, and there may be as many holds.
	MaxTargets int
	// MaxWaiters bounds the calls that wait on holds and limits. Further ones
	// that would have to wait are refused. The default is 100,000.
	MaxWaiters int

	// OnEvent is called for every [Event], from many goroutines. It must not block.
	OnEvent func(ctx context.Context, e Event)
	// Logger gets retries, give-ups and waits of a second or more at level Info,
	// holds and store outages at Warn, and the rest at Debug. The default is no logging.
	Logger *slog.Logger
	// LogErrors adds the text of each failure's error to the log, such as a
	// function's own. It is off by default, as a server may echo a secret there.
	LogErrors bool
	// Clock is the source of time. The default is the real one, which also
	// works under testing/synctest.
	Clock clock.Clock
	// Rand draws from [0, 1) for jitter, and must be safe for concurrent use.
	// The default is math/rand/v2's Float64.
	Rand func() float64
}

// Rule is the policy for some methods. A zero field keeps the Config's value,
// and fields that share a name with one of Config's mean the same.
type Rule struct {
	// Methods are patterns in which * stands for any run of characters:
	//
	//	/v1/documents/*              an HTTP path
	//	POST api.example.com/v1/*    the same with a verb and a host
	//	/pkg.Service/Get*            a gRPC method
	//	/tools/call/search           an MCP tool
	//	sync-*                       a function named with [Method]
	Methods []string
	// Protocol keeps the rule to one kind of call. The default is all kinds.
	Protocol Protocol

	Backoff           backoff.Exponential
	MaxAttempts       int
	MaxElapsed        time.Duration
	AttemptTimeout    time.Duration
	MaxAttemptTimeout time.Duration
	HedgeAfter        time.Duration
	// Actions is laid over the Config's.
	Actions map[codes.Code]policy.Action

	// MaxHedges is how many extra attempts may run beside the first, one more
	// after each HedgeAfter. The default is 1.
	MaxHedges int
	// Timeout is a deadline for the whole call: its attempts, its waits, and
	// reading its body or stream. The default is none.
	Timeout time.Duration
	// Idempotent marks the methods as safe to repeat whatever became of an attempt.
	Idempotent bool
	// AtMostOnce repeats them only when an attempt was never sent.
	AtMostOnce bool
	// Fields is the field mask to send, as for the option [Fields].
	Fields string
}

// Interactive returns a Config for serving user requests, where the default
// first wait of a second would outlast the caller's deadline: 3 attempts, waits
// from 20 ms, a retry budget, and at most 2 s for a stated wait. Add an AttemptTimeout
// if a server that has become slow should be held too.
func Interactive() Config {
	return Config{
		Backoff:       backoff.Exponential{Initial: 20 * time.Millisecond, Max: 250 * time.Millisecond},
		MaxAttempts:   3,
		MaxStatedWait: 2 * time.Second,
		Budget:        quota.Budget{MaxTokens: 100, TokenRatio: 0.2},
	}
}
