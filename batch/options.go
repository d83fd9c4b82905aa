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
	// culprit is a func(error) (K, bool). Were Option generic, every option would need K spelled out.
	culprit any

	retrier *retry.Retrier
	clock   clock.Clock
}

func newSettings(size int, opts []Option) (settings, error) {
	s := settings{size: size, parallel: 32, linger: time.Millisecond, maxWait: 500 * time.Millisecond, clock: clock.Real{}}
	err := errors.Join(option.Positive("batch: the size", size), option.ApplyChecked(&s, opts))
	return s, err
}

// Linger is how long a key waits for company when nothing is in flight. The
// default is 1 ms.
func Linger(d time.Duration) Option {
	return func(s *settings) error {
		s.linger = d
		return option.Positive("batch: Linger", d)
	}
}

// MaxWait is how long keys wait behind a batch in flight before they are sent
// beside it. The default is 500 ms. It doubles with each further batch in
// flight, up to 64 times, as a spent quota or an outage is then the likely cause
// and small batches would only add to it. A caller's deadline shortens the wait
// to half of the time that is left.
func MaxWait(d time.Duration) Option {
	return func(s *settings) error {
		s.maxWait = d
		return option.Positive("batch: MaxWait", d)
	}
}

// Parallel is how many batches are sent side by side without waiting. The
// default is 32. More are sent only after [MaxWait], so that batches that hang
// can't block the rest for ever. Each partition counts on its own.
func Parallel(n int) Option {
	return func(s *settings) error {
		s.parallel = n
		return option.Positive("batch: Parallel", n)
	}
}

// Partition lets only callers with the same name share a batch or a value, and
// gives fetch the context values of one of them. The name must cover every value
// that changes the answer, such as the credential and any field mask.
func Partition(name func(ctx context.Context) string) Option {
	return func(s *settings) error {
		s.partition = name
		if name == nil {
			return errors.New("batch: Partition needs a function, not nil")
		}
		return nil
	}
}

// Culprit reads the key at fault from a NOT_FOUND or INVALID_ARGUMENT error,
// which spares the search for it. A key that was not in the request is ignored.
func Culprit[K comparable](read func(err error) (key K, ok bool)) Option {
	return func(s *settings) error {
		s.culprit = read
		return nil
	}
}

// WithRetrier reads errors as r does, so that its Config.Classify counts. The
// Batcher itself never retries.
func WithRetrier(r *retry.Retrier) Option {
	return func(s *settings) error {
		s.retrier = r
		return nil
	}
}

// WithClock sets the clock by which keys wait. The default is the real one.
func WithClock(c clock.Clock) Option {
	return func(s *settings) error {
		if c != nil {
			s.clock = c
		}
		return nil
	}
}
