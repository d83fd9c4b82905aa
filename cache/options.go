package cache

import (
	"errors"
	"regexp"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/internal/option"
)

// Option configures a [Cache]. A bad value makes every Get and Drop fail with
// an error that names the option.
type Option func(*settings) error

type settings struct {
	lifetime, staleFor, notFoundFor time.Duration

	maxEntries int
	maxBytes   int64

	store        Store
	namespace    string
	storeTimeout time.Duration
	onStoreError func(error)
	// codec is a codec[V]. It is untyped because a generic Option would make users spell out V for
	// every option.
	codec any
	// size is a func(V) int64.
	size any

	retrier *retry.Retrier
	clock   clock.Clock
}

func newSettings(lifetime time.Duration, opts []Option) (settings, error) {
	s := settings{lifetime: lifetime, maxEntries: 10_000, maxBytes: 64 << 20, storeTimeout: time.Second, clock: clock.Real{}}
	err := errors.Join(option.Positive("cache: the lifetime", lifetime), option.ApplyChecked(&s, opts))
	return s, err
}

// ServeStale keeps a value for d beyond its lifetime, as a fallback. Get returns it in place of the
// error if a load fails with RESOURCE_EXHAUSTED, UNAVAILABLE or DEADLINE_EXCEEDED, or if the
// caller's deadline passes. In the last case the load goes on for up to 30 s, so that later callers
// get its value. A NOT_FOUND discards the old value. By default no stale value is served.
//
// One miss may then call load twice: first under the caller's deadline, if loads have been quick
// enough, and then without it.
func ServeStale(d time.Duration) Option {
	return func(s *settings) error {
		s.staleFor = d
		return option.Positive("cache: ServeStale", d)
	}
}

// RememberNotFound makes the cache keep a NOT_FOUND for d, and answer Gets with it. By default no
// failure is kept, and no other kind ever is.
//
// A [Store] keeps it without the error's text or type. So test for it with r.Classify(err).Code ==
// codes.NotFound, where r is a *retry.Retrier and may be nil.
func RememberNotFound(d time.Duration) Option {
	return func(s *settings) error {
		s.notFoundFor = d
		return option.Positive("cache: RememberNotFound", d)
	}
}

// MaxEntries bounds the entries in memory. The default is 10,000.
func MaxEntries(n int) Option {
	return func(s *settings) error {
		s.maxEntries = n
		return option.Positive("cache: MaxEntries", n)
	}
}

// MaxBytes bounds the memory that entries take. The default is 64 MiB. A value that alone is larger
// is returned but not kept.
//
// The cache estimates a value's size from its own strings and slices. It does not follow pointers
// or look inside slices and maps, which others may be writing to. For values that keep most of
// their data there, such as protocol buffers, use [WithSize].
func MaxBytes(n int64) Option {
	return func(s *settings) error {
		s.maxBytes = n
		return option.Positive("cache: MaxBytes", n)
	}
}

// WithSize sets a function that says how many bytes a value keeps in memory, in place of the
// cache's estimate. It is called once for each load, before any caller gets the value.
func WithSize[V any](size func(V) int64) Option {
	return func(s *settings) error {
		s.size = size
		if size == nil {
			return errors.New("cache: WithSize needs a function, not nil")
		}
		return nil
	}
}

var validNamespace = regexp.MustCompile(`^[!-~]{1,128}$`)

// WithStore keeps entries in store, not in memory. Caches share entries if they
// have the same namespace and value type, so the namespace should name what is
// loaded, such as "docs/v1". It shows in the store's keys, and is 1 to 128
// printable ASCII characters without spaces. The keys given to Get are hashed.
func WithStore(store Store, namespace string) Option {
	return func(s *settings) error {
		s.store, s.namespace = store, namespace
		if store == nil {
			return errors.New("cache: WithStore needs a store, not nil")
		}
		if !validNamespace.MatchString(namespace) {
			return errors.New("cache: WithStore needs a namespace of 1 to 128 printable ASCII characters without spaces")
		}
		return nil
	}
}

// StoreTimeout limits each call of the [Store]. The default is 1 s. A read also takes at most half
// of the caller's time, and then the value is loaded. A store that times out three times in a row
// is skipped for 5 s, except redisstore's, which detects outages by itself.
func StoreTimeout(d time.Duration) Option {
	return func(s *settings) error {
		s.storeTimeout = d
		return option.Positive("cache: StoreTimeout", d)
	}
}

// OnStoreError sets a function that gets each error that [Stats] counts in StoreErrors. Get never
// returns those errors. The function is called from many goroutines.
func OnStoreError(report func(error)) Option {
	return func(s *settings) error {
		s.onStoreError = report
		return nil
	}
}

// WithCodec sets how values become bytes in a [Store]. By default strings and byte slices are
// stored as they are, protocol buffers in their wire format, and the rest as JSON.
//
// A value is not stored as JSON if it holds a lock, or would come back changed. That happens with
// unexported fields, fields tagged json:"-", invalid UTF-8, and integers in an any. Three changes
// are allowed: an empty slice or map may become nil, a time loses its zone's name, and Google's
// ServerResponse is left out.
func WithCodec[V any](encode func(V) ([]byte, error), decode func([]byte) (V, error)) Option {
	return func(s *settings) error {
		s.codec = codec[V]{formatCustom, encode, decode}
		if encode == nil || decode == nil {
			return errors.New("cache: WithCodec needs two functions, not nil")
		}
		return nil
	}
}

// WithRetrier makes the cache classify errors as r does, so that r's Config.Classify applies. The
// cache still never retries.
func WithRetrier(r *retry.Retrier) Option {
	return func(s *settings) error {
		s.retrier = r
		return nil
	}
}

// WithClock sets the clock by which entries age. The default is the real one.
func WithClock(c clock.Clock) Option {
	return func(s *settings) error {
		if c != nil {
			s.clock = c
		}
		return nil
	}
}
