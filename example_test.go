package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func ExampleDo() {
	ctx := context.Background()
	upload := func(ctx context.Context, name string) error {
		if retry.Attempt(ctx) == 1 {
			fmt.Println("the connection dropped")
			return io.ErrUnexpectedEOF
		}
		fmt.Println("uploaded", name, "on attempt", retry.Attempt(ctx))
		return nil
	}

	err := retry.Do(ctx, func(ctx context.Context) error {
		return upload(ctx, "report.pdf")
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// the connection dropped
	// uploaded report.pdf on attempt 2
}

func ExampleNew() {
	r, err := retry.New(retry.Config{
		MaxAttempts:    3,
		Backoff:        backoff.Exponential{Initial: 50 * time.Millisecond},
		AttemptTimeout: 5 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}

	err = r.Do(context.Background(), func(context.Context) error { return errors.New("the disk is busy") })
	if e, ok := errors.AsType[*retry.Error](err); ok {
		fmt.Printf("gave up after %d attempts: %v\n", e.Attempts, e.Err)
	}
	// Output: gave up after 3 attempts: the disk is busy
}

func ExampleDoValue_stopOrStateAWait() {
	ctx := context.Background()
	errBusy, errNoSuchJob := errors.New("busy"), errors.New("no such job")
	readJob := func(ctx context.Context) (string, error) {
		if retry.Attempt(ctx) == 1 {
			return "", errBusy
		}
		return "finished", nil
	}
	r, _ := retry.New(retrytest.Config()) // It skips the waits.

	state, err := retry.DoValue(ctx, func(ctx context.Context) (string, error) {
		state, err := readJob(ctx)
		switch {
		case errors.Is(err, errNoSuchJob):
			return "", retry.Permanent(err) // Stop now.
		case errors.Is(err, errBusy):
			return "", retry.After(10*time.Second, err) // Wait at least this long.
		}
		return state, err
	}, retry.Using(r))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the job has", state)
	// Output: the job has finished
}

func ExampleError() {
	err := retry.Do(context.Background(), func(context.Context) error { return status.Error(codes.NotFound, "no document 7") })

	if e, ok := errors.AsType[*retry.Error](err); ok {
		fmt.Println(e.Code, e.Attempts, e.Reason, e.Advice)
	}
	// Output: NotFound 1 not_retryable Check the name
}

func ExampleRule() {
	cfg := retry.Interactive()
	cfg.Rules = []retry.Rule{
		{Methods: []string{"POST /v1/search", "/shop.Shop/Quote"}, Idempotent: true},
		{Methods: []string{"/v1/reports/*", "sync-*"}, MaxAttempts: 2, Timeout: time.Minute},
	}
	r, err := retry.New(cfg)
	if err != nil {
		log.Fatal(err)
	}

	for _, name := range []string{"sync-users", "send-mail"} {
		attempts := 0
		_ = r.Do(context.Background(), func(context.Context) error {
			attempts++
			return errors.New("busy")
		}, retry.Method(name))
		fmt.Println(name, "made", attempts, "attempts")
	}
	// Output:
	// sync-users made 2 attempts
	// send-mail made 3 attempts
}

func ExampleWith() {
	r, _ := retry.New(retrytest.Config()) // It skips the waits.
	ctx := context.Background()

	ctx = retry.With(ctx, retry.On(codes.Internal, policy.Retry))

	_ = r.Do(ctx, func(ctx context.Context) error {
		if retry.Attempt(ctx) == 1 {
			return status.Error(codes.Internal, "not retried by default")
		}
		fmt.Println("succeeded on attempt", retry.Attempt(ctx))
		return nil
	})
	// Output: succeeded on attempt 2
}

// SDKError stands for the error type of some service's client.
type SDKError struct {
	Status int
	Header http.Header
}

func (e *SDKError) Error() string { return http.StatusText(e.Status) }

func ExampleConfig_classifyAnSDKsErrors() {
	r, err := retry.New(retry.Config{Classify: func(f policy.Failure) policy.Failure {
		if e, ok := errors.AsType[*SDKError](f.Err); ok {
			known := policy.FromHTTP(e.Status, e.Header, nil, time.Now())
			known.Err = f.Err
			return known
		}
		return f
	}})
	if err != nil {
		log.Fatal(err)
	}

	f := r.Classify(&SDKError{Status: 429, Header: http.Header{"Retry-After": {"7"}}})
	fmt.Println(f.Code, "with a wait of", f.Wait)
	// Output: ResourceExhausted with a wait of 7s
}

func ExampleConfig_logRetries() {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	cfg := retrytest.Config()
	cfg.Rand = func() float64 { return 0.25 }
	cfg.Logger = slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime}))
	r, _ := retry.New(cfg)

	_ = r.Do(context.Background(), func(ctx context.Context) error {
		if retry.Attempt(ctx) == 1 {
			return status.Error(codes.Unavailable, "restarting")
		}
		return nil
	}, retry.Method("sync"))
	// Output: level=INFO msg="retry: retry" method=sync attempt=1 code=UNAVAILABLE cause="Network drop or restart" wait=1.25s
}

func ExampleDoHedged() {
	ctx := context.Background()
	lookUp := func(ctx context.Context) (string, error) {
		if retry.Attempt(ctx) == 1 {
			<-ctx.Done() // This replica is stuck.
			return "", ctx.Err()
		}
		return "found by the second attempt", nil
	}

	r, err := retry.New(retry.Config{HedgeAfter: 20 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	answer, err := retry.DoHedged(ctx, lookUp, retry.Using(r))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer)
	// Output: found by the second attempt
}

func ExampleCall_writeAnAdapter() {
	publish := func(ctx context.Context, r *retry.Retrier, topic string, send func(context.Context) error) error {
		var call retry.Call
		call.Begin(ctx, r, &retry.Target{Protocol: "queue", Host: "broker.example.com", Method: "/" + topic})
		defer call.End()
		for {
			ctx, err := call.Next()
			if err != nil {
				return err
			}
			if err = send(ctx); err == nil {
				call.Succeed()
				return nil
			}
			if err = call.Fail(policy.FromError(err)); err != nil {
				return err
			}
		}
	}

	r, _ := retry.New(retrytest.Config()) // It skips the waits.
	sent := 0
	err := publish(context.Background(), r, "orders", func(context.Context) error {
		if sent++; sent == 1 {
			return status.Error(codes.ResourceExhausted, "slow down")
		}
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("published on attempt", sent)
	// Output: published on attempt 2
}
