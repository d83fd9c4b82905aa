package redisstore_test

import (
	"context"
	"runtime"
	"strconv"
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

var defaultTimeout = redisstore.WithTimeout(0)

func TestPoolThatTheProgramHasFilledIsNoOutage(t *testing.T) {
	for name, options := range map[string]redis.Options{
		"waits":     {PoolSize: 1},
		"times out": {PoolSize: 1, PoolTimeout: time.Millisecond, MaxRetries: -1},
		"refuses":   {MaxActiveConns: 1},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.NewReal(t)
			require.NoError(t, connect(t, server).ConfigSet(t.Context(), "requirepass", "password").Err())
			options.Addr, options.Password = server.Addr, "password"
			client := closing(t, redis.NewClient(&options))
			limits, store := newLimits(t, client, "project", defaultTimeout), newCache(t, client, "project", defaultTimeout)
			take(t, limits, hourly("calls", 1, 1))

			held := client.Conn()
			require.NoError(t, held.Ping(t.Context()).Err())
			time.AfterFunc(1200*time.Millisecond, func() { _ = held.Close() })
			var others sync.WaitGroup
			defer others.Wait()
			others.Go(func() { assert.NoError(t, store.Set(t.Context(), "key", nil, time.Hour)) })
			others.Go(func() {
				_, _, err := store.Get(t.Context(), "key")
				assert.NoError(t, err)
			})
			require.Positive(t, take(t, limits, hourly("calls", 1, 1))[0].Wait)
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

func TestBurstOfCacheReadsIsNoOutage(t *testing.T) {
	addr := distant(t, redistest.NewReal(t), 10*time.Millisecond)
	store := newCache(t, closing(t, redis.NewClient(&redis.Options{Addr: addr, PoolSize: 2})), "project", defaultTimeout)
	var (
		failed atomic.Int64
		reads  sync.WaitGroup
	)
	for i := range 300 {
		reads.Go(func() {
			if _, _, err := store.Get(t.Context(), strconv.Itoa(i)); err != nil {
				failed.Add(1)
			}
		})
	}
	reads.Wait()
	require.Zero(t, failed.Load())
}

func TestFullPoolOfAClusterOrSentinelClientIsNoOutage(t *testing.T) {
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
			client := dial(t)
			take(t, newLimits(t, client, "project"), hourly("calls", 1, 1))
			// Watch keeps the one connection to the node of the limits.
			var waiting sync.WaitGroup
			defer waiting.Wait()
			require.NoError(t, client.Watch(t.Context(), func(*redis.Tx) error {
				store := newLimits(t, client, "project", defaultTimeout)
				waiting.Go(func() {
					grants, err := store.Take(t.Context(), []quota.Claim{hourly("calls", 1, 1)})
					if assert.NoError(t, err) {
						assert.Positive(t, grants[0].Wait)
					}
				})
				time.Sleep(600 * time.Millisecond)
				return nil
			}, "{project}"))
		})
	}
}
