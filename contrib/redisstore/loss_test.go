package redisstore_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

// crowded returns a client of a small Redis, and what fills that with cached values until it evicts.
func crowded(t *testing.T, policy string) (client *redis.Client, fill func()) {
	client = connect(t, redistest.NewReal(t))
	require.NoError(t, client.Do(t.Context(), "config", "set", "maxmemory", "4mb").Err())
	require.NoError(t, client.Do(t.Context(), "config", "set", "maxmemory-policy", policy).Err())
	store, value, n := newCache(t, client, "project"), make([]byte, 64<<10), 0
	return client, func() {
		for range 100 {
			n++
			require.NoError(t, store.Set(t.Context(), strconv.Itoa(n), value, 24*time.Hour))
		}
		require.NotContains(t, client.Info(t.Context(), "stats").Val(), "evicted_keys:0\r")
	}
}

// passes reports whether a call would be sent under a limit of 3, as it is after an error.
func passes(t *testing.T, store quota.Store) bool {
	grants, err := store.Take(t.Context(), []quota.Claim{hourly("calls", 3, 1)})
	return err != nil || grants[0].Wait == 0
}

func TestLimitHoldsWhileTheCacheFillsRedis(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"volatile-ttl", "volatile-lru", "volatile-random", "allkeys-lfu", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			client, fill := crowded(t, policy)
			store, passed := newLimits(t, client, "project"), 0
			for range 20 {
				if fill(); passes(t, store) {
					passed++
				}
			}
			require.Equal(t, 3, passed)
		})
	}
}

func TestLimitOutlastsCachedValuesWhereTheSoonestToExpireAreEvicted(t *testing.T) {
	t.Parallel()
	client, fill := crowded(t, "volatile-ttl")
	passed := 0
	for range 20 {
		// A new process has no count of its own to put back.
		if fill(); passes(t, newLimits(t, client, "project")) {
			passed++
		}
	}
	require.Equal(t, 3, passed)
	keys := client.Keys(t.Context(), "retry:v1:limit:*").Val()
	require.Positive(t, client.PTTL(t.Context(), keys[0]).Val())
}

type damage func(ctx context.Context, client *redis.Client, key string) error

// overwrite puts text in the open slot, from one offset to another or else to its end.
func overwrite(from, to int, text string) damage {
	return func(ctx context.Context, client *redis.Client, key string) error {
		open := client.LIndex(ctx, key, -1).Val()
		if to == 0 {
			return client.LSet(ctx, key, -1, open[:from]+text).Err()
		}
		return client.LSet(ctx, key, -1, fmt.Sprintf("%s%*s%s", open[:from], to-from, text, open[to:])).Err()
	}
}

var damages = map[string]damage{
	"wrong type":     func(ctx context.Context, c *redis.Client, key string) error { return c.Set(ctx, key, "text", 0).Err() },
	"bad newest":     func(ctx context.Context, c *redis.Client, key string) error { return c.RPush(ctx, key, "text").Err() },
	"negative count": overwrite(192, 0, "-1000000"),
	"count of -inf":  overwrite(192, 0, "-inf"),
	"count of nan":   overwrite(192, 0, "nan"),
	"huge count":     overwrite(192, 0, "1e300"),
	"partial count":  overwrite(192, 0, "0.5"),
	"no count":       overwrite(192, 0, ""),
	"bad times":      overwrite(0, 48, "-1"),
}

func TestLostCountIsPutBackAndReported(t *testing.T) {
	client, ctx := connect(t, redistest.New(t)), t.Context()
	check := func(name string, spoil damage) {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, client.FlushAll(ctx).Err())
			store := newLimits(t, client, "project")
			take(t, store, hourly("calls", 5, 4))
			key := onlyKey(t, client)
			require.NoError(t, spoil(ctx, client, key))

			refusal := take(t, store, hourly("calls", 5, 5))[0]
			require.EqualValues(t, 4, refusal.Used)
			require.InDelta(t, time.Hour, refusal.Wait, float64(time.Minute))
			require.Positive(t, client.PTTL(ctx, key).Val())

			_, err := store.Take(ctx, []quota.Claim{hourly("calls", 5, 1)})
			require.ErrorContains(t, err, `lost the count of limit "calls"`)
			require.Positive(t, take(t, newLimits(t, client, "project"), hourly("calls", 5, 1))[0].Wait, "the reported call was not charged")
			require.Equal(t, []quota.Grant{{Used: 5}}, take(t, store, hourly("calls", 5, 0)))
		})
	}
	for name, spoil := range damages {
		check(name, spoil)
	}
	check("deleted", func(ctx context.Context, c *redis.Client, key string) error { return c.Del(ctx, key).Err() })
	check("bad oldest", func(ctx context.Context, c *redis.Client, key string) error { return c.LPush(ctx, key, "1 -9").Err() })
}

func TestNewProcessReportsAnUnreadableLimitAndStartsAfresh(t *testing.T) {
	client, ctx := connect(t, redistest.New(t)), t.Context()
	take(t, newLimits(t, client, "project"), hourly("calls", 5, 5))
	for name, spoil := range damages {
		require.NoError(t, spoil(ctx, client, onlyKey(t, client)), name)
		store := newLimits(t, client, "project")
		_, err := store.Take(ctx, []quota.Claim{hourly("calls", 5, 5)})
		require.ErrorContains(t, err, "lost the count", name)
		require.Positive(t, take(t, store, hourly("calls", 5, 1))[0].Wait, name)
	}
}

func TestCountOutlivesARestartOfRedis(t *testing.T) {
	server := redistest.New(t)
	client := connect(t, server)
	store := newLimits(t, client, "project")
	take(t, store, hourly("calls", 3, 3))
	require.NoError(t, server.Restart())
	require.False(t, passes(t, store))
	require.False(t, passes(t, newLimits(t, client, "project")))
}

func TestKeyThatOutlivedItsWindowIsNoLoss(t *testing.T) {
	client := connect(t, redistest.New(t))
	store, claim := newLimits(t, client, "project"), quota.Claim{Name: "calls", Count: 1, Cost: 1, Window: 20 * time.Millisecond}
	take(t, store, claim)
	time.Sleep(claim.Window)
	require.NoError(t, client.FlushAll(t.Context()).Err())
	require.Equal(t, []quota.Grant{{Used: 1}}, take(t, store, claim))
}

func TestCountThatIsPutBackLastsNoLongerThanItsKnownWait(t *testing.T) {
	client := connect(t, redistest.New(t))
	setClock := steppedClock(t, client)
	take(t, newLimits(t, client, "project"), hourly("calls", 3, 3))
	setClock(50 * time.Minute)
	store := newLimits(t, client, "project")
	before := take(t, store, hourly("calls", 3, 1))[0].Wait
	require.NoError(t, client.Del(t.Context(), onlyKey(t, client)).Err())
	require.InDelta(t, before, take(t, store, hourly("calls", 3, 1))[0].Wait, float64(time.Minute))
}

func TestAnswerThatComesLateDoesNotLowerTheCountThatIsPutBack(t *testing.T) {
	client := connect(t, redistest.New(t))
	var overtake func()
	client.AddHook(hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		err := next(ctx, cmd)
		if f := overtake; f != nil {
			overtake = nil
			f()
		}
		return err
	}))
	store := newLimits(t, client, "project")
	overtake = func() { take(t, store, hourly("calls", 3, 2)) }
	take(t, store, hourly("calls", 3, 1))
	require.NoError(t, client.FlushAll(t.Context()).Err())
	require.False(t, passes(t, store))
}
