// Package scenarios runs this library and its peers through simulated quotas
// and outages. Virtual time needs testing/synctest, so the command is a test.
// From the repository's root, this prints the table and redraws the plots:
//
//	go test -C bench/scenarios -compare -plots ../../docs/plots
//
// Add -rows with a regular expression to run only some scenarios, and -seed to
// vary the servers and this library's jitter. The peers draw their own jitter,
// so their figures vary a little from run to run.
//
// Every library gets 7 attempts and waits that double from 1 to 32 s, with its
// default jitter, and honors Retry-After. Where the limit is declared,
// failsafe-go uses its own rate limiter, and the peers that have none get
// golang.org/x/time/rate under their retries. failsafe-go runs twice, the
// second time with its circuit breaker.
package scenarios
