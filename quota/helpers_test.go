package quota_test

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/retrytest"
)

var errUnavailable = status.Error(codes.Unavailable, "restarting")

func inBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func newRetrier(t *testing.T, cfg retry.Config) *retry.Retrier {
	t.Helper()
	if cfg.Rand == nil {
		cfg.Rand = scenario.Jitter(1)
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

func succeed(context.Context) error { return nil }

// together runs n calls at once and waits for them.
func together(n int, call func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

// log is a list that many goroutines add to.
type log[T any] struct {
	mu    sync.Mutex
	items []T
}

func (l *log[T]) add(item T) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.items = append(l.items, item)
}

func (l *log[T]) all() []T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.items)
}

// getter fetches paths from a server through r, and returns any failure as an error.
func getter(server *retrytest.Server, r *retry.Retrier) func(ctx context.Context, path string) error {
	client := &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(r))}
	return func(ctx context.Context, path string) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close() //nolint:errcheck // Nothing was written.
		return httptransport.CheckResponse(resp)
	}
}

// downFor answers with the step until d has passed, and then succeeds.
func downFor(d time.Duration, step retrytest.Step) retrytest.ScriptFunc {
	up := time.Now().Add(d)
	return func(_ int, r retrytest.Request) retrytest.Step {
		if r.Time.Before(up) {
			return step
		}
		return retrytest.Step{}
	}
}
