package cost_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/statuspage"
)

// configFile has so many rules, and a limit for each of the first 64, which is the most.
func configFile(n int) []byte {
	var rules, limits []string
	for i := range n {
		rules = append(rules, fmt.Sprintf(`{"methods": ["POST /v1/things%d/*"], "idempotent": true, "timeout": "30s"}`, i))
		limits = append(limits, fmt.Sprintf(`{"name": "things%d", "methods": ["/v1/things%[1]d/*"], "count": 600, "per": "1m"}`, i))
	}
	return fmt.Appendf(nil, `{"maxAttempts": 5, "rules": [%s], "limits": [%s]}`, strings.Join(rules, ","), strings.Join(limits[:min(n, 64)], ","))
}

func BenchmarkConfigFromJSON(b *testing.B) {
	for _, n := range []int{1, 100, 10_000} {
		file := configFile(n)
		read := func(name string, into func() any) {
			b.Run(fmt.Sprintf("rules=%d/%s", n, name), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := json.Unmarshal(file, into()); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
		read("ours", func() any { return new(retry.Config) })
		read("unchecked-map", func() any { return new(map[string]any) })
	}
}

func BenchmarkUpdate(b *testing.B) {
	for _, n := range []int{1, 100, 10_000} {
		b.Run(fmt.Sprint("rules=", n), func(b *testing.B) {
			var cfg retry.Config
			require.NoError(b, json.Unmarshal(configFile(n), &cfg))
			r := coreRetrier(b, cfg)
			b.ReportAllocs()
			for b.Loop() {
				cfg.Limits[0].Count++
				if err := r.Update(cfg); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkRefreshUnneeded times calls that succeed. Their peers are those of
// BenchmarkDoSuccess, BenchmarkHTTPSuccess and BenchmarkGRPCUnary.
func BenchmarkRefreshUnneeded(b *testing.B) {
	for _, c := range []struct {
		name    string
		refresh func(context.Context) error
	}{{"without", nil}, {"with", succeed}} {
		r := coreRetrier(b, retry.Config{Refresh: c.refresh})
		coreRun(b, "Do/"+c.name, func(ctx context.Context) error { return r.Do(ctx, succeed) })

		unary, m := grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r)), wrapperspb.String("a")
		conn := grpcClient(b, "dns:///api.example.com:443") // It is never used, so it never dials.
		coreRun(b, "gRPC/"+c.name, func(ctx context.Context) error { return unary(ctx, grpcRead, m, m, conn, grpcSucceed) })

		b.Run("HTTP/"+c.name, func(b *testing.B) {
			b.ReportAllocs()
			transport := httptransport.New(httpAnswer(200, typicalHeader(), "{}"), httptransport.WithRetrier(r))
			httpCall{method: "GET", url: httpURL, status: 200}.bench(b, transport)
		})
	}
}

func BenchmarkProgress(b *testing.B) {
	r := coreRetrier(b, retry.Config{})
	for _, n := range []int{1, 1000} {
		coreRun(b, fmt.Sprint("messages=", n), func(ctx context.Context) error {
			return r.Do(ctx, func(ctx context.Context) error {
				for range n {
					retry.Progress(ctx)
				}
				return nil
			})
		})
	}
}

type discardingWriter struct{ header http.Header }

func (w discardingWriter) Header() http.Header       { return w.header }
func (discardingWriter) Write(p []byte) (int, error) { return len(p), nil }
func (discardingWriter) WriteHeader(int)             {}

func serve(b *testing.B, handler http.Handler, req *http.Request) {
	var w http.ResponseWriter = discardingWriter{http.Header{}}
	b.ReportAllocs()
	for b.Loop() {
		clear(w.Header())
		handler.ServeHTTP(w, req)
	}
}

func BenchmarkHandler(b *testing.B) {
	chunk := make([]byte, 1<<10)
	for _, c := range []struct {
		name, method string
		header       http.Header
		chunks       int
	}{
		{"GET-1KiB", "GET", nil, 1},
		{"GET-retried-1KiB", "GET", http.Header{"Grpc-Previous-Rpc-Attempts": {"1"}}, 1},
		{"POST-1KiB", "POST", nil, 1},
		{"POST-1MiB", "POST", nil, 1 << 10},
	} {
		req := httptest.NewRequest(c.method, httpURL, nil)
		req.Header = c.header
		bare := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			for range c.chunks {
				_, _ = w.Write(chunk)
			}
		})
		b.Run(c.name+"/bare", func(b *testing.B) { serve(b, bare, req) })
		b.Run(c.name+"/ours", func(b *testing.B) { serve(b, httptransport.Handler(bare), req) })
	}
}

func BenchmarkStatusPage(b *testing.B) {
	for _, n := range []int{1, 100, 1000} {
		r := coreRetrier(b, retry.Config{})
		for i := range n {
			require.NoError(b, r.Do(b.Context(), succeed, retry.Key("api"+strconv.Itoa(i)+".test")))
		}
		for _, query := range []string{"format=html", "all", "format=json"} {
			b.Run(fmt.Sprintf("targets=%d/%s", n, query), func(b *testing.B) {
				serve(b, statuspage.Handler(r), httptest.NewRequest(http.MethodGet, "/debug/retry?"+query, nil))
			})
		}
	}
}

// apiError has the fields of the error in Google's REST clients.
type apiError struct {
	Code          int
	Message, Body string
	Header        http.Header
}

func (e *apiError) Error() string { return e.Message }

// BenchmarkDoSDKError times a call that ends on its first error. No peer reads an SDK's error.
func BenchmarkDoSDKError(b *testing.B) {
	google := func(items int) error {
		item := `{"message":"File not found.","domain":"global","reason":"notFound"}`
		body := `{"error":{"code":404,"message":"File not found.","errors":[` + strings.Repeat(item+",", items-1) + item + `]}}`
		return &apiError{Code: 404, Message: "File not found.", Body: body, Header: typicalHeader()}
	}
	aws := &smithy.OperationError{ServiceID: "S3", OperationName: "GetObject", Err: &smithyhttp.ResponseError{
		Response: &smithyhttp.Response{Response: &http.Response{StatusCode: http.StatusNotFound, Header: typicalHeader(), Body: http.NoBody}},
		Err:      &smithy.GenericAPIError{Code: "NoSuchKey", Message: "The specified key does not exist."},
	}}
	r := coreRetrier(b, retry.Config{})
	for _, c := range []struct {
		name string
		err  error
	}{{"plain", retry.Permanent(errors.New("no such file"))}, {"aws", aws}, {"google-130B", google(1)}, {"google-60KiB", google(900)}} {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				err := r.Do(b.Context(), func(context.Context) error { return c.err })
				if stopped, ok := errors.AsType[*retry.Error](err); !ok || stopped.Reason != retry.NotRetryable {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkGraphQL times a POST that succeeds, and one whose first attempt gets a 502.
// That makes the transport read the document: it repeats a query, but no mutation.
func BenchmarkGraphQL(b *testing.B) {
	for _, size := range []int{1 << 10, 1 << 20} {
		for _, c := range []struct {
			name, operation string
			first           int
		}{{"success", "query", 200}, {"query-502", "query", 502}, {"mutation-502", "mutation", 502}} {
			const field = "item(id: 7) { name price } "
			body := fmt.Appendf(nil, `{"query": "%s Q { %s}"}`, c.operation, strings.Repeat(field, size/len(field)-1))
			header, sent := typicalHeader(), 0
			first, later := httpAnswer(c.first, header, "{}"), httpAnswer(200, header, "{}")
			base := httpBase(func(req *http.Request) (*http.Response, error) {
				if sent++; sent == 1 {
					return first(req)
				}
				return later(req)
			})
			b.Run(fmt.Sprintf("%s/%dKiB", c.name, size>>10), func(b *testing.B) {
				httpCompare(b, base, func(b *testing.B, transport http.RoundTripper) {
					req, err := http.NewRequest(http.MethodPost, "https://api.test/graphql", bytes.NewReader(body))
					require.NoError(b, err)
					for b.Loop() {
						req.Body, sent = io.NopCloser(bytes.NewReader(body)), 0
						httpFetch(b, transport, req)
					}
				})
			})
		}
	}
}

// BenchmarkRateLimitHeaders times successes that say that much of a quota is left.
func BenchmarkRateLimitHeaders(b *testing.B) {
	reset := strconv.FormatInt(time.Now().Add(time.Hour).Unix(), 10)
	ietf := func(quotas int) []string {
		var left, policies []string
		for i := range quotas {
			left, policies = append(left, fmt.Sprintf(`"q%d";r=4999;t=30`, i)), append(policies, fmt.Sprintf(`"q%d";q=5000;w=60`, i))
		}
		return []string{"RateLimit", strings.Join(left, ", "), "RateLimit-Policy", strings.Join(policies, ", ")}
	}
	for _, c := range []struct {
		name, method string
		pairs        []string
	}{
		{"github", "GET", []string{
			"Date", time.Now().UTC().Format(http.TimeFormat), "X-RateLimit-Limit", "5000", "X-RateLimit-Remaining", "4999",
			"X-RateLimit-Reset", reset, "X-RateLimit-Resource", "core",
		}},
		{"ietf-1", "GET", ietf(1)},
		{"ietf-30", "GET", ietf(30)},
		{"openai", "POST", []string{
			"X-RateLimit-Limit-Requests", "5000", "X-RateLimit-Remaining-Requests", "4999", "X-RateLimit-Reset-Requests", "12ms",
			"X-RateLimit-Limit-Tokens", "800000", "X-RateLimit-Remaining-Tokens", "799000", "X-RateLimit-Reset-Tokens", "75ms",
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			httpCompare(b, httpAnswer(200, typicalHeader(c.pairs...), "{}"), httpCall{method: c.method, url: httpURL, status: 200}.bench)
		})
	}
}
