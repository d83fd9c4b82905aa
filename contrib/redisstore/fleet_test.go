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
	quotaSliding = flag.Bool("quota.sliding", false, "make the server's window slide")
)

func documentServer(t *testing.T, opts ...retrytest.Option) *retrytest.Server {
	return retrytest.NewHTTP(t, append(opts, retrytest.Loopback(), retrytest.Handler(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(document(r.URL.Path)) })))...)
}

// enforceQuota answers 429 past the quota. Fixed windows turn over a little before
// each anniversary of the first request.
func enforceQuota(count int, per time.Duration, sliding bool) retrytest.ScriptFunc {
	var served []time.Time
	return func(_ int, r retrytest.Request) retrytest.Step {
		if len(served) >= count {
			window := func(at time.Time) time.Duration { return (at.Sub(served[0]) + per/4) / per }
			earlier := served[len(served)-count]
			if sliding && r.Time.Sub(earlier) < per || !sliding && window(earlier) == window(r.Time) {
				return retrytest.Step{Status: http.StatusTooManyRequests}
			}
		}
		served = append(served, r.Time)
		return retrytest.Step{}
	}
}

func TestEightProcessesSpendOneQuotaWithoutARefusal(t *testing.T) {
	count, per := *quotaCount, *quotaPer
	enforce := enforceQuota(count, per, *quotaSliding)
	var refusals atomic.Int64
	api := documentServer(t, retrytest.ScriptFunc(func(n int, r retrytest.Request) retrytest.Step {
		step := enforce(n, r)
		if step.Status != 0 {
			refusals.Add(1)
		}
		return step
	}))
	workers := startFleet(t, job{
		Redis: redistest.New(t).Addr, API: api.URL, Timeout: eventually,
		Limits: []quota.Limit{{Count: int64(count), Per: per}},
	})
	total := count * *quotaWindows
	workers.send(t, order{})
	require.Eventually(t, func() bool { return api.Count() >= total }, eventually+per*time.Duration(*quotaWindows), poll)
	require.Zero(t, refusals.Load())

	// With the whole quota used, each request follows the count-th before it by per.
	requests := api.Requests()[:total]
	var cycles []time.Duration
	var sum time.Duration
	for i, r := range requests[count:] {
		cycles = append(cycles, r.Time.Sub(requests[i].Time))
		sum += cycles[i]
	}
	slices.Sort(cycles)
	typical := per.Seconds() / cycles[len(cycles)/2].Seconds()
	t.Logf("%d requests, no 429; %.1f%% of the quota used; the closest pair a quota apart: %v",
		total, 100*per.Seconds()*float64(len(cycles))/sum.Seconds(), cycles[0])
	require.GreaterOrEqual(t, typical, 0.95)
	require.LessOrEqual(t, typical, 1.0)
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
	// await runs the workers until each has made a call and seen the event.
	await := func(kind retry.EventKind, change func()) {
		t.Helper()
		seen := make([]bool, len(workers))
		for deadline := time.Now().Add(eventually); slices.Contains(seen, false); change = func() {} {
			require.Less(t, time.Now(), deadline, "not every worker saw %s", kind)
			for i, r := range workers.callDuring(t, func() { time.Sleep(50 * time.Millisecond); change(); time.Sleep(200 * time.Millisecond) }) {
				seen[i] = seen[i] || r.Events[kind] > 0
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
