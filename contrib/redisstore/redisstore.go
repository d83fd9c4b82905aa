// Package redisstore shares declared limits and cached values between processes
// through Redis 5 or later. It takes your own go-redis client, for one server,
// Sentinel or Cluster, and never closes it.
//
// Redis is never needed for a call to succeed. While it answers, callers wait
// their turn. Once it has been silent for a short time, a store fails at once and
// lets one request a second check whether it is back. Meanwhile callers go on under
// their own process's state.
//
// Every key expires, and starts with "retry:v1:", where 1 is the format's version.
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

// WithTimeout sets how long Redis may answer nothing before calls go on without
// it. The default, also chosen by 0, is 250 ms for limits and 500 ms for a cache,
// whose values may be large.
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
