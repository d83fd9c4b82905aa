package scenarios_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/hashicorp/go-retryablehttp"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
)

// This library's defaults, which every peer is given.
const (
	attempts  = 7
	firstWait = time.Second
	maxWait   = 32 * time.Second
)

// headroom lengthens the period of a peer's rate limiter, as a careful user
// would, since requests take different times to reach the server.
const headroom = 100 * time.Millisecond

// library is one column of the table.
type library struct {
	name string
	ours bool
	// client must be called inside the bubble, as limiters read the clock.
	client func(seed uint64, limits []quota.Limit) scenario.Client
}

func libraries() []library {
	return []library{
		ours("retry, HTTP", scenario.HTTP),
		ours("retry, gRPC", scenario.GRPC),
		peer("go-retryablehttp", retryableHTTP),
		peer("cenkalti/backoff", cenkaltiBackoff),
		peer("failsafe-go", failsafeRetries),
		peer("failsafe-go + breaker", failsafeBreaker),
		peer("AWS adaptive", awsAdaptive),
	}
}

func ours(name string, adapter func(retry.Config) scenario.Client) library {
	return library{name, true, func(seed uint64, limits []quota.Limit) scenario.Client {
		return adapter(retry.Config{Limits: limits, Rand: scenario.Jitter(seed)})
	}}
}

func peer(name string, wrap func(http.RoundTripper, []quota.Limit) http.RoundTripper) library {
	return library{name, false, func(_ uint64, limits []quota.Limit) scenario.Client {
		return scenario.Transport(func(base http.RoundTripper) http.RoundTripper { return wrap(base, limits) })
	}}
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// paced spaces attempts evenly, for the peers that have no limiter of their
// own. A larger burst would exceed the limit in the first window.
func paced(base http.RoundTripper, limits []quota.Limit) http.RoundTripper {
	for _, limit := range limits {
		next, limiter := base, rate.NewLimiter(rate.Every((limit.Per+headroom)/time.Duration(limit.Count)), 1)
		base = roundTripFunc(func(req *http.Request) (*http.Response, error) {
			if err := limiter.Wait(req.Context()); err != nil {
				return nil, err
			}
			return next.RoundTrip(req)
		})
	}
	return base
}

func retryAfter(resp *http.Response) (time.Duration, bool) {
	seconds, err := strconv.Atoi(resp.Header.Get("Retry-After"))
	return time.Duration(seconds) * time.Second, err == nil
}

// retryableHTTP keeps the default backoff, which has no jitter. The library's
// jittered ones are linear.
func retryableHTTP(base http.RoundTripper, limits []quota.Limit) http.RoundTripper {
	client := retryablehttp.NewClient()
	client.HTTPClient, client.Logger = &http.Client{Transport: paced(base, limits)}, nil
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = attempts-1, firstWait, maxWait
	return &retryablehttp.RoundTripper{Client: client}
}

// cenkaltiBackoff keeps the default jitter of ±50%.
func cenkaltiBackoff(base http.RoundTripper, limits []quota.Limit) http.RoundTripper {
	base = paced(base, limits)
	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		waits := cenkalti.NewExponentialBackOff()
		waits.InitialInterval, waits.Multiplier, waits.MaxInterval = firstWait, 2, maxWait
		return cenkalti.Retry(req.Context(), func() (*http.Response, error) {
			resp, err := base.RoundTrip(req)
			if err != nil || resp.StatusCode == http.StatusOK {
				return resp, err
			}
			err = errors.Join(errors.New(http.StatusText(resp.StatusCode)), resp.Body.Close())
			if wait, ok := retryAfter(resp); ok {
				err = cenkalti.RetryAfter(wait, err)
			}
			return nil, err
		}, cenkalti.WithBackOff(waits), cenkalti.WithMaxTries(attempts))
	})
}

// failsafeRetries keeps the default of no jitter, with which it gives up on
// fewer jobs under a fixed window.
func failsafeRetries(base http.RoundTripper, limits []quota.Limit) http.RoundTripper {
	return failsafehttp.NewRoundTripper(base, failsafePolicies(0, limits)...)
}

// failsafeBreaker adds failsafe-go's own means of sharing what callers learn.
// The breaker's defaults, a minute's pause after one failure, would be unfair
// to it, so it opens after ten in a row and tries again every 5 s. Jitter
// keeps the callers from all meeting it at the moment that it closes.
func failsafeBreaker(base http.RoundTripper, limits []quota.Limit) http.RoundTripper {
	breaker := circuitbreaker.NewBuilder[*http.Response]().
		HandleIf(func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode != http.StatusOK }).
		WithFailureThreshold(10).WithSuccessThreshold(1).
		WithDelay(5 * time.Second).WithDelayFunc(failsafehttp.DelayFunc).Build()
	return failsafehttp.NewRoundTripper(base, append(failsafePolicies(firstWait/2, limits), breaker)...)
}

// failsafePolicies uses the bursty limiter, which finishes sooner than a smooth one.
func failsafePolicies(jitter time.Duration, limits []quota.Limit) []failsafe.Policy[*http.Response] {
	policies := []failsafe.Policy[*http.Response]{failsafehttp.NewRetryPolicyBuilder().
		WithMaxAttempts(attempts).WithBackoff(firstWait, maxWait).WithJitter(jitter).Build()}
	for _, limit := range limits {
		policies = append(policies,
			ratelimiter.NewBurstyBuilder[*http.Response](uint(limit.Count), limit.Per+headroom).WithMaxWaitTime(time.Hour).Build())
	}
	return policies
}

// awsAdaptive runs the SDK's own retry middleware, with its retry quota and its
// full jitter. The SDK reads only X-Amz-Retry-After, so a custom backoff adds
// the standard header.
func awsAdaptive(base http.RoundTripper, limits []quota.Limit) http.RoundTripper {
	base = paced(base, limits)
	standard := awsretry.NewStandard(func(o *awsretry.StandardOptions) { o.BaseDelay, o.MaxBackoff = firstWait, maxWait })
	delay := func(attempt int, err error) (time.Duration, error) {
		if refusal, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
			if wait, ok := retryAfter(refusal.Response.Response); ok {
				return wait, nil
			}
		}
		return standard.RetryDelay(attempt, err)
	}
	retryer := awsretry.NewAdaptiveMode(func(o *awsretry.AdaptiveModeOptions) {
		o.StandardOptions = append(o.StandardOptions, func(o *awsretry.StandardOptions) {
			o.MaxAttempts, o.Backoff = attempts, awsretry.BackoffDelayerFunc(delay)
		})
	})
	loop := awsretry.NewAttemptMiddleware(retryer, func(req any) any { return req })

	return roundTripFunc(func(req *http.Request) (*http.Response, error) {
		var resp *http.Response
		send := func(context.Context, middleware.FinalizeInput) (_ middleware.FinalizeOutput, _ middleware.Metadata, err error) {
			resp, err = base.RoundTrip(req)
			switch {
			case err != nil:
				err = &smithyhttp.RequestSendError{Err: err}
			case resp.StatusCode != http.StatusOK:
				err = awsError(resp)
			}
			return middleware.FinalizeOutput{}, middleware.Metadata{}, err
		}
		_, _, err := loop.HandleFinalize(ticking{req.Context()}, middleware.FinalizeInput{}, middleware.FinalizeHandlerFunc(send))
		return resp, err
	})
}

// awsError is a refusal as an AWS service's client would report it.
func awsError(resp *http.Response) error {
	code := "ServiceUnavailable"
	if resp.StatusCode == http.StatusTooManyRequests {
		code = "ThrottlingException"
	}
	return &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: resp}, Err: &smithy.GenericAPIError{Code: code}}
}

// ticking lets a microsecond pass whenever the SDK waits. Its limiter can ask
// for a wait of zero, again and again, until a real clock moves on.
type ticking struct{ context.Context }

func (c ticking) Done() <-chan struct{} {
	time.Sleep(time.Microsecond)
	return c.Context.Done()
}
