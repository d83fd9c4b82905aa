package clock_test

import (
	"context"
	"math"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/clock"
)

func ticked(timer clock.Timer) bool {
	select {
	case <-timer.C():
		return true
	default:
		return false
	}
}

func TestFakeTimersBehaveLikeRealOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rng := rand.New(rand.NewPCG(1, 2))
		fake, wall := new(clock.Fake), clock.Real{}
		fakeStart, wallStart := fake.Now(), wall.Now()
		got, want := fake.NewTimer(time.Second), wall.NewTimer(time.Second)
		for step := range 2000 {
			d := time.Duration(rng.IntN(4)) * time.Second
			switch rng.IntN(4) {
			case 0:
				require.Equal(t, want.Reset(d), got.Reset(d), "step %d", step)
			case 1:
				require.Equal(t, want.Stop(), got.Stop(), "step %d", step)
			case 2:
				require.Equal(t, ticked(want), ticked(got), "step %d", step)
			default:
				time.Sleep(d)
				fake.Advance(d)
			}
			synctest.Wait()
		}
		assert.Equal(t, wall.Since(wallStart), fake.Since(fakeStart))
	})
}

func TestFunctionsRunInOrderAtTheirOwnTime(t *testing.T) {
	var fake clock.Fake
	start := fake.Now()
	var seen []time.Duration
	note := func() { seen = append(seen, fake.Since(start)) }
	fake.AfterFunc(3, note)
	fake.AfterFunc(1, func() { note(); fake.AfterFunc(1, note) })
	fake.AfterFunc(9, note)
	assert.True(t, fake.AfterFunc(4, note).Stop())
	fake.Advance(5)
	fake.Advance(-2)
	note()
	assert.Equal(t, []time.Duration{1, 2, 3, 5}, seen)
}

func TestFunctionThatIsDueRunsWithoutAdvance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []clock.Clock{clock.Real{}, new(clock.Fake)} {
			ran := make(chan struct{})
			timer := c.AfterFunc(0, func() { close(ran) })
			<-ran
			assert.Nil(t, timer.C())
			assert.False(t, timer.Stop())
		}
	})
}

func TestHugeDurationsSaturate(t *testing.T) {
	var fake clock.Fake
	fake.Advance(time.Hour)
	never, soon := fake.NewTimer(math.MaxInt64), fake.NewTimer(2*time.Hour)
	fake.Advance(time.Hour)
	assert.False(t, ticked(never))
	fake.Advance(math.MaxInt64)
	assert.True(t, ticked(soon))
}

func TestPanicInAFunctionReachesTheCaller(t *testing.T) {
	var fake clock.Fake
	start := fake.Now()
	fake.AfterFunc(1, func() { panic("boom") })
	assert.PanicsWithValue(t, "boom", func() { fake.Advance(1) })
	assert.Equal(t, time.Nanosecond, fake.Since(start))
}

func TestAdvanceToNextWaitsForATimerOrTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var fake clock.Fake
		time.AfterFunc(time.Second, func() { fake.NewTimer(time.Hour) })
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		moved, err := fake.AdvanceToNext(ctx)
		require.NoError(t, err)
		assert.Equal(t, time.Hour, moved)
		_, err = fake.AdvanceToNext(ctx)
		require.ErrorIs(t, err, context.DeadlineExceeded)
	})
}
