package batch

import (
	"context"
	"errors"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/internal/option"
)

// Option configures a [Batcher]. A bad value makes every Get fail with an error
// that names the option.
type Option func(*settings) error

type settings struct {
	size, parallel  int
	linger, maxWait time.Duration

	partition func(context.Context) string
	// culprit is a func(error) (K, bool). It is untyped because a generic Option would make users
	// spell out K for every option.
	culprit any

	retrier *retry.Retrier
	clock   clock.Clock
}

func newSettings(size int, opts []Option) (settings, error) {
	s := settings{size: size, parallel: 32, linger: time.Millisecond, maxWait: 500 * time.Millisecond, clock: clock.Real{}}
	err := errors.Join(option.Positive("batch: the size", size), option.ApplyChecked(&s, opts))
	return s, err
}

// Linger is how long a key waits for more keys when no batch is in flight. It must be positive. The
// default is 1 ms.
func Linger(d time.Duration) Option {
	return func(s *settings) error {
		s.linger = d
		return option.Positive("batch: Linger", d)
	}
}

// MaxWait is how long keys wait for a batch in flight to end before they are sent anyway. It must
// be positive. The default is 500 ms.
//
// The wait doubles with each further batch in flight, up to 64 times MaxWait. Many slow batches
// suggest a spent quota or an outage, which more small batches would make worse. If a caller has a
// deadline, its key waits at most half of the time that is left, as far as [Parallel] allows.
func MaxWait(d time.Duration) Option {
	return func(s *settings) error {
		s.maxWait = d
		return option.Positive("batch: MaxWait", d)
	}
}

// Parallel is how many batches may be in flight before a full one has to wait. It must be positive.
// The default is 32. It is not a hard cap: a batch still goes after [MaxWait], so that batches that
// hang can't block the rest for ever. Each [Partition] is counted separately.
func Parallel(n int) Option {
	return func(s *settings) error {
		s.parallel = n
		return option.Positive("batch: Parallel", n)
	}
}

// Partition keeps callers apart, such as those with different credentials. Only callers for whom
// name returns the same string share a batch or a value, and fetch gets the context values of one
// of them. The string must cover every context value that changes the answer, a field mask
// included. By default all callers share.
func Partition(name func(ctx context.Context) string) Option {
	return func(s *settings) error {
		s.partition = name
		if name == nil {
			return errors.New("batch: Partition needs a function, not nil")
		}
		return nil
	}
}

// Culprit sets a function that reads from a NOT_FOUND or INVALID_ARGUMENT error which key was at
// fault. That saves the requests that a search for the key would take. A key that was not in the
// request is ignored.
func Culprit[K comparable](read func(err error) (key K, ok bool)) Option {
	return func(s *settings) error {
		s.culprit = read
		return nil
	}
}

// WithRetrier makes the Batcher classify errors as r does, so that r's Config.Classify applies. The
// Batcher still never retries.
func WithRetrier(r *retry.Retrier) Option {
	return func(s *settings) error {
		s.retrier = r
		return nil
	}
}

// WithClock sets the clock that times [Linger] and [MaxWait]. The default is the real one.
func WithClock(c clock.Clock) Option {
	return func(s *settings) error {
		if c != nil {
			s.clock = c
		}
		return nil
	}
}
