package redisstore_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

var (
	quotaCount   = flag.Int("quota.count", 40, "calls that the fleet's quota allows")
	quotaPer     = flag.Duration("quota.per", time.Second, "the length of its window")
	quotaWindows = flag.Int("quota.windows", 4, "how many windows to run for")
	// The margin of a one-second window is 20 ms, which a busy machine can take to deliver a request.
	quotaSliding = flag.Bool("quota.sliding", false, "enforce the quota in a sliding window, and require no 429 and 95% of it used")
)

func documentServer(t *testing.T, opts ...retrytest.Option) *retrytest.Server {
	return retrytest.NewHTTP(t, append(opts, retrytest.Loopback(), retrytest.Handler(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(document(r.URL.Path)) })))...)
}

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

func TestEightProcessesSpendOneQuota(t *testing.T) {
	count, per := *quotaCount, *quotaPer
	var (
		refusals atomic.Int64
		script   []retrytest.Option
	)
	if *quotaSliding {
		script = append(script, enforceQuota(count, per, &refusals))
	}
	api := documentServer(t, script...)
	workers := startFleet(t, job{
		Redis: redistest.New(t).Addr, API: api.URL, Timeout: eventually,
		Limits: []quota.Limit{{Count: int64(count), Per: per}},
	})
	total, start := count**quotaWindows, time.Now()
	workers.send(t, order{})
	require.Eventually(t, func() bool { return api.Count() >= total }, eventually+per*time.Duration(*quotaWindows), poll)

	// However slow the machine is, no request can come before its window.
	requests := api.Requests()[:total]
	for i, r := range requests {
		require.GreaterOrEqual(t, r.Time.Sub(start), per*time.Duration(i/count), "request %d", i)
	}

	// With the whole quota used, each request follows the count-th before it by per.
	var cycles time.Duration
	for i, r := range requests[count:] {
		cycles += r.Time.Sub(requests[i].Time)
	}
	used := per.Seconds() * float64(total-count) / cycles.Seconds()
	t.Logf("%d requests; %.1f%% of the quota used", total, 100*used)
	if *quotaSliding {
		require.Zero(t, refusals.Load())
		require.GreaterOrEqual(t, used, 0.95)
	}
}

func TestEightProcessesFetchAStoredDocumentNoMore(t *testing.T) {
	api := documentServer(t)
	workers := startFleet(t, job{Redis: redistest.New(t).Addr, API: api.URL, Timeout: eventually})
	var paths []string
	for i := range workers {
		own := []string{fmt.Sprintf("/documents/%d/%d", i, 1<<10)}
		if i < 2 {
			own = append(own, fmt.Sprintf("/documents/%d/%d", i, 5<<20))
		}
		workers[i:i+1].get(t, own...)
		paths = append(paths, own...)
	}
	workers.get(t, paths...)
	require.Equal(t, len(paths), api.Count())

	// Processes that miss together each fetch, but none does so afterwards.
	workers.get(t, "/documents/100/1024")
	fetched := api.Count()
	workers.get(t, "/documents/100/1024")
	require.Equal(t, fetched, api.Count())
}

func TestEightProcessesOutliveRedis(t *testing.T) {
	t.Parallel()
	server, api := redistest.New(t), documentServer(t)
	workers := startFleet(t, job{Redis: server.Addr, API: api.URL, Limits: []quota.Limit{{Count: 1e6, Per: time.Minute}}})
	var slowest time.Duration
	calls := 0
	// await runs the workers until that has been the latest event in each.
	await := func(kind retry.EventKind, change func()) {
		t.Helper()
		seen := make([]bool, len(workers))
		for deadline := time.Now().Add(eventually); slices.Contains(seen, false); change = func() {} {
			require.Less(t, time.Now(), deadline, "not every worker saw %s", kind)
			for i, r := range workers.callDuring(t, func() { time.Sleep(50 * time.Millisecond); change(); time.Sleep(200 * time.Millisecond) }) {
				seen[i] = seen[i] || r.Latest == kind
				slowest, calls = max(slowest, r.Slowest), calls+r.Calls
			}
		}
	}
	await(retry.EventStoreDown, server.Kill)
	await(retry.EventStoreUp, func() { require.NoError(t, server.Restart()) })
	await(retry.EventStoreDown, func() { freeze(t, server) })
	await(retry.EventStoreUp, func() { require.NoError(t, server.Thaw()) })
	t.Logf("%d calls, none failed; the slowest took %v", calls, slowest)
	require.Less(t, slowest, hang)

	name := 0
	require.Eventually(t, func() bool {
		name++
		path, before := fmt.Sprintf("/documents/%d/1024", name), api.Count()
		workers[:1].get(t, path)
		workers.get(t, path)
		return api.Count() == before+1
	}, eventually, 10*poll, "the cache is not shared again")
}
