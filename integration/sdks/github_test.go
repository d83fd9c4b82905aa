package sdks_test

import (
	"context"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestDoWaitsOutGoGitHubsOwnRefusal(t *testing.T) {
	for name, limit := range map[string]func() retrytest.Step{
		"primary": func() retrytest.Step {
			return reply(403, `{}`, "X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", strconv.FormatInt(time.Now().Unix()+200, 10))
		},
		"secondary": func() retrytest.Step { return reply(403, secondaryLimit, "Retry-After", "200") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := retrytest.NewHTTP(t, retrytest.Script{limit(), reply(200, `{}`)})
				get := gitHubRepository(t, server.URL, &http.Client{Transport: server.Transport()}, false)
				require.Error(t, get(t.Context())) // From now on the client refuses by itself.
				attempts := 0
				require.NoError(t, retry.Do(t.Context(), func(ctx context.Context) error { attempts++; return get(ctx) }))
				assert.Equal(t, 2, attempts)
				assert.InDelta(t, 200.5, server.Gaps()[0].Seconds(), 0.5)
			})
		})
	}
}

func TestSecondaryLimitStopsEveryCallOfTheToken(t *testing.T) {
	for name, l := range map[string]layers{"transport": ours["transport"], "both": ours["both"]} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := retrytest.NewHTTP(t, retrytest.Script{reply(403, secondaryLimit), reply(200, `{}`)})
				get := l.setUp(t, gitHubRepository, server)
				var calls sync.WaitGroup
				for range 100 {
					calls.Go(func() { assert.NoError(t, get(t.Context())) })
					time.Sleep(500 * time.Millisecond)
				}
				calls.Wait()
				assert.Equal(t, 101, server.Count())
				assert.GreaterOrEqual(t, server.Gaps()[0], time.Minute)
			})
		})
	}
}
