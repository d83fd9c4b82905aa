// Package redisstore lets many processes keep to one quota and fill one cache, through Redis 5 or later. It
// takes your own go-redis client, for one server, Sentinel or Cluster, and never closes it.
//
//	limits, err := redisstore.NewLimits(client, "my-project")
//	r, err := retry.New(retry.Config{
//		Limits:     []quota.Limit{{Name: "search", Count: 100, Per: time.Minute}},
//		LimitStore: limits,
//	})
//
//	store, err := redisstore.NewCache(client, "my-service")
//	pages := cache.New[string](time.Hour, cache.WithStore(store, "pages"))
//
// # When Redis is down
//
// A call never needs Redis in order to succeed. While Redis is answering, calls wait for it,
// however busy it is. Once it has answered nothing for a short time (see [WithTimeout]), calls go
// on without it, and about one request a second checks whether it is back. Meanwhile each process
// keeps to the whole limit by itself, so together they can exceed it.
//
// # Keys
//
// Every key expires, and starts with "retry:v1:", where 1 is the version of the format.
//
// # The client's connections
//
// A store has up to 32 requests in progress, and queues the rest. If other commands fill the
// client's pool, the store briefly opens one more connection to see whether Redis answers. That
// needs a *redis.Client, a type that embeds one, or a *redis.ClusterClient. Behind any other
// wrapper, a pool that stays full looks like an outage.
//
// With Cluster or a wrapper, an abandoned request keeps its goroutine and connection until the client's
// ReadTimeout. With a plain or Sentinel client, a cancelled call may wait out the store's timeout.
package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry/internal/option"
)

const keyPrefix = "retry:v1:"

// Option configures a store.
type Option func(*config)

type config struct {
	timeout time.Duration
}

// WithTimeout sets how long Redis may answer nothing before calls go on without it, up to an hour.
// The default, also chosen by 0, is 250 ms for limits and 500 ms for a cache. Time in which the
// process is paused does not count, and refused connections end the wait after a fifth of it.
//
// Raise it if Redis is more than about 100 ms away. A call with a deadline still goes on once Redis
// has been silent for 250 ms and for half of the call's time. For large cached values, raise
// cache.StoreTimeout too.
func WithTimeout(d time.Duration) Option {
	return func(c *config) { c.timeout = d }
}

// configure checks what both stores are given, and returns the timeout.
func configure(client redis.UniversalClient, namespace string, defaultTimeout time.Duration, opts []Option) (time.Duration, error) {
	var cfg config
	option.Apply(&cfg, opts)
	switch v := reflect.ValueOf(client); {
	case client == nil || v.Kind() == reflect.Pointer && v.IsNil():
		return 0, errors.New("redisstore: the client is nil")
	case namespace == "":
		return 0, errors.New("redisstore: the namespace is empty; name the project or service whose processes share the store")
	case cfg.timeout < 0 || cfg.timeout > time.Hour:
		return 0, fmt.Errorf("redisstore: the timeout is %v; it must be from 0 to 1h", cfg.timeout)
	}
	return cmp.Or(cfg.timeout, defaultTimeout), nil
}

// keyPart escapes a name so that it can't pass for a separator or a hash tag.
func keyPart(name string) string { return url.QueryEscape(name) }
