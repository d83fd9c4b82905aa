package redisstore_test

import (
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
			options.Addr, options.Password, options.Dialer = server.Addr, "password", dialFrom(time.Millisecond)
			inVirtualTime(t, func(t *testing.T) {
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
		})
	}
}

func TestBurstOfCacheReadsIsNoOutage(t *testing.T) {
	server := redistest.NewReal(t)
	inVirtualTime(t, func(t *testing.T) {
		client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Dialer: dialFrom(20 * time.Millisecond), PoolSize: 2}))
		store := newCache(t, client, "project", defaultTimeout)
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
	})
}
