package redisstore_test

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

// longTimeout keeps a busy machine from looking like an outage.
var longTimeout = redisstore.WithTimeout(20 * time.Second)

// clientTimeout is so long that only a store's own timeout can pass for one.
const clientTimeout = 2 * time.Minute

func closing[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func connect(t *testing.T, server *redistest.Server) *redis.Client {
	return closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: clientTimeout}))
}

func newLimits(t *testing.T, client redis.UniversalClient, namespace string, opts ...redisstore.Option) *redisstore.Limits {
	t.Helper()
	limits, err := redisstore.NewLimits(client, namespace, append([]redisstore.Option{longTimeout}, opts...)...)
	require.NoError(t, err)
	return limits
}

func take(t *testing.T, store quota.Store, claims ...quota.Claim) []quota.Grant {
	t.Helper()
	grants, err := store.Take(t.Context(), claims)
	require.NoError(t, err)
	require.Len(t, grants, len(claims))
	return grants
}

func hourly(name string, count, cost int64) quota.Claim {
	return quota.Claim{Name: name, Count: count, Cost: cost, Window: time.Hour}
}

func onlyKey(t *testing.T, client *redis.Client) string {
	t.Helper()
	keys, err := client.Keys(t.Context(), "retry:*").Result()
	require.NoError(t, err)
	require.Len(t, keys, 1)
	return keys[0]
}

// hook wraps each of the stores' commands.
type hook func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error

func (h hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		switch cmd.Name() {
		case "eval", "evalsha", "get", "set":
			return h(ctx, cmd, next)
		}
		return next(ctx, cmd)
	}
}

// steppedClock makes scripts take the time from a key, and returns what sets it.
func steppedClock(t *testing.T, client *redis.Client) func(time.Duration) {
	var script string
	client.AddHook(hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		args := cmd.Args()
		if cmd.Name() == "eval" {
			require.Contains(t, args[1], "call('TIME')")
			script = strings.Replace(args[1].(string), "'TIME'", "'HMGET', 'clock', 's', 'us'", 1)
		}
		args[0], args[1] = "eval", script
		return next(ctx, cmd)
	}))
	set := func(d time.Duration) {
		now := time.Unix(1_800_000_000, 0).Add(d)
		require.NoError(t, client.HSet(t.Context(), "clock", "s", now.Unix(), "us", now.Nanosecond()/1000).Err())
	}
	set(0)
	return set
}

// lossyConn ends in place of delivering a reply, when lose says so.
type lossyConn struct {
	net.Conn
	lose func() bool
}

func (c lossyConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.lose() {
		return 0, io.EOF
	}
	return n, err
}
