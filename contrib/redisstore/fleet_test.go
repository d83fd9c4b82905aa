package redisstore_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func documentServer(t *testing.T) *retrytest.Server {
	return retrytest.NewHTTP(t, retrytest.Loopback(), retrytest.Handler(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(document(r.URL.Path)) })))
}

func TestEightProcessesSpendOneQuota(t *testing.T) {
	t.Parallel()
	const count, per, total = 40, time.Second, 4 * 40
	api := documentServer(t)
	workers := startFleet(t, job{
		Redis: redistest.New(t).Addr, API: api.URL, Timeout: eventually,
		Limits: []quota.Limit{{Count: count, Per: per}},
	})
	start := time.Now()
	workers.send(t, order{})
	require.Eventually(t, func() bool { return api.Count() >= total }, 2*eventually, poll)

	// However slow the machine is, no request can come before its window.
	for i, r := range api.Requests()[:total] {
		require.GreaterOrEqual(t, r.Time.Sub(start), per*time.Duration(i/count), "request %d", i)
	}
}

func TestEightProcessesFetchAStoredDocumentNoMore(t *testing.T) {
	t.Parallel()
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
