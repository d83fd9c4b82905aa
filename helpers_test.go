package retry_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
)

var (
	errFlaky       = errors.New("flaky")
	errUnavailable = status.Error(codes.Unavailable, "restarting")
)

func inBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// newRetrier draws 0 for all jitter unless cfg says otherwise.
func newRetrier(t *testing.T, cfg retry.Config) *retry.Retrier {
	t.Helper()
	if cfg.Rand == nil {
		cfg.Rand = func() float64 { return 0 }
	}
	r, err := retry.New(cfg)
	require.NoError(t, err)
	return r
}

func asError(t *testing.T, err error) *retry.Error {
	t.Helper()
	var e *retry.Error
	require.ErrorAs(t, err, &e)
	return e
}

// script is a function that returns its errors in turn, the last for ever.
type script struct {
	errs  []error
	times []time.Time
}

func failing(errs ...error) *script { return &script{errs: errs} }

func (s *script) run(context.Context) error {
	s.times = append(s.times, time.Now())
	return s.errs[min(len(s.times), len(s.errs))-1]
}

func (s *script) gaps() (gaps []time.Duration) {
	for i := 1; i < len(s.times); i++ {
		gaps = append(gaps, s.times[i].Sub(s.times[i-1]))
	}
	return gaps
}

func seconds(values ...float64) (durations []time.Duration) {
	for _, v := range values {
		durations = append(durations, time.Duration(v*float64(time.Second)))
	}
	return durations
}

type eventLog struct {
	mu     sync.Mutex
	events []retry.Event
}

func (l *eventLog) add(_ context.Context, e retry.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
}

func (l *eventLog) all() []retry.Event {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.events)
}

func (l *eventLog) kinds() (kinds []retry.EventKind) {
	for _, e := range l.all() {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}
