// Package recipes shows where the retrying transport and interceptors go beside
// other libraries. It is the code of docs/recipes.md, to be copied.
package recipes

import (
	"context"
	"net/http"
	"net/url"

	"github.com/googleapis/gax-go/v2"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"google.golang.org/api/developerknowledge/v1"
	"google.golang.org/api/option"
	"google.golang.org/grpc"

	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
)

// TracedClient records a span for each attempt.
func TracedClient(base http.RoundTripper, opts ...otelhttp.Option) *http.Client {
	traced := otelhttp.NewTransport(base, opts...)
	return &http.Client{Transport: httptransport.New(traced)}
}

// apiKey adds a Google API key to the requests for one host.
type apiKey struct {
	host, key string
	base      http.RoundTripper
}

func (t apiKey) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Host == t.host { // A redirect must not take the key elsewhere.
		req = req.Clone(req.Context())
		req.Header.Set("X-Goog-Api-Key", t.key)
	}
	return t.base.RoundTrip(req)
}

// GoogleService is one of Google's generated REST clients, with retries and an API key.
func GoogleService(ctx context.Context, base http.RoundTripper, endpoint *url.URL, key string) (*developerknowledge.Service, error) {
	client := &http.Client{Transport: apiKey{endpoint.Host, key, httptransport.New(base)}}
	return developerknowledge.NewService(ctx, option.WithHTTPClient(client), option.WithEndpoint(endpoint.String()))
}

// NoGaxRetries is a call option for Google's Cloud clients that leaves retrying to this library.
func NoGaxRetries() gax.CallOption {
	return gax.WithRetry(func() gax.Retryer { return nil })
}

// DialOptions put this library's retries in place of grpc-go's.
func DialOptions() []grpc.DialOption {
	return []grpc.DialOption{
		grpc.WithDisableRetry(),
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream()),
	}
}
