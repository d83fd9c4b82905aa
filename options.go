package retry

import (
	"cmp"
	"fmt"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/fieldmask"
	"github.com/retry/retry/policy"
)

// Option overrides the [Config] and any [Rule] for one call. Pass it to [Do], or put it in a
// context with [With] for calls through HTTP, gRPC and MCP. A bad value ends the call before its
// first attempt, with the reason [BadOption].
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

// mark is what the user has said about whether a call may be repeated.
type mark uint8

const (
	unmarked mark = iota
	markIdempotent
	markAtMostOnce
)

// Off switches retries off for the call. It makes one attempt, which no hold delays. Declared
// limits still apply.
func Off() Option {
	return func(o overrides) overrides { o.off = true; return o }
}

// Idempotent marks the call as safe to repeat, even after an attempt that may have run. Use it for
// a write that does no harm if it runs twice.
func Idempotent() Option {
	return func(o overrides) overrides { o.mark = markIdempotent; return o }
}

// AtMostOnce repeats the call only after an attempt that was never sent. Use it if you don't trust
// even a 429 to mean that the server did nothing.
func AtMostOnce() Option {
	return func(o overrides) overrides { o.mark = markAtMostOnce; return o }
}

// On sets what to do about failures with one code, in place of the default in [policy.Table].
//
// Given to [Do], it also affects the calls that the function makes. Stop stops their retries too.
// Retry runs the function again although such a call ended as [NotRetryable], but never if that
// could run a write twice.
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

// Key names the quota that the call uses, such as the model named in its body. The key replaces the
// host as the call's target. Calls with one key share a hold whatever their protocol, host, path
// and credential, and a [quota.Limit] can select them. Keys appear in usage, logs and metrics, so
// they must not be secret.
func Key(key string) Option {
	return func(o overrides) overrides { o.key = key; return o }
}

// Cost sets how much each attempt takes from weighted limits, such as one on tokens a minute. It
// must not be negative. The default is 1.
func Cost(n int64) Option {
	return func(o overrides) overrides {
		o.cost, o.costed, o.err = n, true, cmp.Or(o.err, notNegative("retry.Cost", n))
		return o
	}
}

// Fields asks the server to send only these fields of its answer. The mask goes in the query
// parameter "fields" over HTTP, and in x-goog-fieldmask over gRPC. It may be written as
// "results(parent,content)" or as "results.parent,results.content", and may be 8 KiB long and 32
// levels deep. It is not added to a redirect, or to a request that has a mask already.
func Fields(mask string) Option {
	parsed, err := fieldmask.Parse(mask)
	return func(o overrides) overrides { o.mask, o.err = parsed, cmp.Or(o.err, err); return o }
}

// Method names a function for rules, limits and events. Functions with one name
// share a hold; a function with neither a name nor a [Key] is never held.
func Method(name string) Option {
	return func(o overrides) overrides { o.method = name; return o }
}

// Using runs a function with r's Config, holds, limits and budget. It is how [DoValue] and
// [DoHedged] take a Retrier, as Go has no generic methods. Adapters ignore it.
func Using(r *Retrier) Option {
	return func(o overrides) overrides { o.retrier = r; return o }
}
