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
	select {
	case c.pool <- struct{}{}:
		defer func() { <-c.pool }()
	case <-ctx.Done():
		cmd.SetErr(ctx.Err())
		return cmd.Err()
	}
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
		require.Equal(t, []time.Duration{200, 50, 0, 0, 0}, waits)
	})
}

func TestProbeOfAnOutageLeavesAHurriedCallerHalfOfItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, ask := slowLimits(t, time.Hour)
		ask(t.Context())
		for _, idle := range []time.Duration{time.Second, time.Hour} {
			time.Sleep(idle)
			ctx, cancel := context.WithTimeout(t.Context(), 40*time.Millisecond)
			took, ok := ask(ctx)
			cancel()
			require.False(t, ok)
			require.Equal(t, 20*time.Millisecond, took)
			time.Sleep(250 * time.Millisecond)
		}
	})
}

// unshared returns how many of n requests at once got an error while their callers still had time.
func unshared(ctx context.Context, n int, ask func(context.Context) (time.Duration, bool)) int64 {
	var (
		count   atomic.Int64
		callers sync.WaitGroup
	)
	for range n {
		callers.Go(func() {
			if _, ok := ask(ctx); !ok && ctx.Err() == nil {
				count.Add(1)
			}
		})
	}
	callers.Wait()
	return count.Load()
}

func TestBurstQueuesForAsLongAsRedisAnswers(t *testing.T) {
	for _, latency := range []time.Duration{time.Millisecond, 10 * time.Millisecond, 50 * time.Millisecond} {
		for _, deadline := range []time.Duration{15 * time.Millisecond, 200 * time.Millisecond, time.Hour} {
			synctest.Test(t, func(t *testing.T) {
				_, ask := slowLimits(t, latency)
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()
				require.Zero(t, unshared(ctx, 1500, ask), "latency %v, deadline %v", latency, deadline)
				time.Sleep(time.Minute) // For the requests whose callers left.
			})
		}
	}
}

func TestBurstLongAfterAnOutageIsDecidedByRedis(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, ask := slowLimits(t, time.Hour)
		require.EqualValues(t, 100, unshared(t.Context(), 100, ask))
		client.latency.Store(int64(5 * time.Millisecond))
		time.Sleep(time.Minute)
		require.Zero(t, unshared(t.Context(), 100, ask))
	})
}

func TestRequestOnADeadConnectionIsSentAgainWhileOthersSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, ask := slowLimits(t, time.Hour)
		var stuck sync.WaitGroup
		stuck.Go(func() {
			took, ok := ask(t.Context())
			assert.True(t, ok)
			assert.InDelta(t, time.Second, took, float64(100*time.Millisecond))
		})
		synctest.Wait()
		client.latency.Store(int64(7 * time.Millisecond))
		for range 200 {
			_, ok := ask(t.Context())
			require.True(t, ok)
		}
		stuck.Wait()
	})
}
