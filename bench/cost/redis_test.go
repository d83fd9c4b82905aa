package cost_test

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

// redisDecision reports whether a shared limit let one call through.
type redisDecision func(context.Context) (bool, error)

// redisContenders decide on n limits of count per period, on one default client.
func redisContenders(b *testing.B, client *redis.Client, n, count int, period time.Duration) (ours, peer redisDecision) {
	store, err := redisstore.NewLimits(client, "bench")
	require.NoError(b, err)
	claims := make([]quota.Claim, n)
	for i := range claims {
		claims[i] = quota.Claim{Name: "limit" + strconv.Itoa(i), Count: int64(count), Cost: 1, Window: period}
	}
	ours = func(ctx context.Context) (bool, error) {
		grants, err := store.Take(ctx, claims)
		return err == nil && grants[0].Wait == 0, err
	}
	limiter, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: count, Burst: count, Period: period}
	peer = func(ctx context.Context) (bool, error) {
		allowed := true
		for _, claim := range claims {
			result, err := limiter.Allow(ctx, claim.Name, limit)
			if err != nil {
				return false, err
			}
			allowed = allowed && result.Allowed > 0
		}
		return allowed, nil
	}
	return ours, peer
}

// BenchmarkSharedLimit alternates short runs of the two contenders, as a round
// trip's time drifts by more than they differ.
func BenchmarkSharedLimit(b *testing.B) {
	client := redis.NewClient(&redis.Options{Addr: redistest.NewReal(b).Addr})
	b.Cleanup(func() { _ = client.Close() })
	for _, c := range []struct {
		name          string
		limits, count int
		period        time.Duration
		allowed       bool
	}{
		{"granted", 1, 1e7, time.Minute, true},
		{"granted-sliding", 1, 1e6, time.Second, true},
		// A limit that is asked less than 1,024 times a window opens a slot each time.
		{"granted-new-slot", 1, 1e4, 10 * time.Millisecond, true},
		{"granted-three-limits", 3, 1e7, time.Minute, true},
		{"refused", 1, 1, time.Hour, false},
	} {
		b.Run(c.name, func(b *testing.B) {
			ctx := b.Context()
			require.NoError(b, client.FlushAll(ctx).Err())
			ours, peer := redisContenders(b, client, c.limits, c.count, c.period)
			const run = 20
			timeRun := func(decide redisDecision) float64 {
				start := time.Now()
				for range run {
					if allowed, err := decide(ctx); err != nil || allowed != c.allowed {
						b.Fatal(allowed, err)
					}
				}
				return float64(time.Since(start)) / run
			}
			for _, decide := range []redisDecision{ours, peer} {
				_, err := decide(ctx)
				require.NoError(b, err)
			}
			var ourTimes, peerTimes []float64
			for b.Loop() {
				ourTimes, peerTimes = append(ourTimes, timeRun(ours)), append(peerTimes, timeRun(peer))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(redisMedian(ourTimes), "retry-ns")
			b.ReportMetric(redisMedian(peerTimes), "redis_rate-ns")
			b.ReportMetric(redisMedian(ourTimes)/redisMedian(peerTimes), "ratio")
			b.ReportMetric(testing.AllocsPerRun(1, func() { timeRun(ours) })/run, "retry-allocs")
			b.ReportMetric(testing.AllocsPerRun(1, func() { timeRun(peer) })/run, "redis_rate-allocs")
		})
	}
}

func redisMedian(times []float64) float64 {
	slices.Sort(times)
	return times[len(times)/2]
}

// BenchmarkSharedCache sets the store's bounded wait beside the bare client.
func BenchmarkSharedCache(b *testing.B) {
	client := redis.NewClient(&redis.Options{Addr: redistest.NewReal(b).Addr})
	b.Cleanup(func() { _ = client.Close() })
	store, err := redisstore.NewCache(client, "bench", redisstore.WithTimeout(time.Minute))
	require.NoError(b, err)
	for _, size := range []int{1 << 10, 5 << 20} {
		value := make([]byte, size)
		require.NoError(b, store.Set(b.Context(), "key", value, time.Hour))
		require.NoError(b, client.Set(b.Context(), "key", value, time.Hour).Err())
		b.Run(strconv.Itoa(size)+"/retry", func(b *testing.B) {
			for b.Loop() {
				if _, found, err := store.Get(b.Context(), "key"); !found {
					b.Fatal(err)
				}
			}
		})
		b.Run(strconv.Itoa(size)+"/go-redis", func(b *testing.B) {
			for b.Loop() {
				if err := client.Get(b.Context(), "key").Err(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
