package batch_test

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/batch"
)

const latency = 20 * time.Millisecond

var (
	errNotFound = status.Error(codes.NotFound, "no such entity")
	errInvalid  = status.Error(codes.InvalidArgument, "invalid argument")
)

// api answers each key with its digits, after latency, unless check fails the request.
type api struct {
	check func(ctx context.Context, keys []int) error

	mu       sync.Mutex
	requests [][]int
}

func (a *api) fetch(ctx context.Context, keys []int) ([]string, error) {
	a.mu.Lock()
	a.requests = append(a.requests, slices.Clone(keys))
	a.mu.Unlock()
	if err := sleep(ctx, latency); err != nil {
		return nil, err
	}
	if a.check != nil {
		if err := a.check(ctx, keys); err != nil {
			return nil, err
		}
	}
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = strconv.Itoa(key)
	}
	clear(keys) // A fetch may use its argument as it likes.
	return values, nil
}

func (a *api) seen() [][]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.requests)
}

// rejecting fails any request that has one of the bad keys.
func rejecting(err error, bad ...int) *api {
	return &api{check: func(_ context.Context, keys []int) error {
		if slices.ContainsFunc(keys, func(key int) bool { return slices.Contains(bad, key) }) {
			return err
		}
		return nil
	}}
}

// hangingOnNegatives never answers a request that starts with a negative key.
func hangingOnNegatives() *api {
	return &api{check: func(ctx context.Context, keys []int) error {
		if keys[0] < 0 {
			<-ctx.Done()
		}
		return ctx.Err()
	}}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func upTo(n int) []int {
	keys := make([]int, n)
	for i := range keys {
		keys[i] = i
	}
	return keys
}

type result = batch.Result[string]

// start returns once the Get has ended or is waiting.
func start(ctx context.Context, b *batch.Batcher[int, string], key int) <-chan result {
	done := make(chan result, 1)
	go func() {
		value, err := b.Get(ctx, key)
		done <- result{value, err}
	}()
	synctest.Wait()
	return done
}

// expect gets key, and returns how long that took.
func expect(ctx context.Context, t *testing.T, b *batch.Batcher[int, string], key int) time.Duration {
	t.Helper()
	began := time.Now()
	value, err := b.Get(ctx, key)
	assert.Equal(t, result{Value: strconv.Itoa(key)}, result{value, err})
	return time.Since(began)
}

// expectMany gets the keys from 0 to n, of which just the bad ones must fail.
func expectMany(t *testing.T, b *batch.Batcher[int, string], n int, err error, bad ...int) {
	t.Helper()
	want := make([]result, n)
	for key := range want {
		if want[key].Value = strconv.Itoa(key); slices.Contains(bad, key) {
			want[key] = result{Err: err}
		}
	}
	assert.Equal(t, want, b.GetMany(t.Context(), upTo(n)))
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}
