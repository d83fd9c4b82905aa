package grpcinterceptor_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/retrytest"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example_readAFailure() {
	server := must(retrytest.StartGRPC(retrytest.Step{Code: codes.NotFound, Message: "no such item"}))
	defer server.Close()

	// The same options go to grpc.NewClient.
	conn := must(server.Dial(
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream()),
	))

	err := conn.Invoke(context.Background(), retrytest.GetMethod, wrapperspb.String("item"), &wrapperspb.StringValue{})
	fmt.Println(status.Code(err), status.Convert(err).Message())
	if stopped, ok := errors.AsType[*retry.Error](err); ok {
		fmt.Println(stopped.Attempts, stopped.Reason, stopped.Advice)
	}
	// Output:
	// NotFound no such item
	// 1 not_retryable Check the name
}

func ExampleWithRetrier_hedgeSlowReads() {
	server := must(retrytest.StartGRPC(retrytest.Step{Stall: true}, retrytest.Step{}))
	defer server.Close()

	cfg := retry.Interactive()
	cfg.HedgeAfter = 50 * time.Millisecond
	shared := grpcinterceptor.WithRetrier(must(retry.New(cfg)))
	conn := must(server.Dial(
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(shared)),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(shared)),
	))

	var reply wrapperspb.StringValue
	if err := conn.Invoke(context.Background(), retrytest.GetMethod, wrapperspb.String("item"), &reply); err == nil {
		fmt.Println("got the", reply.GetValue(), "although the first attempt hung")
	}
	// Output: got the item although the first attempt hung
}

func ExampleResume() {
	// The service counts from the number in the request up to 3. Its first stream breaks after two messages.
	count := func(_ any, stream grpc.ServerStream) error {
		var from wrapperspb.Int64Value
		err := stream.RecvMsg(&from)
		for n := from.GetValue(); n <= 3 && err == nil; n++ {
			err = stream.SendMsg(wrapperspb.Int64(n))
		}
		return err
	}
	watch := grpc.StreamDesc{StreamName: "Watch", Handler: count, ServerStreams: true}
	service := retrytest.Services(func(s *grpc.Server) {
		s.RegisterService(&grpc.ServiceDesc{ServiceName: "test.Counter", Streams: []grpc.StreamDesc{watch}}, nil)
	})
	server := must(retrytest.StartGRPC(service, retrytest.Step{AfterMessages: 2, Code: codes.Unavailable}, retrytest.Step{}))
	defer server.Close()
	retrier := must(retry.New(retrytest.Config()))
	conn := must(server.Dial(grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(grpcinterceptor.WithRetrier(retrier)))))

	resume := grpcinterceptor.Resume(func(req, got *wrapperspb.Int64Value) bool {
		req.Value = got.GetValue() + 1 // Ask for what follows.
		return true
	})

	// With a stub, this is client.Watch(ctx, req, resume).
	stream := must(conn.NewStream(context.Background(), &watch, "/test.Counter/Watch", resume))
	var got wrapperspb.Int64Value
	for err := stream.SendMsg(wrapperspb.Int64(0)); err == nil; {
		if err = stream.RecvMsg(&got); err == nil {
			fmt.Print(got.GetValue(), " ")
		}
	}
	fmt.Println("from", server.Count(), "streams")
	// Output: 0 1 2 3 from 2 streams
}
