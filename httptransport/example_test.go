package httptransport_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// startServer stands in for a real service.
func startServer(script ...retrytest.Step) *retrytest.Server {
	server, err := retrytest.StartHTTP(retrytest.Loopback(), retrytest.Script(script))
	if err != nil {
		log.Fatal(err)
	}
	return server
}

func Example() {
	server := startServer(retrytest.Step{Status: 503}, retrytest.Step{})
	defer server.Close()

	client := &http.Client{Transport: httptransport.New(nil)}

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "after", server.Count(), "requests")
	// Output: 200 OK after 2 requests
}

func ExampleWithRetrier_hedging() {
	server := startServer(retrytest.Step{Stall: true}, retrytest.Step{})
	defer server.Close()
	base := server.Transport()

	r, err := retry.New(retry.Config{AttemptTimeout: 5 * time.Second, HedgeAfter: 50 * time.Millisecond})
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "although the first request hung")
	// Output: 200 OK although the first request hung
}

func ExampleCheckResponse() {
	server := startServer(retrytest.Step{Status: 429, RetryAfter: time.Hour})
	defer server.Close()
	client := &http.Client{Transport: httptransport.New(nil)}

	resp, err := client.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if e, ok := errors.AsType[*retry.Error](httptransport.CheckResponse(resp)); ok {
		fmt.Println(e.Code, e.Attempts, e.Reason, e.Wait)
	}
	// Output: ResourceExhausted 1 wait_too_long 1h0m0s
}

func Example_searchByPost() {
	server := startServer()
	defer server.Close()
	client, ctx := &http.Client{Transport: httptransport.New(nil)}, context.Background()

	ctx = retry.With(ctx, retry.Idempotent(), retry.Fields("results(parent,content)"))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/search?page=2", strings.NewReader("{}"))
	if err != nil {
		panic(err)
	}
	resp, err := client.Do(req)
	if err != nil {
		panic(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(server.Requests()[0].Query)
	// Output: page=2&fields=results%28parent%2Ccontent%29
}

func Example_uploadAFile() {
	server := startServer(retrytest.Step{Status: 503}, retrytest.Step{})
	defer server.Close()
	r, err := retry.New(retrytest.Config())
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}
	const size = 2 << 20
	file := strings.NewReader(strings.Repeat("x", size)) // or an *os.File

	req, err := http.NewRequest(http.MethodPut, server.URL, io.NewSectionReader(file, 0, size))
	if err != nil {
		panic(err)
	}
	req.ContentLength = size
	req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(file, 0, size)), nil }

	resp, err := client.Do(req)
	if err != nil {
		panic(err)
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "after sending", server.Requests()[1].BodySize, "bytes again")
	// Output: 200 OK after sending 2097152 bytes again
}

func ExampleHandler() {
	stock := startServer(retrytest.Step{Status: 429, Body: `{"error":{"code":"insufficient_quota"}}`})
	defer stock.Close()
	client := &http.Client{Transport: httptransport.New(nil)}

	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println("charged")
		req, _ := http.NewRequestWithContext(r.Context(), http.MethodGet, stock.URL, nil)
		if resp, err := client.Do(req); err == nil {
			w.WriteHeader(resp.StatusCode)
			_ = resp.Body.Close()
		}
	})
	handler = httptransport.Handler(handler)

	shop := httptest.NewServer(handler)
	defer shop.Close()
	// The 429 is not the shop's own, so the order is not sent again.
	if resp, err := client.Post(shop.URL, "", nil); err == nil {
		_ = resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// charged
	// 429 Too Many Requests
}
