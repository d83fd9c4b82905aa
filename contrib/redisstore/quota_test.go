package redisstore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// enforceQuota answers 429 past count requests in any span of per, and counts those.
func enforceQuota(count int, per time.Duration, refusals *atomic.Int64) retrytest.ScriptFunc {
	var served []time.Time
	return func(_ int, r retrytest.Request) retrytest.Step {
		if len(served) >= count && r.Time.Sub(served[len(served)-count]) < per {
			refusals.Add(1)
			return retrytest.Step{Status: http.StatusTooManyRequests}
		}
		served = append(served, r.Time)
		return retrytest.Step{}
	}
}

// virtualClock makes scripts go by the time of the bubble.
func virtualClock(t *testing.T) hook {
	var script atomic.Pointer[string]
	return func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		args, now := cmd.Args(), time.Now()
		if cmd.Name() == "eval" {
			assert.Contains(t, args[1], "call('TIME')")
			script.CompareAndSwap(nil, new(args[1].(string)))
		}
		args[0], args[1] = "eval", strings.Replace(*script.Load(), "call('TIME')", fmt.Sprintf("{%d, %d}", now.Unix(), now.Nanosecond()/1000), 1)
		return next(ctx, cmd)
	}
}

// Each client has what a process would: its own connections, store and Retrier.
func TestEightClientsSpendAQuotaInFullAndMeetNo429(t *testing.T) {
	const count, per, total = 100, 20 * time.Second, 4 * 100
	server := redistest.NewReal(t)
	inVirtualTime(t, func(t *testing.T) {
		var refusals, next atomic.Int64
		api := retrytest.NewHTTP(t, enforceQuota(count, per, &refusals))
		var clients sync.WaitGroup
		for i := range 8 {
			client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: dialFrom(time.Duration(1+i) * time.Millisecond)}))
			client.AddHook(virtualClock(t))
			r, err := retry.New(retry.Config{Limits: []quota.Limit{{Count: count, Per: per}}, LimitStore: newLimits(t, client, "project", defaultTimeout)})
			require.NoError(t, err)
			base := uneven{api.Transport(), rand.New(rand.NewPCG(uint64(i), 1))}
			caller := &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}
			clients.Go(func() {
				for next.Add(1) <= total {
					if resp, err := caller.Get(api.URL); assert.NoError(t, err) {
						assert.NoError(t, resp.Body.Close())
					}
				}
			})
		}
		clients.Wait()

		// With the whole quota used, each request follows the count-th before it by per.
		requests := api.Requests()
		var cycles time.Duration
		for i, r := range requests[count:] {
			cycles += r.Time.Sub(requests[i].Time)
		}
		used := per.Seconds() * float64(len(requests)-count) / cycles.Seconds()
		t.Logf("%d requests; %.1f%% of the quota used", len(requests), 100*used)
		require.Zero(t, refusals.Load())
		require.Len(t, requests, total)
		require.GreaterOrEqual(t, used, 0.97)
	})
}

// uneven takes up to 100 ms to deliver a request, which a window's margin has to cover.
type uneven struct {
	http.RoundTripper
	random *rand.Rand
}

func (u uneven) RoundTrip(req *http.Request) (*http.Response, error) {
	time.Sleep(time.Duration(u.random.IntN(100)) * time.Millisecond)
	return u.RoundTripper.RoundTrip(req)
}
