package quota_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

const forGood = 1000 * time.Hour

var (
	down      = retrytest.Step{Status: http.StatusServiceUnavailable, Message: "for someone else", Delay: 10 * time.Millisecond}
	throttled = retrytest.Step{Status: http.StatusTooManyRequests, Delay: 10 * time.Millisecond}
)

// crowd starts 20 calls that keep trying, and returns once they have failed for over a second.
func crowd(t *testing.T, call func(ctx context.Context, i int) error) {
	for i := range 20 {
		go call(t.Context(), i) //nolint:errcheck // They are there to start a hold.
	}
	time.Sleep(2100 * time.Millisecond)
}

func crowdOn(t *testing.T, get func(context.Context, string) error, prefix string) {
	crowd(t, func(ctx context.Context, i int) error { return get(ctx, prefix+strconv.Itoa(i)) })
}

func holds(r *retry.Retrier) (n int) {
	for _, target := range r.Usage().Targets {
		n += target.Holds
	}
	return n
}

func TestHoldRidesOutAnOutageAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var changes log[retry.Event]
		r := newRetrier(t, retry.Config{OnEvent: func(_ context.Context, e retry.Event) {
			if strings.HasPrefix(string(e.Kind), "hold") {
				changes.add(e)
			}
		}})
		server := retrytest.NewHTTP(t, downFor(40*sec, down))
		get := getter(server, r)
		time.AfterFunc(20*sec, func() {
			u := r.Usage().Targets[0]
			assert.Equal(t, 1, u.Holds)
			assert.Greater(t, u.Waiting, 90)
		})
		together(100, func(i int) {
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
			assert.NoError(t, get(t.Context(), "/v1/documents/"+strconv.Itoa(i)))
		})
		time.Sleep(time.Minute)

		u := r.Usage().Targets[0]
		assert.Less(t, server.Count(), 150)
		assert.EqualValues(t, server.Count(), u.Attempts)
		assert.EqualValues(t, 100, u.Calls)
		assert.Equal(t, u.Attempts-100, u.Failures[codes.Unavailable])
		assert.InDelta(t, 100*40, u.Waited.Seconds(), 100*5, "they came 5 s in on average, and a probe takes up to 10 s to notice")
		assert.Zero(t, u.Holds+u.Waiting)

		events := changes.all()
		require.Len(t, events, 2)
		assert.Equal(t, retry.EventHoldStart, events[0].Kind)
		assert.Equal(t, "GET /v1/documents/", events[0].Verb+" "+events[0].Method)
		assert.Equal(t, http.StatusServiceUnavailable, events[0].Failure.HTTPStatus)
		assert.Equal(t, retry.EventHoldEnd, events[1].Kind)
		assert.InDelta(t, 45, events[1].Wait.Seconds(), 6)
	})
}

func TestHoldStartsEvenIfRefusalsTakeNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		for range 250 {
			go r.Do(t.Context(), func(context.Context) error { return errUnavailable }, retry.Key("api")) //nolint:errcheck // It only fails.
			time.Sleep(5 * time.Millisecond)
		}
		assert.Equal(t, 1, holds(r))
	})
}

func TestHoldCoversOnlyWhatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		get := getter(retrytest.NewHTTP(t, retrytest.ScriptFunc(func(_ int, req retrytest.Request) retrytest.Step {
			if strings.HasPrefix(req.Path, "/v1/projects/a/") || strings.HasPrefix(req.Path, "/v1/projects/b/") {
				return throttled
			}
			return retrytest.Step{}
		})), r)
		crowdOn(t, get, "/v1/projects/a/documents/")
		crowdOn(t, get, "/v1/projects/b/documents/")
		require.Equal(t, 2, holds(r))

		start := time.Now()
		require.NoError(t, get(t.Context(), "/v1/projects/c/documents/1"))
		require.NoError(t, r.Do(t.Context(), succeed))
		assert.Zero(t, time.Since(start))
	})
}

func TestKeyJoinsProtocolsAndRefusalHasOnlyTheServersCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Hold: quota.HoldFailFast})
		get, rpc := getter(retrytest.NewHTTP(t, down), r), retrytest.NewGRPC(t)
		crowd(t, func(ctx context.Context, _ int) error { return get(retry.With(ctx, retry.Key("large")), "/") })
		conn, err := rpc.Dial(grpc.WithUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r))))
		require.NoError(t, err)
		invoke := func(opts ...retry.Option) error {
			return conn.Invoke(retry.With(t.Context(), opts...), retrytest.GetMethod, wrapperspb.String("a"), new(wrapperspb.StringValue))
		}

		go get(retry.With(t.Context(), retry.Key("large")), "/") //nolint:errcheck // It only takes a probe that is due.
		time.Sleep(2 * down.Delay)
		start := time.Now()
		err = invoke(retry.Key("large"))
		assert.Zero(t, time.Since(start))
		assert.Zero(t, rpc.Count())
		assert.Equal(t, retry.Held, asError(t, err).Reason)
		assert.Equal(t, codes.Unavailable, status.Code(err))
		require.ErrorContains(t, err, "HTTP 503")
		assert.NotContains(t, status.Convert(err).Message(), "someone else")

		require.NoError(t, invoke(retry.Key("small")))
		require.NoError(t, invoke(retry.Key("large"), retry.Off()))
	})
}

func TestHeldCallEnds(t *testing.T) {
	hinted := throttled
	hinted.RetryAfter = 100 * sec
	for name, tc := range map[string]struct {
		cfg              retry.Config
		step             retrytest.Step
		cancelAfter      time.Duration
		reason           retry.Reason
		soonest, longest time.Duration
	}{
		"after a whole schedule":  {step: down, reason: retry.Held, soonest: 68 * sec, longest: 73 * sec},
		"after the stated waits":  {step: hinted, reason: retry.Held, soonest: 600 * sec, longest: 720 * sec},
		"with its context":        {step: down, cancelAfter: 5 * sec, reason: retry.ContextEnded, soonest: 5 * sec, longest: 5 * sec},
		"at once past MaxWaiters": {cfg: retry.Config{MaxWaiters: 1}, step: down, reason: retry.TooManyWaiters},
	} {
		inBubble(t, name, func(t *testing.T) {
			get := getter(retrytest.NewHTTP(t, tc.step), newRetrier(t, tc.cfg))
			crowdOn(t, get, "/")
			for range 2 {
				go get(t.Context(), "/first") //nolint:errcheck // They only take a probe that is due, and a place.
			}
			synctest.Wait()
			// Newer calls do the probing, so that the one under test only waits.
			go func() {
				for time.Sleep(time.Microsecond); t.Context().Err() == nil; {
					go get(t.Context(), "/newer") //nolint:errcheck // See above.
					select {
					case <-time.After(sec / 10):
					case <-t.Context().Done():
					}
				}
			}()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if tc.cancelAfter > 0 {
				time.AfterFunc(tc.cancelAfter, cancel)
			}
			start := time.Now()
			err := get(ctx, "/mine")

			assert.WithinRange(t, time.Now(), start.Add(tc.soonest), start.Add(tc.longest))
			e := asError(t, err)
			assert.Equal(t, tc.reason, e.Reason)
			assert.Zero(t, e.Attempts)
			assert.Equal(t, tc.step.Status, e.HTTPStatus)
			time.Sleep(time.Millisecond)
		})
	}
}

func TestMovingQueueGivesUpOnNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, used := time.Now(), map[time.Duration]int{}
		var arrivals log[struct{}]
		get := getter(retrytest.NewHTTP(t, retrytest.ScriptFunc(func(_ int, req retrytest.Request) retrytest.Step {
			arrivals.mu.Lock()
			defer arrivals.mu.Unlock()
			window := req.Time.Sub(start).Truncate(time.Minute)
			if used[window]++; used[window] > 20 {
				return throttled
			}
			return retrytest.Step{Delay: throttled.Delay}
		})), newRetrier(t, retry.Config{}))
		together(300, func(i int) { assert.NoError(t, get(t.Context(), "/"+strconv.Itoa(i))) })
		assert.Less(t, time.Since(start), 15*time.Minute)
	})
}

func TestCallNestedInAProbeDoesNotWaitForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, up := newRetrier(t, retry.Config{}), time.Now().Add(10*sec)
		together(30, func(int) {
			assert.NoError(t, r.Do(retry.With(t.Context(), retry.Key("api")), func(ctx context.Context) error {
				if time.Sleep(10 * time.Millisecond); time.Now().Before(up) {
					return errUnavailable
				}
				start := time.Now()
				defer func() { assert.Zero(t, time.Since(start)) }()
				return r.Do(ctx, succeed)
			}))
		})
	})
}

func TestNoHold(t *testing.T) {
	daily := throttled
	daily.Details = []proto.Message{&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{QuotaId: "AnswersPerDay"}}}}
	anHour := throttled
	anHour.RetryAfter = time.Hour
	for name, tc := range map[string]struct {
		cfg  retry.Config
		step retrytest.Step
	}{
		"when switched off":      {retry.Config{Hold: quota.HoldOff}, down},
		"for a missing document": {step: retrytest.Step{Status: http.StatusNotFound}},
		"for a daily quota":      {step: daily},
		"for too long a wait":    {step: anHour},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRetrier(t, tc.cfg)
			crowdOn(t, getter(retrytest.NewHTTP(t, tc.step), r), "/")
			assert.Zero(t, holds(r))
		})
	}
	inBubble(t, "for functions with no name", func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		crowd(t, func(ctx context.Context, _ int) error {
			return r.Do(ctx, func(context.Context) error { return errUnavailable })
		})
		assert.Zero(t, holds(r))
	})
}

func TestQuotaThatTheServerNamesShowsInUsage(t *testing.T) {
	inBubble(t, "in a QuotaFailure", func(t *testing.T) {
		step := throttled
		step.Details = []proto.Message{&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{QuotaId: "ReadsPerMinute", QuotaValue: 100}}}}
		r := newRetrier(t, retry.Config{})
		crowdOn(t, getter(retrytest.NewHTTP(t, step), r), "/")
		u := r.Usage()
		assert.Equal(t, []quota.LimitUsage{{Name: "ReadsPerMinute", Target: u.Targets[0].Name, Count: 100, Per: time.Minute, Used: 100}}, u.Limits)
	})
	inBubble(t, "in headers", func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		header := http.Header{"Ratelimit-Policy": {`"reads";q=100;w=60`}, "Ratelimit": {`"reads";r=30;t=20`}}
		require.NoError(t, getter(retrytest.NewHTTP(t, retrytest.Step{Header: header}), r)(t.Context(), "/"))
		u := r.Usage()
		assert.Equal(t, []quota.LimitUsage{{Name: "reads", Target: u.Targets[0].Name, Count: 100, Per: time.Minute, Used: 70}}, u.Limits)
	})
}

func TestStatedLimitDelaysButNeverRefuses(t *testing.T) {
	for name, tc := range map[string]struct {
		reset          int
		path           string
		deadline, want time.Duration
	}{
		"waits for the reset":     {30, "/search", time.Hour, 30 * sec},
		"not past the deadline":   {30, "/search", 10 * sec, 0},
		"not past MaxStatedWait":  {3600, "/search", forGood, 0},
		"not for some other path": {30, "/documents", time.Hour, 0},
	} {
		inBubble(t, name, func(t *testing.T) {
			spent := http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {strconv.Itoa(tc.reset)}}
			server := retrytest.NewHTTP(t, retrytest.Step{Header: spent}, retrytest.Step{})
			get := getter(server, newRetrier(t, retry.Config{}))
			ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
			defer cancel()
			require.NoError(t, get(ctx, "/search"))
			require.NoError(t, get(ctx, tc.path))
			assert.Equal(t, []time.Duration{tc.want}, server.Gaps())
		})
	}
}

func TestTargetsAreBoundedAndMakeRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{MaxTargets: 10})
		for i := range 1000 {
			require.NoError(t, r.Do(t.Context(), succeed, retry.Key(fmt.Sprint("key-", i))))
		}
		targets := r.Usage().Targets
		require.Len(t, targets, 11)
		assert.Equal(t, quota.TargetUsage{Name: quota.OtherTargets, Calls: 990, Attempts: 990}, targets[0])

		fail := func(ctx context.Context, _ int) error {
			return r.Do(ctx, func(context.Context) error { return errUnavailable }, retry.Key("late"))
		}
		crowd(t, fail)
		assert.Zero(t, holds(r), "there was no room, so each backs off by itself")
		time.Sleep(20 * sec)
		crowd(t, fail)
		assert.Equal(t, 1, holds(r), "idle targets should have made room")

		var calls int64
		for _, target := range r.Usage().Targets {
			calls += target.Calls
		}
		assert.EqualValues(t, 1040, calls)
	})
}

func TestBacklogOfLongPollsIsNotLetBackTwoAtATime(t *testing.T) {
	r := simulate(t, func() *scenario.Result {
		server := scenario.Failing(http.StatusServiceUnavailable, func(run *scenario.Run, _ scenario.Request) bool { return run.Now() < 10*sec })
		polls := scenario.Stream{PerSecond: 50, To: 10 * sec, Shape: func(_ int, req *scenario.Request) { req.LongPoll = true }}
		return scenario.Start(1, server, scenario.HTTP(retry.Config{Rand: scenario.Jitter(1)})).Arrivals(polls).Wait()
	})
	assert.Less(t, r.Select(nil).MaxDelay, 30*sec)
}
