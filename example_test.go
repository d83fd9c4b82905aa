package retry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func Example_dropIn() {
	ctx, target := context.Background(), "localhost:50051"
	creds := grpc.WithTransportCredentials(insecure.NewCredentials())
	sync := func(context.Context) error { return nil }

	client := &http.Client{Transport: httptransport.New(nil)}

	conn, err := grpc.NewClient(target, creds,
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream()))
	if err != nil {
		log.Fatal(err)
	}

	err = retry.Do(ctx, sync) // any func(context.Context) error

	client.CloseIdleConnections()
	fmt.Println(err, conn.Close())
	// Output: <nil> <nil>
}

func ExampleDo() {
	err := retry.Do(context.Background(), func(ctx context.Context) error {
		fmt.Println("attempt", retry.Attempt(ctx))
		if retry.Attempt(ctx) == 1 {
			return errors.New("the connection dropped")
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// attempt 1
	// attempt 2
	// <nil>
}

func ExampleNew() {
	r, err := retry.New(retry.Config{MaxAttempts: 3, Backoff: backoff.Exponential{Initial: 10 * time.Millisecond}})
	if err != nil {
		log.Fatal(err)
	}
	err = r.Do(context.Background(), func(context.Context) error { return errors.New("the disk is busy") })
	if e, ok := errors.AsType[*retry.Error](err); ok {
		fmt.Println(e.Attempts, e.Reason, e.Err)
	}
	// Output: 3 attempts_spent the disk is busy
}

func Example_markAWholeClient() {
	r, err := retry.New(retry.Config{Rules: []retry.Rule{{Methods: []string{"*"}, Idempotent: true}}})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}

	server, err := retrytest.StartHTTP(retrytest.Loopback(), retrytest.Step{Status: 503}, retrytest.Step{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	if resp, err := client.Post(server.URL, "", nil); err == nil {
		fmt.Println(resp.Status, "after", server.Count(), "requests", resp.Body.Close())
	}
	// Output: 200 OK after 2 requests <nil>
}

func ExampleIdempotent() {
	server, err := retrytest.StartGRPC(retrytest.Step{Code: codes.Unavailable}, retrytest.Step{Code: codes.Unavailable}, retrytest.Step{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	r, _ := retry.New(retrytest.Config())
	conn, _ := server.Dial(grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r))))
	create := func(ctx context.Context) codes.Code {
		return status.Code(conn.Invoke(ctx, retrytest.CreateMethod, wrapperspb.String("a"), &wrapperspb.StringValue{}))
	}

	ctx := context.Background()
	fmt.Println("unmarked:", create(ctx))
	ctx = retry.With(ctx, retry.Idempotent())
	fmt.Println("marked:", create(ctx))
	// Output:
	// unmarked: Unavailable
	// marked: OK
}

func ExampleInteractive() {
	r, err := retry.New(retry.Interactive()) // 3 attempts, waits from 20 ms, a retry budget
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}

	server, err := retrytest.StartHTTP(retrytest.Loopback(), retrytest.Step{Status: 503}, retrytest.Step{})
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	if resp, err := client.Get(server.URL); err == nil {
		fmt.Println(resp.Status, "after", server.Count(), "requests", resp.Body.Close())
	}
	// Output: 200 OK after 2 requests <nil>
}

func ExampleDoValue_stopOrStateAWait() {
	ctx := context.Background()
	errBusy, errNoSuchJob := errors.New("busy"), errors.New("no such job")
	poll := func(ctx context.Context) (string, error) {
		if retry.Attempt(ctx) == 1 {
			return "", errBusy
		}
		return "done", nil
	}
	r, _ := retry.New(retrytest.Config())

	state, err := retry.DoValue(ctx, func(ctx context.Context) (string, error) {
		state, err := poll(ctx)
		switch {
		case errors.Is(err, errNoSuchJob):
			return "", retry.Permanent(err)
		case errors.Is(err, errBusy):
			return "", retry.After(10*time.Second, err)
		}
		return state, err
	}, retry.Using(r))

	fmt.Println(state, err)
	// Output: done <nil>
}

func ExampleError() {
	err := retry.Do(context.Background(), func(context.Context) error { return status.Error(codes.NotFound, "no document 7") })

	if e, ok := errors.AsType[*retry.Error](err); ok {
		fmt.Println(e.Code, e.Attempts, e.Reason, e.Advice)
	}
	// Output: NotFound 1 not_retryable Check the name
}

func ExampleRule() {
	r, err := retry.New(retry.Config{
		AttemptTimeout: 5 * time.Second,
		Rules: []retry.Rule{
			{Methods: []string{"POST /v1/reports:render", "/*/RenderReport"}, Idempotent: true, AttemptTimeout: 30 * time.Second},
			{Methods: []string{"/pkg.Ledger/*"}, Actions: map[codes.Code]policy.Action{codes.Aborted: policy.Retry}},
			{Methods: []string{"GET /v1/documents/*"}, Fields: "name,content"},
		},
	})

	fmt.Println(r != nil, err)
	// Output: true <nil>
}

func ExampleWith() {
	ctx := context.Background()

	ctx = retry.With(ctx, retry.Idempotent(), retry.On(codes.Internal, policy.Retry))

	r, _ := retry.New(retrytest.Config())
	err := r.Do(ctx, func(ctx context.Context) error {
		fmt.Println("attempt", retry.Attempt(ctx))
		if retry.Attempt(ctx) == 1 {
			return status.Error(codes.Internal, "try again")
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// attempt 1
	// attempt 2
	// <nil>
}

// SDKError stands for the error type of some service's client.
type SDKError struct {
	Status int
	Header http.Header
}

func (e *SDKError) Error() string { return http.StatusText(e.Status) }

func ExampleConfig_classifyAnSDKsErrors() {
	r, err := retry.New(retry.Config{
		Classify: func(f policy.Failure) policy.Failure {
			if e, ok := errors.AsType[*SDKError](f.Err); ok {
				known := policy.FromHTTP(e.Status, e.Header, nil, time.Now())
				known.Err = f.Err
				return known
			}
			return f
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	f := r.Classify(&SDKError{Status: 429, Header: http.Header{"Retry-After": {"7"}}})
	fmt.Println(f.Code, f.Wait)
	// Output: ResourceExhausted 7s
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

	_ = r.Do(context.Background(), failing(errUnavailable, nil).run, retry.Method("sync"))
	// Output: level=INFO msg="retry: retry" method=sync attempt=1 code=UNAVAILABLE cause="Network drop or restart" wait=1.25s
}

func ExampleDoHedged() {
	ctx := context.Background()
	lookUp := func(ctx context.Context) (string, error) {
		if retry.Attempt(ctx) == 1 {
			<-ctx.Done() // This replica is stuck.
			return "", ctx.Err()
		}
		return "found", nil
	}

	r, err := retry.New(retry.Config{HedgeAfter: 20 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	answer, err := retry.DoHedged(ctx, lookUp, retry.Using(r))

	fmt.Println(answer, err)
	// Output: found <nil>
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

	r, _ := retry.New(retrytest.Config())
	send := failing(status.Error(codes.ResourceExhausted, "slow down"), nil).run
	fmt.Println(publish(context.Background(), r, "orders", send))
	// Output: <nil>
}
