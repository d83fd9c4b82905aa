//go:build long

package redisstore_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

// startBursts starts b in n processes together.
func startBursts(t *testing.T, n int, b burst) fleet {
	f := make(fleet, n)
	for i := range f {
		f[i] = startProcess(t, burstVariable, b)
	}
	f.sumBursts(t)
	f.send(t, order{})
	return f
}

func (f fleet) sumBursts(t *testing.T) (sum burstResult) {
	for _, p := range f {
		var r burstResult
		require.NoError(t, p.reports.Decode(&r))
		sum = burstResult{sum.Sent + r.Sent, sum.Outages + r.Outages}
	}
	return sum
}

// It needs real time, in which 10,000 goroutines keep a process from reading its answers.
func TestFourProcessesInABurstKeepToOneLimit(t *testing.T) {
	for _, deadline := range []time.Duration{200 * time.Millisecond, 30 * time.Minute} {
		t.Run(deadline.String(), func(t *testing.T) {
			addr := distant(t, redistest.NewReal(t), oneWay)
			got := startBursts(t, 4, burst{Redis: addr, Calls: 10_000, Deadline: deadline}).sumBursts(t)
			t.Logf("%d of 40,000 calls were sent", got.Sent)
			require.LessOrEqual(t, got.Sent, tenThousandAnHour.Count)
			require.Zero(t, got.Outages)
			if deadline > burstTime {
				require.Positive(t, got.Sent)
			}
		})
	}
}

func TestShortageOfCPUIsNoOutage(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	store := newLimits(t, connect(t, redistest.NewReal(t)), "project", defaultTimeout)
	var (
		done atomic.Bool
		hogs sync.WaitGroup
	)
	defer hogs.Wait()
	defer done.Store(true)
	// Each keeps the CPU for 10 ms or more, so a turn at it comes less than once a timeout.
	for range 30 {
		hogs.Go(func() {
			for !done.Load() {
				continue
			}
		})
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if _, err := store.Take(ctx, []quota.Claim{hourly("calls", 1, 1)}); err != nil {
		require.Error(t, ctx.Err(), "it gave up first, with: %v", err)
	}
}

// These clients keep a read open, which would stop virtual time.
func TestFullPoolOfAClusterOrSentinelClientIsNoOutage(t *testing.T) {
	t.Parallel()
	const timeout = 2 * time.Second
	for name, dial := range map[string]func(*testing.T) redis.UniversalClient{
		"sentinel": func(t *testing.T) redis.UniversalClient {
			sentinel := redistest.NewSentinel(t, "main", redistest.NewReal(t))
			return closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}, PoolSize: 1}))
		},
		"cluster": func(t *testing.T) redis.UniversalClient {
			return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{redistest.NewCluster(t)[0].Addr}, PoolSize: 1}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := dial(t)
			take(t, newLimits(t, client, "project"), hourly("calls", 1, 1))
			// Watch keeps the one connection to the node of the limits.
			var waiting sync.WaitGroup
			defer waiting.Wait()
			require.NoError(t, client.Watch(t.Context(), func(*redis.Tx) error {
				store := newLimits(t, client, "project", redisstore.WithTimeout(timeout))
				waiting.Go(func() {
					grants, err := store.Take(t.Context(), []quota.Claim{hourly("calls", 1, 1)})
					if assert.NoError(t, err) {
						assert.Positive(t, grants[0].Wait)
					}
				})
				time.Sleep(timeout * 12 / 5)
				return nil
			}, "{project}"))
		})
	}
}
