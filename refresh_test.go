package retry_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
)

var errExpired = status.Error(codes.Unauthenticated, "expired")

// account has a token that works until it is expired.
type account struct {
	expired   atomic.Bool
	refreshes atomic.Int64
}

func (a *account) refresh(context.Context) error {
	a.refreshes.Add(1)
	time.Sleep(10 * time.Millisecond)
	a.expired.Store(false)
	return nil
}

func (a *account) use(context.Context) error {
	if a.expired.Load() {
		time.Sleep(time.Millisecond)
		return errExpired
	}
	return nil
}

func atOnce(n int, call func(i int)) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { call(i) })
	}
	calls.Wait()
}

func TestKeysThatShareATokenShareARefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a account
		r := newRetrier(t, retry.Config{Refresh: a.refresh})
		for expiries := range int64(10) {
			a.expired.Store(true)
			atOnce(50, func(i int) { assert.NoError(t, r.Do(t.Context(), a.use, retry.Key(strconv.Itoa(i)))) })
			require.Equal(t, expiries+1, a.refreshes.Load())
		}
	})
}

func TestEachAccountGetsItsOwnRefreshInTurn(t *testing.T) {
	type accountKey struct{}
	synctest.Test(t, func(t *testing.T) {
		var (
			accounts [5]account
			running  atomic.Int64
		)
		r := newRetrier(t, retry.Config{Refresh: func(ctx context.Context) error {
			defer running.Add(-1)
			assert.EqualValues(t, 1, running.Add(1))
			if n := ctx.Value(accountKey{}).(int); n > 0 {
				return accounts[n].refresh(ctx)
			}
			return errors.New("revoked")
		}})
		for n := range accounts {
			accounts[n].expired.Store(true)
		}
		atOnce(50, func(i int) {
			n := i % len(accounts)
			err := r.Do(context.WithValue(t.Context(), accountKey{}, n), accounts[n].use, retry.Key(strconv.Itoa(n)))
			assert.Equal(t, n > 0, err == nil, "account %d: %v", n, err)
			assert.EqualValues(t, min(n, 1), accounts[n].refreshes.Load())
		})
	})
}

func TestRefreshesThatDoNoGoodAreSpacedOut(t *testing.T) {
	for name, result := range map[string]error{"failing": errors.New("revoked"), "of no help": nil} {
		inBubble(t, name, func(t *testing.T) {
			var refreshes atomic.Int64
			r := newRetrier(t, retry.Config{Refresh: func(context.Context) error { refreshes.Add(1); return result }})
			for range 1000 {
				require.ErrorIs(t, r.Do(t.Context(), failing(errExpired).run), errExpired)
				time.Sleep(10 * time.Millisecond)
			}
			assert.EqualValues(t, 8, refreshes.Load())
		})
	}
	inBubble(t, "between bits of progress", func(t *testing.T) {
		var a account
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.Error(t, newRetrier(t, retry.Config{Refresh: a.refresh}).Do(ctx, func(ctx context.Context) error {
			retry.Progress(ctx)
			return errExpired
		}))
		time.Sleep(time.Second)
		assert.LessOrEqual(t, a.refreshes.Load(), int64(62))
	})
}

func TestLongAttemptDoesNotRelyOnAnOldRefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a account
		r := newRetrier(t, retry.Config{Refresh: a.refresh})
		require.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
			if retry.Attempt(ctx) == 1 {
				a.expired.Store(true)
				require.NoError(t, r.Do(t.Context(), a.use))
				time.Sleep(time.Hour)
				a.expired.Store(true)
			}
			return a.use(ctx)
		}))
	})
}

func TestRefreshSkipsACapThatItsWaitersFill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			a account
			r *retry.Retrier
		)
		r = newRetrier(t, retry.Config{Limits: []quota.Limit{{InFlight: 2}}, Refresh: func(ctx context.Context) error {
			time.Sleep(time.Second)
			return r.Do(ctx, a.refresh)
		}})
		a.expired.Store(true)
		atOnce(10, func(i int) {
			if i == 0 {
				assert.NoError(t, r.Do(t.Context(), a.use))
				return
			}
			time.Sleep(time.Second / 2)
			assert.NoError(t, r.Do(t.Context(), func(ctx context.Context) error { return r.Do(ctx, a.use) }))
		})
	})
}

func TestWaitForARefreshEndsAtMaxElapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{MaxElapsed: 2 * time.Second, Refresh: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }})
		start := time.Now()
		assert.Equal(t, retry.OutOfTime, asError(t, r.Do(t.Context(), failing(errExpired).run)).Reason)
		assert.Equal(t, 2*time.Second, time.Since(start))
		time.Sleep(time.Minute)
	})
}

func TestProgressGivesBackTheBudgetAndExtraAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a account
		cfg, hours := retry.Interactive(), 0
		cfg.Refresh = a.refresh
		err := newRetrier(t, cfg).Do(t.Context(), func(ctx context.Context) error {
			if hours == 300 {
				return errUnavailable
			}
			time.Sleep(time.Hour)
			retry.Progress(ctx)
			hours++
			return []error{errUnavailable, errExpired}[hours%2]
		})
		assert.Equal(t, 300, hours)
		assert.Equal(t, 3, asError(t, err).Attempts)
	})
}

func TestPollOfAMissingResourceEndsAtMaxElapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		start := time.Now()
		require.Error(t, newRetrier(t, retry.Config{MaxElapsed: time.Minute}).Do(ctx, func(ctx context.Context) error {
			retry.Progress(ctx)
			return retry.After(5*time.Second, status.Error(codes.NotFound, "not yet"))
		}))
		assert.LessOrEqual(t, time.Since(start), time.Minute)
	})
}
