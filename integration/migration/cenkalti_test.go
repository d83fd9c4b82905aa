package migration_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
)

type fetchFunc = func(context.Context) (string, error)

func cenkaltiBefore(ctx context.Context, fetch fetchFunc) (string, error) {
	b := cenkalti.NewExponentialBackOff()
	b.InitialInterval = 100 * time.Millisecond
	doc, err := cenkalti.Retry(ctx, func() (string, error) { return fetch(ctx) },
		cenkalti.WithBackOff(b), cenkalti.WithMaxTries(5))
	return doc, err
}

func cenkaltiAfter(ctx context.Context, fetch fetchFunc) (string, error) {
	r, err := retry.New(retry.Config{ // Make it once and keep it.
		MaxAttempts: 5,
		Backoff:     backoff.Exponential{Initial: 100 * time.Millisecond, Multiplier: 1.5, Max: time.Minute},
	})
	if err != nil {
		return "", err
	}
	doc, err := retry.DoValue(ctx, fetch, retry.Using(r))
	return doc, err
}

// attemptsOn counts the calls of a function that always fails.
func attemptsOn(t *testing.T, do func(context.Context, fetchFunc) (string, error), failure error) (attempts int) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		_, err := do(t.Context(), func(context.Context) (string, error) {
			attempts++
			return "", failure
		})
		require.ErrorIs(t, err, failure)
	})
	return attempts
}

func TestCenkaltiTranslationMakesTheSameAttempts(t *testing.T) {
	failure := errors.New("busy")
	assert.Equal(t, 5, attemptsOn(t, cenkaltiBefore, failure))
	assert.Equal(t, 5, attemptsOn(t, cenkaltiAfter, failure))
}

func TestOnlyThisLibraryStopsOnAKnownFinalError(t *testing.T) {
	failure := status.Error(codes.NotFound, "no such document")
	assert.Equal(t, 5, attemptsOn(t, cenkaltiBefore, failure))
	assert.Equal(t, 1, attemptsOn(t, cenkaltiAfter, failure))
}

func TestOnlyCenkaltiCallsOnceWithAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	succeed := func(context.Context) (string, error) { return "doc", nil }
	_, err := cenkaltiBefore(ctx, succeed)
	require.NoError(t, err)
	_, err = cenkaltiAfter(ctx, succeed)
	require.ErrorIs(t, err, context.Canceled)
}
