package retry

import (
	"cmp"
	"fmt"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/fieldmask"
	"github.com/retry/retry/policy"
)

// Option overrides the policy for one call. Pass it to [Do], or put it in a
// context with [With] for calls through HTTP, gRPC and MCP. A bad value ends
// the call before its first attempt, with the reason [BadOption].
type Option func(overrides) overrides

// overrides goes in and out of options by value, which keeps it off the heap.
type overrides struct {
	retrier     *Retrier
	key, method string
	cost        int64
	mask        *fieldmask.Mask
	err         error
	actions     actions
	mark        mark
	off         bool
	// refreshing marks the calls that Config.Refresh makes.
	refreshing bool
	costed     bool
}

func (o overrides) apply(opts []Option) overrides {
	for _, opt := range opts {
		if opt != nil {
			o = opt(o)
		}
	}
	return o
}

// mark is the user's word on whether a call may be repeated.
type mark uint8

const (
	unmarked mark = iota
	markIdempotent
	markAtMostOnce
)

// Off makes one attempt, which no hold delays. Declared limits still apply.
func Off() Option {
	return func(o overrides) overrides { o.off = true; return o }
}

// Idempotent marks the call as safe to repeat whatever became of an attempt.
func Idempotent() Option {
	return func(o overrides) overrides { o.mark = markIdempotent; return o }
}

// AtMostOnce repeats the call only when an attempt was never sent.
func AtMostOnce() Option {
	return func(o overrides) overrides { o.mark = markAtMostOnce; return o }
}

// On overrides the policy table's action for one code.
func On(code codes.Code, action policy.Action) Option {
	return func(o overrides) overrides {
		if err := checkAction(code, action); err != nil {
			o.err = cmp.Or(o.err, fmt.Errorf("retry.On: %w", err))
			return o
		}
		o.actions.set(code, action)
		return o
	}
}

// Key names the quota that the call draws on, such as a model named in its
// body. Calls with one key share a hold whatever their protocol, host, path and
// credential, and a declared limit can select them. Keys appear in usage, logs
// and metrics, so they must not be secret.
func Key(key string) Option {
	return func(o overrides) overrides { o.key = key; return o }
}

// Cost is what each attempt takes from weighted limits, such as tokens a
// minute. The default is 1.
func Cost(n int64) Option {
	return func(o overrides) overrides {
		o.cost, o.costed, o.err = n, true, cmp.Or(o.err, notNegative("retry.Cost", n))
		return o
	}
}

// Fields asks the server for only these fields of its answer, as the query
// parameter fields over HTTP and as x-goog-fieldmask over gRPC. It takes
// "results(parent,content)" and "results.parent,results.content" alike. A mask
// that is already on the request wins.
func Fields(mask string) Option {
	parsed, err := fieldmask.Parse(mask)
	return func(o overrides) overrides { o.mask, o.err = parsed, cmp.Or(o.err, err); return o }
}

// Method names a function for rules, limits and events. Functions with one name
// share a hold; a function with neither a name nor a [Key] is never held.
func Method(name string) Option {
	return func(o overrides) overrides { o.method = name; return o }
}

// Using runs a function with r's policy and shared state. It is how [DoValue]
// and [DoHedged] take a Retrier, as Go has no generic methods.
func Using(r *Retrier) Option {
	return func(o overrides) overrides { o.retrier = r; return o }
}
