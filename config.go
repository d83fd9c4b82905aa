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

// Config has the settings of a [Retrier]. A zero field means its default. The defaults suit
// background work; for calls that a user is waiting on, start from [Interactive].
type Config struct {
	// Backoff is the wait between attempts: by default 1 s, doubling up to
	// 32 s, with up to 1 s of jitter.
	Backoff backoff.Exponential
	// MaxAttempts is how many attempts a call may make, the first included, so 1 never retries.
	// [Unlimited] lifts the limit. The default is 7, whose waits outlast a per-minute quota.
	// Unless it is 1, it does not count the attempts that a hold sends to test the server, or lets
	// go when it drops a pace.
	MaxAttempts int
	// MaxElapsed is how long after it began a call may still wait and retry. Unlike a deadline, it
	// never cuts an attempt short. The default is no limit.
	MaxElapsed time.Duration
	// MaxStatedWait is the longest wait that a call accepts from a server, as in Retry-After, or
	// for a spent limit to refill. If the wait is longer, the call fails at once, and its Error's
	// Wait has the length. The default is 5 minutes.
	MaxStatedWait time.Duration
	// AttemptTimeout limits how long the first attempt may take. It doubles after each attempt that
	// times out. For a response body or a stream, it covers only the time until the server starts
	// to answer. The default is none, so that long calls keep working.
	//
	// A write that would not be repeated after a timeout gets MaxAttemptTimeout instead, which by
	// default is 8 times as long.
	AttemptTimeout time.Duration
	// MaxAttemptTimeout is the most that AttemptTimeout grows to. A call that is not idempotent gets this
	// much from the start, as it can't be retried after a timeout. The default is 8 times AttemptTimeout.
	MaxAttemptTimeout time.Duration
	// HedgeAfter switches hedging on: if an idempotent call's attempt takes this long, a second one
	// starts beside it, and the first success wins. The default is no hedging.
	//
	// It applies to [DoHedged], to unary RPCs that return protocol buffers, and to HTTP requests,
	// except upgrades and bodies without GetBody. Hedges count as attempts and against limits. Each
	// target is allowed two at first and then 8% of its calls, of which ten can be saved up. No
	// hedge is sent if it would have to wait, the budget is spent, the target is held, or over a
	// tenth of its latest calls failed.
	HedgeAfter time.Duration
	// Actions says what to do about each code, in place of the default in [policy.Table].
	Actions map[codes.Code]policy.Action
	// Rules override the fields above for some methods. Only the first rule that matches a call applies.
	Rules []Rule
	// Classify, if set, gets every failure as the library understands it, and returns the failure
	// to act on. Use it to recognize an error type of your own in f.Err.
	Classify func(f policy.Failure) policy.Failure
	// Refresh gets a new credential after a server has answered 401 or UNAUTHENTICATED. Each call that was
	// rejected then gets one more attempt, if it can be sent again. That attempt must pick up the new
	// credential below this library, as in the base transport. By default such a call is not retried.
	//
	// Refresh runs once for all the calls that were rejected together, and one run at a time. Its
	// context has the values of the first such call, and ends after a minute. Once three runs in a
	// row have failed or not helped, calls get that result without a new run, for up to 10 s.
	//
	// If the Retrier serves several accounts, give each a [Key], and read the account from the
	// context. A call first tries whichever refresh has just run, and then gets its own.
	Refresh func(ctx context.Context) error

	// Hold says what calls do while their target keeps failing. By default they wait together while
	// one of them probes the target.
	Hold quota.HoldMode
	// Limits are quotas that the Retrier never exceeds. The default is none.
	Limits []quota.Limit
	// LimitStore shares Limits with other processes. The default keeps them local.
	LimitStore quota.Store
	// Budget stops retries to a target while too many attempts fail. The
	// default is no budget.
	Budget quota.Budget
	// MaxTargets is how many hosts and keys the Retrier tracks. Further targets have no hold or
	// budget, and Usage adds them up under [quota.OtherTargets]. When one of those fails, idle
	// targets are dropped to make room. The default is 1,024. A higher value also raises the bound
	// on holds, which is otherwise 1,024.
	MaxTargets int
	// MaxWaiters is how many calls may wait on holds and limits at once. A further call that would
	// have to wait fails with [TooManyWaiters]. The default is 100,000.
	MaxWaiters int

	// OnEvent is called for every [Event], from many goroutines. It must not block.
	OnEvent func(ctx context.Context, e Event)
	// Logger logs events: holds and store outages at level Warn, retries and give-ups at Info, and
	// the rest at Debug. A wait of a second or more for a hold or a limit is at Info too, as is one in
	// 10 s of those of unknown length. A wait between polls is always at Debug. The default is no logging.
	//
	// The log has no query, header or body. In a path it masks any segment of 12 characters or more
	// that does not read as words, and all that follows a segment such as "hooks" or "token".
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

// Rule overrides a [Config] for some methods. A field with the same name as one of Config's means
// the same, and if it is zero the Config's value applies. A Backoff that is not zero replaces the
// whole of the Config's.
type Rule struct {
	// Methods selects the calls, and must not be empty. In a pattern, * stands for any run of
	// characters, slashes included. A host has its port unless that is 80 or 443.
	//
	//	/v1/documents/*              an HTTP path
	//	POST api.example.com/v1/*    the same with a verb and a host
	//	/pkg.Service/Get*            a gRPC method
	//	/tools/call/search           an MCP tool
	//	sync-*                       a function named with [Method]
	//	DELETE                       every HTTP request with this verb, and a function of this name
	//
	// A bare verb never overrides a later rule's AtMostOnce. To mark a bare POST or PATCH
	// Idempotent, set Protocol too, or write "POST *".
	Methods []string
	// Protocol keeps the rule to one kind of call. The default is all kinds.
	Protocol Protocol

	Backoff           backoff.Exponential
	MaxAttempts       int
	MaxElapsed        time.Duration
	AttemptTimeout    time.Duration
	MaxAttemptTimeout time.Duration
	HedgeAfter        time.Duration
	// Actions overrides the Config's, code by code.
	Actions map[codes.Code]policy.Action

	// MaxHedges is how many extra attempts may run beside the first, one more
	// after each HedgeAfter. The default is 1.
	MaxHedges int
	// Timeout is a deadline for the whole call: its attempts, its waits, and
	// reading its body or stream. The default is none.
	Timeout time.Duration
	// Idempotent marks the calls as safe to repeat, even after an attempt that may have run.
	Idempotent bool
	// AtMostOnce repeats them only after an attempt that was never sent.
	AtMostOnce bool
	// Fields is the field mask to send, as for the option [Fields].
	Fields string
}

// Interactive returns a Config for calls that a user is waiting on, where the default first wait of
// a second is too long. It has 3 attempts, a backoff from 20 ms to 250 ms, a retry budget, and a
// MaxStatedWait of 2 s.
//
// It has no AttemptTimeout. Add one if a server that has become slow should be held too.
func Interactive() Config {
	return Config{
		Backoff:       backoff.Exponential{Initial: 20 * time.Millisecond, Max: 250 * time.Millisecond},
		MaxAttempts:   3,
		MaxStatedWait: 2 * time.Second,
		Budget:        quota.Budget{MaxTokens: 100, TokenRatio: 0.2},
	}
}
