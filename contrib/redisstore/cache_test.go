package redisstore_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/cache/cachetest"
	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
)

func newCache(t *testing.T, client redis.UniversalClient, namespace string, opts ...redisstore.Option) *redisstore.Cache {
	t.Helper()
	store, err := redisstore.NewCache(client, namespace, append([]redisstore.Option{longTimeout}, opts...)...)
	require.NoError(t, err)
	return store
}

func pagesIn(store cache.Store) *cache.Cache[string] {
	return cache.New[string](time.Hour, cache.WithStore(store, "pages"), cache.StoreTimeout(time.Minute))
}

// getOr returns the cached value, or else caches and returns fresh.
func getOr(t *testing.T, pages *cache.Cache[string], key, fresh string) string {
	t.Helper()
	value, err := pages.Get(t.Context(), key, func(context.Context) (string, error) { return fresh, nil })
	require.NoError(t, err)
	return value
}

func TestEveryKindOfClient(t *testing.T) {
	t.Parallel()
	for name, dial := range map[string]func(*testing.T) redis.UniversalClient{
		"single": func(t *testing.T) redis.UniversalClient { return connect(t, redistest.New(t)) },
		"sentinel": func(t *testing.T) redis.UniversalClient {
			sentinel := redistest.NewSentinel(t, "main", redistest.NewReal(t))
			return closing(t, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}}))
		},
		"cluster": func(t *testing.T) redis.UniversalClient {
			return closing(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{redistest.NewCluster(t)[0].Addr}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := dial(t)
			// On a cluster these reach all three nodes.
			for _, namespace := range []string{"a", "b", "c", "{}", "}{"} {
				checkTakesAllOrNothing(t, newLimits(t, client, namespace))
			}
			if cluster, ok := client.(*redis.ClusterClient); ok {
				require.NoError(t, cluster.ForEachMaster(t.Context(), func(ctx context.Context, node *redis.Client) error {
					return node.RandomKey(ctx).Err()
				}), "a node has no limit")
			}
			require.NoError(t, cachetest.TestStore(t.Context(), newCache(t, client, "project"), time.Sleep))
		})
	}
}

func TestCacheKeyIsVersionedExpiresAndHoldsNoCredential(t *testing.T) {
	client := connect(t, redistest.New(t))
	getOr(t, pagesIn(newCache(t, client, "project")), cache.Key("doc", "Bearer SECRET"), "text")
	key := onlyKey(t, client)
	require.Regexp(t, `^retry:v1:cache:project:pages:[0-9a-f]{64}$`, key)
	require.InDelta(t, time.Hour, client.PTTL(t.Context(), key).Val(), float64(time.Minute))
}

func TestCacheNamespacesAreApart(t *testing.T) {
	client := connect(t, redistest.New(t))
	require.NoError(t, newCache(t, client, "a").Set(t.Context(), "b:c", []byte("text"), time.Hour))
	for namespace, key := range map[string]string{"a:b": "c", "b": "b:c"} {
		_, found, err := newCache(t, client, namespace).Get(t.Context(), key)
		require.NoError(t, err)
		require.False(t, found)
	}
	_, err := redisstore.NewCache(client, "")
	require.ErrorContains(t, err, "namespace")
}

func TestUnreadableEntryIsAMissAndIsReplaced(t *testing.T) {
	client, ctx := connect(t, redistest.New(t)), t.Context()
	pages := pagesIn(newCache(t, client, "project"))
	getOr(t, pages, "doc", "first")
	key := onlyKey(t, client)
	for name, spoil := range map[string]func() error{
		"junk":       func() error { return client.Set(ctx, key, "junk", 0).Err() },
		"empty":      func() error { return client.Set(ctx, key, "", 0).Err() },
		"altered":    func() error { return client.Append(ctx, key, "x").Err() },
		"wrong type": func() error { client.Del(ctx, key); return client.RPush(ctx, key, "x").Err() },
	} {
		require.NoError(t, spoil())
		require.Equal(t, name, getOr(t, pages, "doc", name))
		require.Equal(t, name, getOr(t, pages, "doc", "loaded again"))
	}
}

func TestDocumentedPermissionsAreEnough(t *testing.T) {
	server := redistest.NewReal(t)
	require.NoError(t, connect(t, server).ACLSetUser(t.Context(), "worker", "on", ">password",
		"~retry:*", "+get", "+set", "+eval", "+evalsha", "+time", "+del", "+pexpire", "+@list").Err())
	client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Username: "worker", Password: "password"}))
	checkTakesAllOrNothing(t, newLimits(t, client, "project"))
	pages := pagesIn(newCache(t, client, "project"))
	require.Equal(t, getOr(t, pages, "doc", "first"), getOr(t, pages, "doc", "second"))
}

// laggingClient finds no key, after a latency, in virtual time.
type laggingClient struct {
	redis.UniversalClient
	latency, reads atomic.Int64
}

func (c *laggingClient) Get(context.Context, string) *redis.StringCmd {
	c.reads.Add(1)
	time.Sleep(time.Duration(c.latency.Load()))
	return redis.NewStringResult("", redis.Nil)
}

func (*laggingClient) Set(context.Context, string, any, time.Duration) *redis.StatusCmd {
	return redis.NewStatusResult("OK", nil)
}

func TestOnlyTheStoreDecidesWhenACacheGoesBackToRedis(t *testing.T) {
	for stall, pause := range map[time.Duration]time.Duration{200 * time.Millisecond: 0, 3 * time.Second: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			client := new(laggingClient)
			pages := cache.New[string](time.Hour, cache.WithStore(newCache(t, client, "project", defaultTimeout), "pages"))
			get := func() {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				_, err := pages.Get(ctx, "key", func(context.Context) (string, error) { return "text", nil })
				require.NoError(t, err)
			}
			client.latency.Store(int64(stall))
			for range 3 {
				get()
			}
			client.latency.Store(0)
			time.Sleep(stall + pause)
			before := client.reads.Load()
			get()
			require.Greater(t, client.reads.Load(), before, "after a stall of %v", stall)
		})
	}
}
