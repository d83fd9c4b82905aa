package cache_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/quota"
)

const (
	slowLoad = 80 * time.Millisecond
	hurry    = 50 * time.Millisecond
)

// expired returns a cache with the stale value "old", whose load took so long.
func expired(t *testing.T, open opener, took time.Duration) *cache.Cache[string] {
	c := open(cache.ServeStale(time.Hour))
	expect(t, "old", c, givesAfter(took, "old"))
	time.Sleep(time.Hour)
	return c
}

func TestServesStaleOnlyForPassingFailures(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open(cache.ServeStale(time.Hour))
		expect(t, "old", c, gives("old"))
		time.Sleep(time.Hour)
		for _, code := range []codes.Code{codes.ResourceExhausted, codes.Unavailable, codes.DeadlineExceeded} {
			expect(t, "old", c, fails(status.Error(code, "")))
		}
		for _, code := range []codes.Code{codes.PermissionDenied, codes.Unauthenticated, codes.InvalidArgument} {
			assert.Equal(t, code, status.Code(get(t.Context(), c, fails(status.Error(code, ""))).err))
		}
		expect(t, "old", c, fails(retry.After(time.Second, errors.New("busy"))))
		assert.Equal(t, answer{value: "old"}, get(within(t, time.Second), c, hangs))
		assert.EqualValues(t, 5, c.Stats().Stale)

		time.Sleep(time.Hour)
		assert.Equal(t, answer{err: errUnavailable}, get(t.Context(), c, fails(errUnavailable)))
	})
}

func TestServesNothingStaleUnlessAsked(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		expect(t, "old", c, gives("old"))
		time.Sleep(time.Hour)
		assert.Equal(t, answer{err: errUnavailable}, get(t.Context(), c, fails(errUnavailable)))
	})
}

func TestADeletedResourceIsNotServedStale(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open(cache.ServeStale(time.Hour))
		expect(t, "old", c, gives("old"))
		time.Sleep(time.Hour)
		assert.Equal(t, answer{err: errNotFound}, get(t.Context(), c, fails(errNotFound)))
		assert.Equal(t, answer{err: errUnavailable}, get(t.Context(), c, fails(errUnavailable)))
	})
}

func TestServesStaleAtOnceWhenTheQuotaIsSpentPastTheDeadline(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		r, err := retry.New(retry.Config{Limits: []quota.Limit{{Count: 1, Per: time.Minute}}})
		require.NoError(t, err)
		c := open(cache.ServeStale(time.Hour))
		expect(t, "old", c, gives("old"))
		time.Sleep(time.Hour)
		require.NoError(t, r.Do(t.Context(), func(context.Context) error { return nil }))

		began := time.Now()
		assert.Equal(t, answer{value: "old"}, get(within(t, time.Second), c, func(ctx context.Context) (string, error) {
			return retry.DoValue(ctx, gives("new"), retry.Using(r))
		}))
		assert.Zero(t, time.Since(began))
	})
}

func TestCallersInAHurryStillRefreshAStaleValue(t *testing.T) {
	// A load that used to be quick is first tried under the caller's deadline.
	for took, loads := range map[time.Duration]int64{slowLoad: 2, 0: 3} {
		everywhere(t, func(t *testing.T, open opener) {
			c := expired(t, open, took)
			assert.Equal(t, answer{value: "old"}, get(within(t, hurry), c, givesAfter(slowLoad, "new")))
			time.Sleep(time.Second)
			assert.Equal(t, answer{value: "new"}, get(within(t, hurry), c, hangs))
			assert.Equal(t, loads, c.Stats().Loads)
		})
	}
}

func TestEachCallerOfARefreshHasItsOwnDeadline(t *testing.T) {
	load := func(ctx context.Context) (string, error) {
		if sleep(ctx, slowLoad) != nil {
			return "", errors.New("an error that hides its cause")
		}
		return "new", nil
	}
	for _, took := range []time.Duration{slowLoad, 0} {
		everywhere(t, func(t *testing.T, open opener) {
			c := expired(t, open, took)
			first, second := start(within(t, hurry), c, load), start(within(t, time.Second), c, load)
			assert.Equal(t, answer{value: "old"}, <-first)
			assert.Equal(t, answer{value: "new"}, <-second)
		})
	}
}

// The load stands for rate.Limiter's Wait, whose error for a short deadline wraps nothing.
func TestALoadThatRefusesAShortDeadlineFailsNoCaller(t *testing.T) {
	load := func(ctx context.Context) (string, error) {
		time.Sleep(time.Millisecond)
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < slowLoad {
			return "", errors.New("the wait would be too long")
		}
		return givesAfter(slowLoad, "new")(ctx)
	}
	everywhere(t, func(t *testing.T, open opener) {
		c := expired(t, open, 0)
		first, second := start(within(t, hurry), c, load), start(within(t, time.Second), c, load)
		assert.Equal(t, answer{value: "old"}, <-first)
		assert.Equal(t, answer{value: "new"}, <-second)
	})
}

func TestARefreshThatNobodyWaitsForEnds(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := expired(t, open, slowLoad)
		ended := make(chan time.Time, 1)
		load := func(ctx context.Context) (string, error) {
			defer func() { ended <- time.Now() }()
			return hangs(ctx)
		}
		assert.Equal(t, answer{value: "old"}, get(within(t, hurry), c, load))
		left := time.Now()
		assert.Equal(t, 30*time.Second, (<-ended).Sub(left))

		ctx, cancel := context.WithCancel(t.Context())
		cancelled := start(ctx, c, load)
		cancel()
		require.ErrorIs(t, (<-cancelled).err, context.Canceled)
		synctest.Wait()
		assert.Len(t, ended, 1, "a caller who cancels leaves nothing running")
	})
}

func TestARefreshThatNobodyWaitsForDoesNotUndoADrop(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := expired(t, open, slowLoad)
		get(within(t, hurry), c, givesAfter(slowLoad, "dropped"))
		require.NoError(t, c.Drop(t.Context(), "key"))
		time.Sleep(time.Second)
		expect(t, "new", c, gives("new"))
	})
}
