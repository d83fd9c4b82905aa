package redisstore

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/internal/private"
)

// Cache keeps cached values in Redis. Pass it to [cache.WithStore]. Values are not encrypted, so whoever
// can read this Redis can read them. A Cache is safe for concurrent use and needs no closing.
type Cache struct {
	ownBreaker //nolint:unused // The cache looks for its method.

	// Reads and writes have a breaker each, because Redis may serve reads while it holds writes back.
	reads, writes *sender
	prefix        string
}

// ownBreaker keeps the embedded field out of the public API.
type ownBreaker = private.OwnBreaker //nolint:unused // It is embedded.

var _ cache.Store = (*Cache)(nil)

// NewCache returns a Cache for a namespace. Processes with the same namespace may see each other's
// values, so name it for your service and environment. It must not be empty, and must not be
// secret, as it appears in keys. NewCache does not contact Redis.
func NewCache(client redis.UniversalClient, namespace string, opts ...Option) (*Cache, error) {
	timeout, err := configure(client, namespace, 500*time.Millisecond, opts)
	if err != nil {
		return nil, err
	}
	prefix := keyPrefix + "cache:" + keyPart(namespace) + ":"
	return &Cache{
		reads:  newSender(client, timeout, prefix, "get", prefix),
		writes: newSender(client, timeout, prefix, "set", prefix, "", "px", 1, "xx"),
		prefix: prefix,
	}, nil
}

// Get returns the value last set for key. A Redis key of another type is a miss.
func (c *Cache) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	type entry struct {
		value []byte
		found bool
	}
	got, err := send(ctx, c.reads, waiter{}, func(ctx context.Context) (entry, error) {
		value, err := c.reads.client.Get(ctx, c.prefix+key).Bytes()
		if errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "WRONGTYPE") {
			return entry{}, nil
		}
		return entry{value, true}, err
	})
	return got.value, got.found, err
}

// Set keeps value for ttl, or for a millisecond if that is longer. The key goes to Redis as it is.
// A [cache.Cache] passes a hash, so its keys reveal no credential.
func (c *Cache) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := c.reads.openError(); err != nil {
		return err
	}
	copied := string(value) // The request may outlive Set.
	_, err := send(ctx, c.writes, waiter{}, func(detached context.Context) (string, error) {
		// Cancel an unsent write when its caller leaves, or it could overwrite a later one.
		detached, cancel := context.WithCancel(detached)
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		if ctx.Err() != nil {
			return "", context.Canceled
		}
		// To go-redis, a ttl that is not positive means no expiry.
		return c.writes.client.Set(detached, c.prefix+key, copied, max(ttl, time.Millisecond)).Result()
	})
	return err
}
