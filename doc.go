// Package retry repeats failed calls when that can help and is safe, at the
// time that the server wants.
//
// [Do] retries a function. The packages httptransport and grpcinterceptor put
// the same engine behind an http.Client and a gRPC connection:
//
//	client := &http.Client{Transport: httptransport.New(nil)}
//
// # Calls and attempts
//
// A call is what your code asks for, and an attempt is one try at it. After an
// attempt fails, the engine asks two questions.
//
// Can a retry help? Package policy gives every failure a gRPC code, whatever its
// protocol, and has a table of what to do about each code. A rate limit, an outage
// or a timeout may pass. A bad request will not.
//
// Is a retry safe? A read is always safe to repeat. A write is repeated only on
// proof that it did not run: it was never sent, a rate limit stopped it, or the
// server invited a retry. A bare 503 or a lost connection is no proof. If you know
// better, say so with [Idempotent] or [AtMostOnce].
//
// If both answers are yes, the call waits and tries again. The wait grows with
// each attempt, and is never shorter than one that the server states.
//
// # Retriers
//
// A [Retrier] is a policy, made from a [Config], and the state that its calls
// share. When a server keeps refusing them, they wait together while one of them
// probes; this is called a hold. A Retrier also keeps calls within the limits that
// you declare. An adapter that is given no Retrier makes its own.
//
// [Rule] changes the policy for some methods, and an [Option] for one call.
//
// # Running in production
//
// A Config reads JSON and YAML, and [Retrier.Update] applies a new one while calls
// run. Config.Refresh replaces a credential that a server has rejected. [Progress]
// serves loops that reconnect or poll for a long time.
//
// To see what calls are doing, set Config.Logger or Config.OnEvent, read
// [Retrier.Usage], or serve package statuspage. Each says what a call waits for.
//
// # Layers and services
//
// Retries add up and don't multiply. A function under [Do] that calls through an
// adapter shares one count of attempts with it, and is not run again once a write
// of its own is in doubt. A service that is handling a retry makes one attempt at
// each of its own calls, and leaves the retrying to its caller. All of this travels
// in the context, so pass on the one that you are given.
//
// # Errors
//
// A call that does not succeed ends in an [*Error], which says what failed last,
// whether the call may have run, why the retries stopped and what to do about it.
package retry
