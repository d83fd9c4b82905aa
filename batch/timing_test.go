package batch_test

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/batch"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/quota"
)

func TestALoneGetWaitsAMillisecondAndAFullBatchNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New(20, new(api).fetch)
		for key := range 3 {
			assert.Equal(t, time.Millisecond+latency, expect(t.Context(), t, b, key))
		}
		began := time.Now()
		expectMany(t, b, 40, nil)
		assert.Equal(t, latency, time.Since(began))
	})
}

func TestKeysLingerByTheGivenClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a api
		var now clock.Fake
		waiting := start(t.Context(), batch.New(20, a.fetch, batch.Linger(time.Second), batch.WithClock(&now)), 1)
		now.Advance(time.Second - 1)
		time.Sleep(time.Hour)
		assert.Empty(t, a.seen())
		now.Advance(1)
		assert.Equal(t, result{Value: "1"}, <-waiting)
	})
}

func TestWorkersThatPauseBetweenGetsStayInOneBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a api
		b := batch.New(20, a.fetch)
		var workers sync.WaitGroup
		for worker := range 10 {
			workers.Go(func() {
				random := rand.New(rand.NewPCG(uint64(worker), 0))
				for i := range 100 {
					time.Sleep(time.Duration(random.IntN(4000)) * time.Microsecond)
					expect(t.Context(), t, b, worker*100+i)
				}
			})
		}
		workers.Wait()
		assert.LessOrEqual(t, len(a.seen()), 102)
	})
}

func TestBatchesKeepFillingWhileALimitHoldsThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := retry.New(retry.Config{Limits: []quota.Limit{{Count: 30, Per: time.Minute}}})
		require.NoError(t, err)
		var a api
		b := batch.New(20, func(ctx context.Context, keys []int) ([]string, error) {
			return retry.DoValue(ctx, func(ctx context.Context) ([]string, error) { return a.fetch(ctx, keys) }, retry.Using(r))
		})
		// Five keys a second: one to a request would take ten times the quota.
		var callers sync.WaitGroup
		for key := range 3000 {
			callers.Go(func() { assert.Less(t, expect(t.Context(), t, b, key), 75*time.Second) })
			time.Sleep(200 * time.Millisecond)
		}
		callers.Wait()
		assert.LessOrEqual(t, len(a.seen()), 330)
	})
}

func TestAHungBatchDelaysOthersOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New(20, hangingOnNegatives().fetch)
		start(t.Context(), b, -1)
		time.Sleep(time.Millisecond + latency)
		assert.Equal(t, 500*time.Millisecond+latency, expect(t.Context(), t, b, 1))
		assert.Equal(t, time.Millisecond+latency, expect(t.Context(), t, b, 2))
	})
}

func TestADeadlineShortensTheWaitBehindASlowBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New(20, hangingOnNegatives().fetch)
		start(t.Context(), b, -1)
		time.Sleep(latency)
		start(t.Context(), b, 1)
		assert.Equal(t, 50*time.Millisecond+latency, expect(within(t, 100*time.Millisecond), t, b, 2))
	})
}

func TestManyHungBatchesDoNotBlockOthersForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New(1, hangingOnNegatives().fetch)
		for key := range 32 {
			start(t.Context(), b, -1-key)
		}
		assert.Equal(t, 32*time.Second+latency, expect(t.Context(), t, b, 1))
		assert.Equal(t, latency, expect(t.Context(), t, b, 2))
	})
}

func TestParallelBoundsTheBatchesInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var inFlight atomic.Int64
		b := batch.New(10, func(ctx context.Context, keys []int) ([]string, error) {
			assert.LessOrEqual(t, inFlight.Add(1), int64(3))
			defer inFlight.Add(-1)
			return new(api).fetch(ctx, keys)
		}, batch.Parallel(3))
		began := time.Now()
		expectMany(t, b, 6000, nil)
		assert.Equal(t, 200*latency, time.Since(began))
	})
}
