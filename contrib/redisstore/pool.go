package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// pooled is a client for one server, or a type that embeds one.
type pooled interface {
	Options() *redis.Options
	PoolStats() *redis.PoolStats
}

// diagnose checks whether a silence comes from the client's connection pool. It reports up if the
// pool is full but Redis answers on another connection, and an error if Redis can't be dialed.
// Otherwise it looks again at each interval, until ctx ends.
func diagnose(ctx context.Context, client redis.UniversalClient, interval time.Duration, key string, command []any) (up bool, err error) {
	node, ok := client.(pooled)
	if cluster, isCluster := client.(*redis.ClusterClient); isCluster {
		master, err := cluster.MasterForKey(ctx, key)
		node, ok = master, err == nil
	}
	for dialed := false; ok; {
		o, stats := node.Options(), node.PoolStats()
		switch used := int(stats.TotalConns) - int(stats.IdleConns); {
		case used >= o.PoolSize || o.MaxActiveConns > 0 && used >= o.MaxActiveConns:
			return answers(ctx, o, command), nil // A frozen Redis fills the pool too.
		case stats.TotalConns == 0 && !dialed: // The pool retries a failed dial for longer than our timeout.
			conn, err := o.Dialer(ctx, o.Network, o.Addr)
			if dialed = true; err == nil {
				_ = conn.Close()
			} else if !inconclusive(err) {
				return false, err
			}
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			ok = false
		}
	}
	return false, nil
}

// answers reports whether Redis answers command on a connection outside the pool.
func answers(ctx context.Context, o *redis.Options, command []any) bool {
	spare := redis.NewClient(&redis.Options{
		Network: o.Network, Addr: o.Addr, Dialer: o.Dialer, OnConnect: o.OnConnect, DB: o.DB,
		Username: o.Username, Password: o.Password,
		CredentialsProvider:          o.CredentialsProvider,
		CredentialsProviderContext:   o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		// These settings need the fewest round trips, and leave the timeout to ctx.
		Protocol: 2, DisableIdentity: true, ReadTimeout: -2, PoolSize: 1,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	defer spare.Close() //nolint:errcheck // Nothing is pending.
	defer context.AfterFunc(ctx, func() { _ = spare.Close() })()
	err := spare.Do(ctx, command...).Err()
	return err == nil || errors.Is(err, redis.Nil)
}

// onHello is a hook that is called when Redis has greeted a new connection.
type onHello func()

func (onHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (onHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h onHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if cmd.Name() != "hello" {
			return err
		}
		// Redis 5 doesn't know the command, and says so.
		if _, refused := errors.AsType[redis.Error](err); err == nil || refused {
			h()
		}
		return err
	}
}
