// Quickstart calls an HTTP and a gRPC server that throttle, fail and stall, and
// prints what the library does about it. Both run on loopback, in this process.
//
//	go run ./examples/quickstart
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

func main() {
	if err := run(context.Background(), os.Stdout, retrytest.Loopback()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, network retrytest.Option) error {
	// Each server takes one step for each request that it gets.
	web, err := retrytest.StartHTTP(network,
		retrytest.Step{Status: http.StatusTooManyRequests, RetryAfter: 2 * time.Second},
		retrytest.Step{Status: http.StatusServiceUnavailable},
		retrytest.Step{Status: http.StatusOK},
		retrytest.Step{Drop: true})
	if err != nil {
		return err
	}
	defer web.Close()
	rpc, err := retrytest.StartGRPC(network,
		retrytest.Step{Stall: true},
		retrytest.Step{Delay: 700 * time.Millisecond},
		retrytest.Step{Code: codes.PermissionDenied, Message: "the API is switched off"})
	if err != nil {
		return err
	}
	defer rpc.Close()

	// One policy serves both protocols. It is optional: without WithRetrier,
	// httptransport.New(nil) and grpcinterceptor.Unary() use the defaults.
	show := &timeline{out: out}
	retrier, err := retry.New(retry.Config{AttemptTimeout: 500 * time.Millisecond, OnEvent: show.event})
	if err != nil {
		return err
	}
	client := &http.Client{Transport: httptransport.New(web.Transport(), httptransport.WithRetrier(retrier))}
	conn, err := rpc.Dial(grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(retrier))))
	if err != nil {
		return err
	}

	// The calls themselves have no retry code.
	send := func(method, path string) error {
		req, err := http.NewRequestWithContext(ctx, method, web.URL+path, nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		return errors.Join(httptransport.CheckResponse(resp), resp.Body.Close())
	}
	getItem := func() error {
		return conn.Invoke(ctx, retrytest.GetMethod, wrapperspb.String("intro"), new(wrapperspb.StringValue))
	}

	show.begin("HTTP GET: the server throttles, then fails, then answers")
	show.result(send(http.MethodGet, "/v1/documents/intro"))

	show.begin("gRPC GetItem: the server stalls, then takes 0.7s, so the timeout has to grow")
	show.result(getItem())

	show.begin("gRPC GetItem: the key lacks rights, which no retry can fix")
	show.result(getItem())

	// A call that can't be repeated gets the longest timeout at once.
	show.begin("HTTP POST: the connection drops, and a retry might place the order twice")
	show.result(send(http.MethodPost, "/v1/orders"))
	return nil
}
