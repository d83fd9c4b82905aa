package retry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func Example_addRetriesToAnHTTPClient() {
	// This server fails the first request.
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			http.Error(w, "restarting", http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()

	r, err := retry.New(retry.Interactive())
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Panic(err)
	}
	_ = resp.Body.Close()
	fmt.Println(resp.Status, "after", requests.Load(), "requests")
	// Output: 200 OK after 2 requests
}

func Example_addRetriesToAGRPCConnection() {
	// This server fails the first call, and echoes the second.
	server, err := retrytest.StartGRPC(retrytest.Loopback(), retrytest.Step{Code: codes.Unavailable}, retrytest.Step{})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	target, creds := server.Addr, insecure.NewCredentials()

	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(creds),
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream()))
	if err != nil {
		log.Panic(err)
	}
	defer func() { _ = conn.Close() }()

	// With a generated client, this is shop.GetItem(ctx, request).
	var reply wrapperspb.StringValue
	if err := conn.Invoke(context.Background(), "/shop.Shop/GetItem", wrapperspb.String("a lamp"), &reply); err != nil {
		log.Panic(err)
	}
	fmt.Println("got", reply.GetValue(), "after", server.Count(), "attempts")
	// Output: got a lamp after 2 attempts
}

// A POST that gets a 503 may have run, so it is retried only if a repeat is known to be harmless.
func Example_makeAWriteSafeToRetry() {
	// post sends a request to a server that fails the first that it gets.
	post := func(ctx context.Context, name string, prepare func(*http.Request)) {
		server, err := retrytest.StartHTTP(retrytest.Step{Status: 503}, retrytest.Step{})
		if err != nil {
			log.Panic(err)
		}
		defer server.Close()
		r, _ := retry.New(retry.Interactive())
		client := &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(r))}

		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/orders", nil)
		prepare(req)
		resp, err := client.Do(req)
		if err != nil {
			log.Panic(err)
		}
		_ = resp.Body.Close()
		fmt.Printf("%s: status %d, requests %d\n", name, resp.StatusCode, server.Count())
	}
	ctx, orderID := context.Background(), "order-1042"
	post(ctx, "plain", func(*http.Request) {})

	// The server must use the key to recognize a repeat.
	post(ctx, "with a key", func(req *http.Request) {
		req.Header.Set("Idempotency-Key", orderID)
	})

	// Or you know that running the write twice does no harm.
	ctx = retry.With(ctx, retry.Idempotent())
	post(ctx, "marked", func(*http.Request) {})
	// Output:
	// plain: status 503, requests 1
	// with a key: status 200, requests 2
	// marked: status 200, requests 2
}

func Example_markAWholeClientSafeToRetry() {
	server, err := retrytest.StartHTTP(retrytest.Loopback(), retrytest.Step{Status: 503}, retrytest.Step{})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()

	r, err := retry.New(retry.Config{Rules: []retry.Rule{{Methods: []string{"*"}, Idempotent: true}}})
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}

	resp, err := client.Post(server.URL+"/orders", "", nil)
	if err != nil {
		log.Panic(err)
	}
	_ = resp.Body.Close()
	fmt.Println(resp.Status, "after", server.Count(), "requests")
	// Output: 200 OK after 2 requests
}

func Example_keepToAQuota() {
	server, err := retrytest.StartHTTP(retrytest.Loopback())
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()

	r, err := retry.New(retry.Config{Limits: []quota.Limit{
		{Name: "all calls", Count: 100, Per: time.Minute},
		{Name: "daily reports", Count: 50, Per: 24 * time.Hour, Methods: []string{"/v1/reports/*"}},
	}})
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}

	// A call waits for room under a limit. The 51st would have to wait a day, so it fails at once.
	for range 51 {
		resp, err := client.Get(server.URL + "/v1/reports/sales")
		if refusal, ok := errors.AsType[*quota.Refusal](err); ok {
			fmt.Println(refusal)
		} else if err == nil {
			_ = resp.Body.Close()
		}
	}
	fmt.Println("the server got", server.Count(), "requests")
	// Output:
	// not sent: the limit "daily reports" has no room in time
	// the server got 50 requests
}

// Config.Logger logs the same reasons, and package statuspage shows them in a browser.
func Example_findWhyACallWaits() {
	waiting := make(chan retry.Event, 1)
	r, err := retry.New(retry.Config{
		Limits: []quota.Limit{{Name: "search", Count: 1, Per: 3 * time.Minute}},
		OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventWait {
				waiting <- e
			}
		},
	})
	if err != nil {
		log.Panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		for range 2 { // The limit has no room for the second call.
			_ = r.Do(ctx, func(context.Context) error { return nil })
		}
	}()

	// An event says when a wait starts.
	e := <-waiting
	fmt.Println("a call began to wait for", e.For.Reason, e.For.Name)

	// Usage lists the calls that are waiting now.
	for _, target := range r.Usage().Targets {
		for _, w := range target.Waits {
			fmt.Println(w.Calls, "waiting for", w.Reason, w.Name)
		}
	}
	// Output:
	// a call began to wait for limit search
	// 1 waiting for limit search
}

// In a test, use retrytest.NewHTTP(t, ...), which closes the server for you.
func Example_testYourOwnCode() {
	// ping stands for the code under test, which takes its client as an argument.
	ping := func(client *http.Client, url string) error {
		resp, err := client.Get(url)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		return httptransport.CheckResponse(resp)
	}

	server, err := retrytest.StartHTTP(
		retrytest.Step{Status: 503},
		retrytest.Step{Status: 429, RetryAfter: time.Minute},
		retrytest.Step{Status: 200})
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()

	r, err := retry.New(retrytest.Config()) // Its clock jumps over every wait.
	if err != nil {
		log.Panic(err)
	}
	client := &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(r))}

	if err := ping(client, server.URL); err == nil {
		fmt.Println("succeeded after", server.Count(), "requests")
	}
	// Output: succeeded after 3 requests
}
