// Package retry repeats a failed call when that can help and is safe, at the time that the server wants.
//
// [Do] retries a function:
//
//	err := retry.Do(ctx, func(ctx context.Context) error {
//		return store.Save(ctx, report)
//	})
//
// An adapter does the same for every call of a client. Packages httptransport and grpcinterceptor
// are the adapters for HTTP and gRPC, and contrib/mcpretry is the one for MCP:
//
//	client := &http.Client{Transport: httptransport.New(nil)}
//
// # Calls and attempts
//
// A call is what your code asks for: one HTTP request, one RPC or one use of Do. An attempt is one try at a
// call, and a retry is any attempt after the first. By default a call makes up to 7 attempts. When one
// fails, the library asks two questions, and retries only if both answers are yes.
//
// Can a retry help? Package policy gives every failure a gRPC code, whatever its protocol, and has
// a table of what to do about each code. A rate limit, an outage or a timeout is retried. A bad
// request is not. [On] and [Config.Actions] override the table.
//
// Is a retry safe? A call is idempotent if running it twice does no harm, and such a call is always safe to
// retry. The library counts as idempotent a GET, PUT or DELETE, a request with an Idempotency-Key, an RPC
// with a name such as GetBook or ListBooks, and any function that you give to Do.
//
// Any other call, such as most POSTs, is retried only on proof that it did not run: it was never
// sent, a rate limit stopped it, or the server asked for a retry in a header. A bare 503 or a lost
// connection is no proof, because the server may have done the work first. If you know better, mark
// the call with [Idempotent] or [AtMostOnce]:
//
//	ctx = retry.With(ctx, retry.Idempotent())
//
// # Waits
//
// The backoff is the wait between attempts. By default it starts at 1 s and doubles up to 32 s,
// with some random jitter so that callers don't all return together. The six waits add up to just
// over a minute, which outlasts a per-minute quota. That suits background work. For calls that a
// user is waiting on, start from [Interactive].
//
// A server may state a wait, as in a Retry-After header. The call then waits at least that long. If
// the next wait would pass the context's deadline, or the stated wait is longer than
// [Config.MaxStatedWait], the call returns its last failure at once.
//
// # Retriers
//
// A [Retrier] holds your settings, given as a [Config], and the state that its calls share. Make
// one and keep it for as long as the client:
//
//	r, err := retry.New(retry.Config{MaxAttempts: 4})
//	if err != nil {
//		return err
//	}
//	client := &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}
//
// An adapter that is given no Retrier makes its own. The function Do shares nothing between calls,
// so use [Retrier.Do] if yours should. A [Rule] overrides the Config for some methods, and an
// [Option] overrides both for one call.
//
// # Targets, holds, limits and the budget
//
// A target is where a call goes: its host, or a name that you choose with [Key]. A Retrier has
// three ways to keep its calls from overwhelming a target.
//
// A hold makes calls wait together while a target keeps failing or throttling them. One call at a
// time is sent as a probe. Once a probe succeeds, the rest follow at a pace that the server can
// take. A hold covers only the paths and the credential that are failing, and it lets a call go
// when its deadline is near. Holds are on by default; see [quota.HoldMode].
//
// A limit is a quota that you declare, so that the server never has to refuse. Calls wait their turn:
//
//	cfg.Limits = []quota.Limit{{Count: 100, Per: time.Minute}}
//
// A Retrier also keeps to the limits that a server states in its rate-limit headers.
//
// The budget switches retries to a target off while too many of its attempts fail. First attempts
// still go. There is no budget by default; see [quota.Budget].
//
// # Errors
//
// A call that does not succeed ends in an [*Error]. It has the last failure, the number of attempts
// and the [Reason] for stopping, and it wraps the last attempt's error:
//
//	if e, ok := errors.AsType[*retry.Error](err); ok {
//		fmt.Println(e.Code, e.Attempts, e.Reason) // Unavailable 7 attempts_spent
//	}
//
// If the library retried, waited or withheld a retry, the error's text also says why it stopped and
// what you can do. Otherwise the text is what it would be without the library.
//
// HTTP differs in one way. If the last attempt got a response, such as a 503, you get that response
// and a nil error, as from any http.Client. httptransport.CheckResponse turns it into an Error.
//
// A function under Do can steer the retries through its error: [Permanent] stops them, and [After]
// sets the next wait.
//
// # Layers and services
//
// A layer is any one place that retries, such as Do or an adapter. When this library's layers are
// nested, their retries add up and don't multiply. Here Do and the client share one count of 7
// attempts, and don't make 49:
//
//	err := retry.Do(ctx, func(ctx context.Context) error {
//		return fetch(ctx, client, url)
//	})
//
// If the client sends a write that fails and may have run, Do does not run the function again.
//
// The same goes for a chain of services. While a server handles a request that is itself a retry,
// each call that it makes gets one attempt, and the caller at the top does the retrying. A gRPC
// server needs no set-up for this. An HTTP server wraps its handler in httptransport.Handler.
//
// All of this travels in the context, so always pass on the one that you are given. Other
// libraries' retries do multiply with these, so switch them off.
//
// # Running in production
//
// A Config can be read from JSON or YAML, and [Retrier.Update] applies a new one while calls run.
// [Config.Refresh] replaces a credential that a server has rejected. [Progress] is for loops that
// reconnect or poll for a long time.
//
// To see what calls are doing and why they wait, set [Config.Logger] or [Config.OnEvent], read
// [Retrier.Usage], or serve package statuspage. To test code that retries, see package retrytest.
package retry
