package redisstore_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/quota"
)

// slowClient grants every claim after a latency, over two connections, in virtual time.
type slowClient struct {
	redis.UniversalClient
	pool    chan struct{}
	latency atomic.Int64
}

func (c *slowClient) Process(ctx context.Context, cmd redis.Cmder) error {
	c.pool <- struct{}{}
	defer func() { <-c.pool }()
	select {
	case <-time.After(time.Duration(c.latency.Load())):
		cmd.(*redis.IntSliceCmd).SetVal([]int64{0, 1})
	case <-ctx.Done():
		cmd.SetErr(ctx.Err())
	}
	return cmd.Err()
}

// slowLimits returns what makes a request, with the default timeout, and times it.
func slowLimits(t *testing.T, latency time.Duration) (*slowClient, func(context.Context) (time.Duration, bool)) {
	client := &slowClient{pool: make(chan struct{}, 2)}
	client.latency.Store(int64(latency))
	store, err := redisstore.NewLimits(client, "project")
	require.NoError(t, err)
	return client, func(ctx context.Context) (time.Duration, bool) {
		start := time.Now()
		_, err := store.Take(ctx, []quota.Claim{hourly("calls", 1e6, 1)})
		return time.Since(start), err == nil
	}
}

func TestOutageCostsOneCallerASecondOneTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, ask := slowLimits(t, time.Hour)
		for range 3 {
			var (
				waited  atomic.Int64
				callers sync.WaitGroup
			)
			time.Sleep(time.Second)
			for i := range 100 {
				callers.Go(func() {
					time.Sleep(time.Duration(min(i, 1)) * 251 * time.Millisecond)
					took, ok := ask(t.Context())
					assert.False(t, ok)
					waited.Add(int64(took))
				})
			}
			callers.Wait()
			require.EqualValues(t, 250*time.Millisecond, waited.Load())
		}
		client.latency.Store(0)
		time.Sleep(time.Second)
		for range 2 {
			_, ok := ask(t.Context())
			require.True(t, ok)
		}
	})
}

func TestRunOfHurriedCallersFindsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, ask := slowLimits(t, time.Hour)
		var waits []time.Duration
		for range 5 {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			took, _ := ask(ctx)
			cancel()
			waits = append(waits, took/time.Millisecond)
		}
		require.Equal(t, []time.Duration{100, 100, 100, 0, 0}, waits)
	})
}

func TestBurstQueuesOnlyWhileRedisKeepsUp(t *testing.T) {
	for latency, wantShared := range map[time.Duration]bool{time.Millisecond: true, 10 * time.Millisecond: false} {
		synctest.Test(t, func(t *testing.T) {
			_, ask := slowLimits(t, latency)
			var (
				unshared atomic.Int64
				callers  sync.WaitGroup
			)
			for range 1500 {
				callers.Go(func() {
					took, ok := ask(t.Context())
					assert.LessOrEqual(t, took, 5*250*time.Millisecond)
					if !ok {
						unshared.Add(1)
					}
				})
			}
			callers.Wait()
			require.Equal(t, wantShared, unshared.Load() == 0, "latency %v", latency)
		})
	}
}
