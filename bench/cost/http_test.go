package cost_test

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/httptransport"
)

const httpURL = "https://api.test/v1/documents/1"

type httpBase func(*http.Request) (*http.Response, error)

func (f httpBase) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// httpAnswer is a base that reads and closes the request's body, as any must.
func httpAnswer(status int, header http.Header, body string) httpBase {
	return func(req *http.Request) (*http.Response, error) {
		if req.Body != nil {
			_, _ = io.Copy(io.Discard, req.Body)
			_ = req.Body.Close()
		}
		resp := &http.Response{StatusCode: status, Header: header, Body: http.NoBody, Request: req}
		if body != "" {
			resp.Body, resp.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
		}
		return resp, nil
	}
}

// httpCompare runs bench on base alone and under each library. All of them make
// up to 7 attempts, 1 ns apart.
func httpCompare(b *testing.B, base http.RoundTripper, bench func(*testing.B, http.RoundTripper)) {
	b.Helper()
	r, err := retry.New(retry.Config{Backoff: backoff.Exponential{Initial: 1, Max: 1}})
	require.NoError(b, err)
	hashicorp := retryablehttp.NewClient()
	hashicorp.HTTPClient, hashicorp.Logger = &http.Client{Transport: base}, nil
	hashicorp.RetryMax, hashicorp.RetryWaitMin, hashicorp.RetryWaitMax = 6, 1, 1
	for _, c := range []struct {
		name      string
		transport http.RoundTripper
	}{
		{"bare", base},
		{"ours", httptransport.New(base, httptransport.WithRetrier(r))},
		{"retryablehttp", &retryablehttp.RoundTripper{Client: hashicorp}},
		{"failsafe", failsafehttp.NewRoundTripper(base, failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(7).WithDelay(1).Build())},
	} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			bench(b, c.transport)
		})
	}
}

func httpFetch(b *testing.B, transport http.RoundTripper, req *http.Request) (status int) {
	resp, err := transport.RoundTrip(req)
	if err == nil && resp.Body != http.NoBody {
		_, err = io.Copy(io.Discard, resp.Body)
	}
	if err != nil {
		b.Error(err)
		return 0
	}
	_ = resp.Body.Close()
	return resp.StatusCode
}

// httpCall is a request to repeat, and the status to expect.
type httpCall struct {
	method, url string
	body        []byte
	// oneShot leaves out GetBody, and opaque also hides that the body is in memory.
	oneShot, opaque bool
	status          int
}

func (c httpCall) bench(b *testing.B, transport http.RoundTripper) {
	req, err := http.NewRequest(c.method, c.url, nil)
	require.NoError(b, err)
	reader := bytes.NewReader(c.body)
	body := io.NopCloser(reader)
	if c.opaque {
		body = io.NopCloser(struct{ io.Reader }{reader})
	}
	if c.body != nil {
		req.ContentLength = int64(len(c.body))
		if !c.oneShot {
			req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(c.body)), nil }
		}
	}
	for b.Loop() {
		if c.body != nil {
			reader.Reset(c.body)
			req.Body = body
		}
		if status := httpFetch(b, transport, req); status != c.status {
			b.Fatalf("got status %d", status)
		}
	}
}

// typicalHeader has the 14 headers that an API sends, and these pairs of a name and a value.
func typicalHeader(pairs ...string) http.Header {
	header := http.Header{
		"Content-Type": {"application/json"}, "Date": {"Sat, 01 Jan 2000 00:00:00 GMT"}, "Etag": {`"1"`},
		"Cache-Control": {"private"}, "Server": {"test"}, "Vary": {"Origin"}, "Content-Length": {"2"}, "X-Request-Id": {"7"},
		"Strict-Transport-Security": {"max-age=31536000"}, "X-Content-Type-Options": {"nosniff"}, "X-Frame-Options": {"deny"},
		"Access-Control-Allow-Origin": {"*"}, "Alt-Svc": {`h3=":443"`}, "Server-Timing": {"app;dur=7"},
	}
	for pair := range slices.Chunk(pairs, 2) {
		header.Set(pair[0], pair[1])
	}
	return header
}

func BenchmarkHTTPSuccess(b *testing.B) {
	typical, resumable := typicalHeader(), typicalHeader("Accept-Ranges", "bytes")
	for _, c := range []struct {
		name string
		base httpBase
		call httpCall
	}{
		{"GET", httpAnswer(200, nil, ""), httpCall{method: "GET"}},
		{"GET-headers", httpAnswer(200, typical, "{}"), httpCall{method: "GET"}},
		{"GET-resumable", httpAnswer(200, resumable, "{}"), httpCall{method: "GET"}},
		{"POST-1KiB", httpAnswer(200, nil, ""), httpCall{method: "POST", body: make([]byte, 1<<10)}},
		{"POST-1KiB-one-shot", httpAnswer(200, nil, ""), httpCall{method: "POST", body: make([]byte, 1<<10), oneShot: true}},
		{"POST-1KiB-stream", httpAnswer(200, nil, ""), httpCall{method: "POST", body: make([]byte, 1<<10), oneShot: true, opaque: true}},
		{"POST-8MiB", httpAnswer(200, nil, ""), httpCall{method: "POST", body: make([]byte, 8<<20)}},
		{"POST-8MiB-one-shot", httpAnswer(200, nil, ""), httpCall{method: "POST", body: make([]byte, 8<<20), oneShot: true}},
	} {
		c.call.url, c.call.status = httpURL, http.StatusOK
		b.Run(c.name, func(b *testing.B) { httpCompare(b, c.base, c.call.bench) })
	}
}

// BenchmarkHTTPEngine is the engine's share of a successful round trip.
func BenchmarkHTTPEngine(b *testing.B) {
	r, err := retry.New(retry.Config{})
	require.NoError(b, err)
	b.ReportAllocs()
	for b.Loop() {
		var call retry.Call
		call.Begin(context.Background(), r, &retry.Target{Protocol: retry.HTTP, Host: "api.test", Verb: "GET", Method: "/v1/documents/1", Streaming: true})
		if _, err := call.Next(); err != nil {
			b.Fatal(err)
		}
		call.Succeed()
		call.End()
	}
}

func BenchmarkHTTPFailure(b *testing.B) {
	for _, c := range []struct {
		name   string
		status int
		header http.Header
	}{{"404", 404, nil}, {"404-headers", 404, typicalHeader()}, {"422-headers", 422, typicalHeader()}} {
		b.Run(c.name, func(b *testing.B) {
			httpCompare(b, httpAnswer(c.status, c.header, "not found"), httpCall{method: "GET", url: httpURL, status: c.status}.bench)
		})
	}
	for _, c := range []struct {
		name   string
		header http.Header
		body   string
	}{
		{"503-empty", nil, ""},
		{"503-JSON", nil, `{"error":{"code":503,"status":"UNAVAILABLE","message":"The service is currently unavailable."}}`},
		{"503-HTML-16KiB", typicalHeader(), "<html>" + strings.Repeat("<p>We are down for maintenance.</p>", 460)},
	} {
		// Each call fails three times and then succeeds. The bare base is asked until it does.
		b.Run(c.name, func(b *testing.B) {
			sent, down, up := 0, httpAnswer(503, c.header, c.body), httpAnswer(200, nil, "")
			base := httpBase(func(req *http.Request) (*http.Response, error) {
				if sent++; sent%4 != 0 {
					return down(req)
				}
				return up(req)
			})
			httpCompare(b, base, func(b *testing.B, transport http.RoundTripper) {
				req, err := http.NewRequest(http.MethodGet, httpURL, nil)
				require.NoError(b, err)
				_, bare := transport.(httpBase)
				for b.Loop() {
					for httpFetch(b, transport, req) != http.StatusOK {
						require.True(b, bare)
					}
				}
			})
		})
	}
}

func BenchmarkHTTPParallel(b *testing.B) {
	for _, hosts := range []int{1, 500} {
		b.Run(strconv.Itoa(hosts)+"-hosts", func(b *testing.B) {
			requests := make([]*http.Request, hosts)
			for i := range requests {
				var err error
				requests[i], err = http.NewRequest(http.MethodGet, "https://api"+strconv.Itoa(i)+".test/v1/documents/1", nil)
				require.NoError(b, err)
				requests[i].Header.Set("Authorization", "Bearer "+strconv.Itoa(i))
			}
			httpCompare(b, httpAnswer(200, nil, ""), func(b *testing.B, transport http.RoundTripper) {
				b.SetParallelism(32)
				b.RunParallel(func(pb *testing.PB) {
					for i := 0; pb.Next(); i++ {
						httpFetch(b, transport, requests[i%hosts])
					}
				})
			})
		})
	}
}

func BenchmarkHTTPLoopback(b *testing.B) {
	data := make([]byte, 8<<20)
	for _, protocol := range []string{"HTTP1", "HTTP2"} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			size, _ := strconv.Atoi(r.URL.RawQuery)
			w.Header().Set("ETag", `"1"`)
			http.ServeContent(w, r, "data.bin", time.Time{}, bytes.NewReader(data[:size]))
		}))
		server.EnableHTTP2, server.Config.ErrorLog = protocol == "HTTP2", log.New(io.Discard, "", 0)
		server.StartTLS()
		for _, c := range []struct {
			name string
			call httpCall
		}{
			{"GET-1KiB", httpCall{method: "GET", url: "?1024"}},
			{"GET-8MiB", httpCall{method: "GET", url: "?8388608"}},
			{"POST-1KiB", httpCall{method: "POST", body: data[:1<<10]}},
			{"POST-1KiB-one-shot", httpCall{method: "POST", body: data[:1<<10], oneShot: true}},
			{"POST-1KiB-stream", httpCall{method: "POST", body: data[:1<<10], oneShot: true, opaque: true}},
			{"POST-8MiB", httpCall{method: "POST", body: data}},
			{"POST-8MiB-one-shot", httpCall{method: "POST", body: data, oneShot: true}},
		} {
			c.call.url, c.call.status = server.URL+"/"+c.call.url, http.StatusOK
			b.Run(protocol+"/"+c.name, func(b *testing.B) { httpCompare(b, server.Client().Transport, c.call.bench) })
		}
		server.Close()
	}
}
