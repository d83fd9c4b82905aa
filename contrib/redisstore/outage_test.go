package redisstore_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

const (
	// hang is far above the stores' timeouts, and below clientTimeout.
	hang       = 15 * time.Second
	eventually = 30 * time.Second
	poll       = 10 * time.Millisecond
)

var hasty = redisstore.WithTimeout(100 * time.Millisecond)

func freeze(t *testing.T, server *redistest.Server) {
	t.Helper()
	err := server.Freeze()
	if errors.Is(err, errors.ErrUnsupported) {
		t.Skip("processes can't be frozen here")
	}
	require.NoError(t, err)
}

// caller makes calls under a shared limit, and follows the events about its store.
type caller struct {
	*retry.Retrier
	down atomic.Bool
}

func newCaller(t *testing.T, store quota.Store, count int64) *caller {
	c := new(caller)
	var err error
	c.Retrier, err = retry.New(retry.Config{
		Limits:     []quota.Limit{{Name: "calls", Count: count, Per: time.Hour}},
		LimitStore: store,
		OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventStoreDown || e.Kind == retry.EventStoreUp {
				c.down.Store(e.Kind == retry.EventStoreDown)
			}
		},
	})
	require.NoError(t, err)
	return c
}

func (c *caller) call(ctx context.Context) error {
	return c.Do(ctx, func(ctx context.Context) error { return ctx.Err() })
}

func (c *caller) awaitSharing(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool { return assert.NoError(t, c.call(t.Context())) && !c.down.Load() }, eventually, poll)
}

// opaque hides a client's type, as a user's wrapper would.
type opaque struct{ redis.UniversalClient }

func TestFrozenRedisDelaysCallsBrieflyWhateverTheClient(t *testing.T) {
	t.Parallel()
	for name, dial := range map[string]func(*testing.T, *redistest.Server) redis.UniversalClient{
		"default": func(t *testing.T, s *redistest.Server) redis.UniversalClient { return connect(t, s) },
		"wrapped": func(t *testing.T, s *redistest.Server) redis.UniversalClient { return opaque{connect(t, s)} },
		"no timeouts": func(t *testing.T, s *redistest.Server) redis.UniversalClient {
			return closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, ReadTimeout: -1, MaxRetries: 100}))
		},
		"no deadlines": func(t *testing.T, s *redistest.Server) redis.UniversalClient {
			return closing(t, redis.NewClient(&redis.Options{Addr: s.Addr, ReadTimeout: -2}))
		},
		"cluster": func(t *testing.T, s *redistest.Server) redis.UniversalClient {
			return closing(t, redis.NewClusterClient(&redis.ClusterOptions{
				ReadTimeout: clientTimeout,
				ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) {
					return []redis.ClusterSlot{{End: 16383, Nodes: []redis.ClusterNode{{Addr: s.Addr}}}}, nil
				},
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := redistest.New(t)
			c := newCaller(t, newLimits(t, dial(t, server), "project", hasty), 1e6)
			c.awaitSharing(t)

			freeze(t, server)
			start := time.Now()
			var burst sync.WaitGroup
			for range 200 {
				burst.Go(func() { assert.NoError(t, c.call(t.Context())) })
			}
			burst.Wait()
			for range 200 {
				require.NoError(t, c.call(t.Context()))
			}
			require.Less(t, time.Since(start), hang)
			require.True(t, c.down.Load())

			require.NoError(t, server.Thaw())
			c.awaitSharing(t)
		})
	}
}

func TestFrozenRedisLeavesTimeForACallWithAShortDeadline(t *testing.T) {
	inVirtualTime(t, func(t *testing.T) {
		var network retrytest.Network
		frozen, err := network.Listen("127.0.0.1:6379")
		require.NoError(t, err)
		client := closing(t, redis.NewClient(&redis.Options{Addr: frozen.Addr().String(), Dialer: network.DialContext, ReadTimeout: clientTimeout}))
		c := newCaller(t, newLimits(t, client, "project"), 10)
		ctx, cancel := context.WithTimeout(t.Context(), 8*time.Second)
		defer cancel()
		start := time.Now()
		require.NoError(t, c.call(ctx))
		require.Less(t, time.Since(start), 5*time.Second)
	})
}

func TestFrozenRedisIsNoticedWhenEveryCallerIsInAHurry(t *testing.T) {
	t.Parallel()
	server := redistest.New(t)
	c := newCaller(t, newLimits(t, connect(t, server), "project", defaultTimeout), 1e6)
	c.awaitSharing(t)
	freeze(t, server)
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		return c.call(ctx) == nil && c.down.Load()
	}, hang, poll)
}

func TestOneHurriedCallerDoesNotStopTheSharing(t *testing.T) {
	server := redistest.New(t)
	store := newLimits(t, connect(t, server), "project")
	freeze(t, server)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	_, err := store.Take(ctx, []quota.Claim{hourly("calls", 9, 1)})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, server.Thaw())
	require.Zero(t, take(t, store, hourly("calls", 9, 1))[0].Wait)
}

func TestLocalCountRulesWhileRedisIsDown(t *testing.T) {
	server := redistest.New(t)
	c := newCaller(t, newLimits(t, connect(t, server), "project", hasty), 3)
	require.NoError(t, c.call(t.Context()))
	server.Kill()
	require.NoError(t, c.call(t.Context()))
	require.NoError(t, c.call(t.Context()))
	require.True(t, c.down.Load())
	var stopped *retry.Error
	require.ErrorAs(t, c.call(t.Context()), &stopped)
	require.Equal(t, retry.Limited, stopped.Reason)
}

func TestOutageLeavesNoGoroutine(t *testing.T) {
	server := redistest.New(t)
	client := connect(t, server)
	limits, store := newLimits(t, client, "project", hasty), newCache(t, client, "project", hasty)
	freeze(t, server)
	_, err := limits.Take(t.Context(), []quota.Claim{hourly("calls", 9, 1)})
	require.ErrorContains(t, err, "Redis is unavailable")
	_, _, err = store.Get(t.Context(), "key")
	require.ErrorContains(t, err, "Redis is unavailable")

	require.Eventually(t, func() bool {
		var stacks bytes.Buffer
		return pprof.Lookup("goroutine").WriteTo(&stacks, 1) == nil && !strings.Contains(stacks.String(), "contrib/redisstore.")
	}, hang, poll)
}

func TestHooksSeeTheCallersValues(t *testing.T) {
	type key struct{}
	client := connect(t, redistest.New(t))
	var seen any
	client.AddHook(hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		seen = ctx.Value(key{})
		return next(ctx, cmd)
	}))
	_, err := newLimits(t, client, "project").Take(context.WithValue(t.Context(), key{}, "span"), []quota.Claim{hourly("calls", 9, 1)})
	require.NoError(t, err)
	require.Equal(t, "span", seen)
}

func TestPanicInAHookLosesNoTurn(t *testing.T) {
	client := connect(t, redistest.New(t))
	var panics atomic.Bool
	client.AddHook(hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		if panics.Load() {
			panic("bad hook")
		}
		return next(ctx, cmd)
	}))
	limits, store := newLimits(t, client, "project"), newCache(t, client, "project")
	panics.Store(true)
	for range 100 {
		_, _, err := store.Get(t.Context(), "key")
		require.ErrorContains(t, err, "bad hook")
		_, err = limits.Take(t.Context(), []quota.Claim{hourly("calls", 9, 1)})
		require.ErrorContains(t, err, "bad hook")
	}
	panics.Store(false)
	checkTakesAllOrNothing(t, limits)
	require.NoError(t, store.Set(t.Context(), "key", nil, time.Hour))
}

// counting counts the stores' commands that reach a client.
func counting(client *redis.Client) *atomic.Int64 {
	sent := new(atomic.Int64)
	client.AddHook(hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		sent.Add(1)
		return next(ctx, cmd)
	}))
	return sent
}

func TestCacheIsSparedAFrozenRedisHoweverShortItsDeadlines(t *testing.T) {
	t.Parallel()
	server := redistest.New(t)
	store := newCache(t, connect(t, server), "project", redisstore.WithTimeout(0))
	freeze(t, server)
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, _, readErr := store.Get(ctx, "key")
		writeErr := store.Set(ctx, "key", nil, time.Hour)
		return readErr != nil && writeErr != nil && ctx.Err() == nil
	}, hang, poll)
}

func TestRedisThatHoldsWritesBackStillServesCachedValues(t *testing.T) {
	t.Parallel()
	server, ctx := redistest.NewReal(t), t.Context()
	client := connect(t, server)
	sent := counting(client)
	store := newCache(t, client, "project", redisstore.WithTimeout(0))
	require.NoError(t, newCache(t, client, "project").Set(ctx, "key", []byte("text"), time.Hour))
	if err := client.Do(ctx, "client", "pause", clientTimeout.Milliseconds(), "write").Err(); err != nil {
		t.Skip("it needs Redis 6.2: ", err)
	}
	require.Eventually(t, func() bool {
		short, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		before := sent.Load()
		spared := store.Set(short, "other", nil, time.Hour) != nil && sent.Load() == before && short.Err() == nil
		_, found, _ := store.Get(ctx, "key")
		return spared && found
	}, hang, poll)
}

func TestRedisThatAnswersOnlyPingsIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.NewReal(t)
	client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: 1}))
	c := newCaller(t, newLimits(t, client, "project", hasty), 9)
	if err := client.Do(t.Context(), "client", "pause", clientTimeout.Milliseconds(), "write").Err(); err != nil {
		t.Skip("it needs Redis 6.2: ", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	require.NoError(t, c.call(ctx))
	require.True(t, c.down.Load())
}

// go-redis drops a connection that says READONLY, so each retry is greeted anew.
func TestReplicaThatGreetsAndRefusesIsDown(t *testing.T) {
	t.Parallel()
	server := redistest.NewReal(t)
	host, port, err := net.SplitHostPort(redistest.NewReal(t).Addr)
	require.NoError(t, err)
	require.NoError(t, connect(t, server).Do(t.Context(), "replicaof", host, port).Err())
	client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, MaxRetries: 1e6, MaxRetryBackoff: 20 * time.Millisecond}))
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	_, err = newLimits(t, client, "project", defaultTimeout).Take(ctx, []quota.Claim{hourly("calls", 9, 1)})
	require.ErrorContains(t, err, "Redis is unavailable")
}

func TestRefusedConnectionIsAnOutageBeforeTheTimeout(t *testing.T) {
	t.Parallel()
	server := redistest.New(t)
	client := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, DialerRetries: 1e6}))
	store := newLimits(t, client, "project", redisstore.WithTimeout(5*time.Second))
	take(t, store, hourly("calls", 9, 1))
	server.Kill()
	_, err := store.Take(t.Context(), []quota.Claim{hourly("calls", 9, 1)})
	require.ErrorContains(t, err, "refused")
}
