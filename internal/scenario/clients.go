package scenario

import (
	"context"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
)

type requestKey struct{}

// Transport is the Client that a library's http.RoundTripper makes.
func Transport(wrap func(base http.RoundTripper) http.RoundTripper) Client {
	return func(send Send) func(context.Context, Request) bool {
		transport := wrap(baseTransport(send))
		return func(ctx context.Context, req Request) bool {
			url := "http://api.test/v1/documents/" + strconv.Itoa(req.Document)
			if req.Search {
				url = "http://api.test/v1/documents:search"
			}
			r, err := http.NewRequestWithContext(context.WithValue(ctx, requestKey{}, req), http.MethodGet, url, nil)
			if err != nil {
				panic(err)
			}
			r.Header.Set("Authorization", "Bearer "+req.Token)
			resp, err := transport.RoundTrip(r)
			return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
		}
	}
}

type baseTransport Send

func (send baseTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	req, _ := r.Context().Value(requestKey{}).(Request)
	reply, err := send(r.Context(), req)
	if err != nil {
		return nil, err
	}
	if reply.Header == nil {
		reply.Header = http.Header{}
	}
	return &http.Response{StatusCode: reply.Status, Header: reply.Header, Body: http.NoBody, Request: r}, nil
}

// HTTP is this library's transport.
func HTTP(cfg retry.Config) Client {
	return Transport(func(base http.RoundTripper) http.RoundTripper {
		return httptransport.New(base, httptransport.WithRetrier(mustNew(cfg)))
	})
}

// GRPC is this library's unary interceptor.
func GRPC(cfg retry.Config) Client {
	return func(send Send) func(context.Context, Request) bool {
		intercept := grpcinterceptor.Unary(grpcinterceptor.WithRetrier(mustNew(cfg)))
		return func(ctx context.Context, req Request) bool {
			method := "/docs.v1.Documents/GetDocument"
			if req.Search {
				method = "/docs.v1.Documents/SearchDocuments"
			}
			invoke := func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
				return statusOf(send(ctx, req))
			}
			ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+req.Token)
			return intercept(ctx, method, nil, nil, nil, invoke) == nil
		}
	}
}

func statusOf(reply Reply, err error) error {
	code := codes.Unavailable
	switch {
	case err != nil:
		return status.Error(codes.DeadlineExceeded, err.Error())
	case reply.Status == http.StatusOK:
		return nil
	case reply.Status == http.StatusTooManyRequests:
		code = codes.ResourceExhausted
	}
	s := status.New(code, "refused")
	if seconds, err := strconv.Atoi(reply.Header.Get("Retry-After")); err == nil {
		s, _ = s.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(time.Duration(seconds) * time.Second)})
	}
	return s.Err()
}

// Jitter is a seeded source for retry.Config.Rand.
func Jitter(seed uint64) func() float64 {
	var mu sync.Mutex
	source := rand.New(rand.NewPCG(seed, 1))
	return func() float64 {
		mu.Lock()
		defer mu.Unlock()
		return source.Float64()
	}
}

func mustNew(cfg retry.Config) *retry.Retrier {
	r, err := retry.New(cfg)
	if err != nil {
		panic(err)
	}
	return r
}
