// Package redisstore shares declared limits and cached values between processes
// through Redis 5 or later. It takes your own go-redis client, for one server,
// Sentinel or Cluster, and never closes it.
//
// Redis is never needed for a call to succeed. If it is slow or down, a store
// gives up after a short wait, and then fails at once while one request a second
// checks whether it is back. Callers go on under their own process's state.
//
// Every key expires, and starts with "retry:v1:", where 1 is the format's version.
package redisstore

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/redis/go-redis/v9"
)

const keyPrefix = "retry:v1:"

// Option configures a store.
type Option func(*config)

type config struct {
	timeout time.Duration
}

// WithTimeout sets how long a request to Redis may take before the call goes on
// without it. The default, also chosen by 0, is 250 ms for limits and 500 ms
// for a cache, whose values may be large.
func WithTimeout(d time.Duration) Option {
	return func(c *config) { c.timeout = d }
}

// open checks what both stores are given.
func open(client redis.UniversalClient, namespace string, defaultTimeout time.Duration, opts []Option) (*link, error) {
	var cfg config
	for _, opt := range opts {
		opt(&cfg)
	}
	switch {
	case client == nil:
		return nil, errors.New("redisstore: the client is nil")
	case namespace == "":
		return nil, errors.New("redisstore: the namespace is empty; name the project or service whose processes share the store")
	case cfg.timeout < 0 || cfg.timeout > time.Hour:
		return nil, fmt.Errorf("redisstore: the timeout is %v; it must be from 0 to 1h", cfg.timeout)
	}
	return newLink(client, cmp.Or(cfg.timeout, defaultTimeout)), nil
}

// keyPart escapes a name so that it can't pass for a separator or a hash tag.
func keyPart(name string) string { return url.QueryEscape(name) }
