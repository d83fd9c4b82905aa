package main

import (
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/retrytest"
)

// Each # is a digit that depends on the jitter.
const want = `HTTP GET: the server throttles, then fails, then answers
   0.0s  attempt 1  timeout 0.5s
   0.0s    failed   429 RESOURCE_EXHAUSTED: Rate limit or quota
   0.0s    retry    in #.#s: the server asked for 2s, plus jitter
   #.#s  attempt 2  timeout 0.5s
   #.#s    failed   503 UNAVAILABLE: The server could not take the call
   #.#s    retry    in #.#s: backoff with jitter
   #.#s  attempt 3  timeout 0.5s
   #.#s  succeeded  OK

gRPC GetItem: the server stalls, then takes 0.7s, so the timeout has to grow
   0.0s  attempt 1  timeout 0.5s
   0.5s    failed   DEADLINE_EXCEEDED: Too slow
   0.5s    retry    in #.#s: backoff with jitter
   #.#s  attempt 2  timeout 1.0s
   #.#s  succeeded  OK

gRPC GetItem: the key lacks rights, which no retry can fix
   0.0s  attempt 1  timeout 0.5s
   0.0s    failed   PERMISSION_DENIED: Key lacks rights, or the API is switched off
   0.0s  stopped    not retryable
   0.0s  advice     Check the key's rights and that the API is enabled

HTTP POST: the connection drops, and a retry might place the order twice
   0.0s  attempt 1  timeout 4.0s
   0.0s    failed   UNAVAILABLE: Network drop or restart
   0.0s  stopped    unsafe
   0.0s  advice     If running it twice does no harm, allow that with: ctx = retry.With(ctx, retry.Idempotent())

`

func TestTimelineShowsEveryAttemptAndDecision(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		start := time.Now()
		require.NoError(t, run(t.Context(), &out, retrytest.On(new(retrytest.Network))))

		assert.Regexp(t, "^"+strings.ReplaceAll(regexp.QuoteMeta(want), "#", `\d`)+"$", out.String())
		assert.Less(t, time.Since(start), 10*time.Second)
	})
}
