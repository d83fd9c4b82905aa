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
	// codec is a codec[V]. Were Option generic, every option would need V spelled out.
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

// ServeStale keeps a value for d beyond its lifetime, and returns it in place
// of the error when a load fails with RESOURCE_EXHAUSTED, UNAVAILABLE or
// DEADLINE_EXCEEDED, or the caller's deadline passes. In the last case the load
// goes on for up to 30 s, so that later callers get its value.
func ServeStale(d time.Duration) Option {
	return func(s *settings) error {
		s.staleFor = d
		return option.Positive("cache: ServeStale", d)
	}
}

// RememberNotFound answers with the same failure, for d, after a load has
// failed with NOT_FOUND. No other failure is ever kept.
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

// MaxBytes bounds the memory that entries take. The default is 64 MiB. A larger
// value is returned but not kept. The cache counts a value's own strings and
// slices, but reads nothing behind a pointer, in a slice or in a map, which others
// may be writing. Values with their bulk there, such as protocol buffers, need [WithSize].
func MaxBytes(n int64) Option {
	return func(s *settings) error {
		s.maxBytes = n
		return option.Positive("cache: MaxBytes", n)
	}
}

// WithSize sets how many bytes a value holds on to, in place of the estimate.
// size is called once for each load, before any caller gets the value.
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

// StoreTimeout limits each call of the [Store]. The default is 1 s.
func StoreTimeout(d time.Duration) Option {
	return func(s *settings) error {
		s.storeTimeout = d
		return option.Positive("cache: StoreTimeout", d)
	}
}

// OnStoreError calls report, from many goroutines, with each error that
// [Stats] counts in StoreErrors. Get never returns these.
func OnStoreError(report func(error)) Option {
	return func(s *settings) error {
		s.onStoreError = report
		return nil
	}
}

// WithCodec sets how values become bytes in a [Store]. By default strings and
// byte slices are stored as they are, protocol buffers in their wire format, and
// the rest as JSON; a value that JSON would change, or that holds a lock, is not stored.
func WithCodec[V any](encode func(V) ([]byte, error), decode func([]byte) (V, error)) Option {
	return func(s *settings) error {
		s.codec = codec[V]{formatCustom, encode, decode}
		if encode == nil || decode == nil {
			return errors.New("cache: WithCodec needs two functions, not nil")
		}
		return nil
	}
}

// WithRetrier reads errors as r does, so that its Config.Classify counts. The
// cache itself never retries.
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
