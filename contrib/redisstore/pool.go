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

// answersBesidePool reports whether all of the client's connections are in use
// while Redis answers command on a new one. A frozen Redis fills the pool too, so
// only asking can tell. It looks at the pool at each interval, until ctx ends.
func answersBesidePool(ctx context.Context, client redis.UniversalClient, interval time.Duration, key string, command []any) bool {
	node, ok := client.(pooled)
	if cluster, isCluster := client.(*redis.ClusterClient); isCluster {
		master, err := cluster.MasterForKey(ctx, key)
		node, ok = master, err == nil
	}
	if !ok {
		return false
	}
	for !allInUse(node) {
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return false
		}
	}
	o := node.Options()
	spare := redis.NewClient(&redis.Options{
		Network: o.Network, Addr: o.Addr, Dialer: o.Dialer, OnConnect: o.OnConnect, DB: o.DB,
		Username: o.Username, Password: o.Password,
		CredentialsProvider:          o.CredentialsProvider,
		CredentialsProviderContext:   o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		// It takes the fewest round trips, and only ctx ends them.
		Protocol: 2, DisableIdentity: true, ReadTimeout: -2, PoolSize: 1,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	})
	defer spare.Close() //nolint:errcheck // Nothing is pending.
	defer context.AfterFunc(ctx, func() { _ = spare.Close() })()
	err := spare.Do(ctx, command...).Err()
	return err == nil || errors.Is(err, redis.Nil)
}

func allInUse(node pooled) bool {
	o, stats := node.Options(), node.PoolStats()
	used := int(stats.TotalConns) - int(stats.IdleConns)
	return used >= o.PoolSize || o.MaxActiveConns > 0 && used >= o.MaxActiveConns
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
