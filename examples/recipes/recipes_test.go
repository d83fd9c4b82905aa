package recipes_test

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/googleapis/gax-go/v2"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"google.golang.org/api/developerknowledge/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/examples/recipes"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func fetch(ctx context.Context, t *testing.T, client *http.Client, url string) {
	t.Helper()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	require.NoError(t, err)
	resp, err := client.Do(req)
	require.NoError(t, err)
	require.NoError(t, httptransport.CheckResponse(resp))
	require.NoError(t, resp.Body.Close())
}

func sent(server *retrytest.Server, header string) (values []string) {
	for _, r := range server.Requests() {
		values = append(values, r.Header.Get(header))
	}
	return values
}

// oauthClient gets numbered tokens that last a minute from a token endpoint, which it returns.
func oauthClient(t *testing.T, api *retrytest.Server) (*http.Client, *retrytest.Server) {
	t.Helper()
	endpoint := retrytest.NewHTTP(t, retrytest.ScriptFunc(func(n int, _ retrytest.Request) retrytest.Step {
		return retrytest.Step{
			Header: http.Header{"Content-Type": {"application/json"}},
			Body:   `{"expires_in":60,"access_token":"` + strconv.Itoa(n+1) + `"}`,
		}
	}))
	account := clientcredentials.Config{ClientID: "dummy", ClientSecret: "dummy", TokenURL: endpoint.URL}
	client, err := recipes.OAuth2Client(api.Transport(), func(ctx context.Context) (*oauth2.Token, error) {
		return account.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: endpoint.Transport()}))
	})
	require.NoError(t, err)
	return client, endpoint
}

func TestTokenThatExpiresDuringAWaitIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t, retrytest.Script{{Status: 503}, {Status: 429, RetryAfter: 2 * time.Minute}, {}})
		client, _ := oauthClient(t, server)
		fetch(t.Context(), t, client, server.URL)
		require.Equal(t, []string{"Bearer 1", "Bearer 1", "Bearer 2"}, sent(server, "Authorization"))
	})
}

func TestRevokedTokenIsReplacedBeforeItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t, retrytest.Script{{}, {Status: 401}, {}})
		client, endpoint := oauthClient(t, server)
		for range 3 {
			fetch(t.Context(), t, client, server.URL)
		}
		require.Equal(t, []string{"Bearer 1", "Bearer 1", "Bearer 2", "Bearer 2"}, sent(server, "Authorization"))
		require.Equal(t, 2, endpoint.Count())
	})
}

func TestEachAttemptHasASpanUnderTheCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t, retrytest.Script{{Status: 503, Body: "busy"}, {Drop: true, Status: 429}, {}})
		spans := tracetest.NewSpanRecorder()
		provider := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
		ctx, parent := provider.Tracer("test").Start(t.Context(), "sync")
		fetch(ctx, t, recipes.TracedClient(server.Transport(), otelhttp.WithTracerProvider(provider)), server.URL)
		require.Len(t, spans.Ended(), 3)
		for _, span := range spans.Ended() {
			require.Equal(t, parent.SpanContext(), span.Parent())
		}
	})
}

func TestGoogleClientKeepsItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network retrytest.Network
		document := retrytest.Step{Body: `{"content":"text"}`}
		elsewhere := retrytest.NewHTTP(t, retrytest.On(&network), document)
		server := retrytest.NewHTTP(t, retrytest.On(&network), retrytest.Script{
			{Code: codes.ResourceExhausted, RetryAfter: time.Minute},
			{Status: 302, Header: http.Header{"Location": {elsewhere.URL}}},
			{Code: codes.Unavailable, Message: "restarting"},
		})
		service, err := recipes.GoogleService(t.Context(), server.Transport(), &url.URL{Scheme: "http", Host: server.Addr}, "secret")
		require.NoError(t, err)

		got, err := service.Documents.Get("documents/a").Do()
		require.NoError(t, err)
		require.Equal(t, "text", got.Content)
		require.Equal(t, []string{"secret", "secret"}, sent(server, "X-Goog-Api-Key"))
		require.Equal(t, []string{""}, sent(elsewhere, "X-Goog-Api-Key"))

		_, err = service.Documents.Get("documents/b").Do()
		var failure *googleapi.Error
		require.ErrorAs(t, err, &failure)
		require.Equal(t, "restarting", failure.Message)
	})
}

// This is why the recipe adds the key itself.
func TestWithHTTPClientDropsWithAPIKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t, retrytest.Step{Body: "{}"})
		service, err := developerknowledge.NewService(t.Context(), option.WithEndpoint(server.URL),
			option.WithHTTPClient(&http.Client{Transport: server.Transport()}), option.WithAPIKey("secret"))
		require.NoError(t, err)
		_, err = service.Documents.Get("documents/a").Do()
		require.NoError(t, err)
		require.NotContains(t, server.Requests()[0].Query, "secret")
		require.Equal(t, []string{""}, sent(server, "X-Goog-Api-Key"))
	})
}

// attemptsOf counts what reaches a server that is always down.
func attemptsOf(t *testing.T, dial []grpc.DialOption, call ...gax.CallOption) (attempts int) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, retrytest.Step{Code: codes.Unavailable})
		conn, err := server.Dial(dial...)
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
		defer cancel()
		err = gax.Invoke(ctx, func(ctx context.Context, _ gax.CallSettings) error {
			return conn.Invoke(ctx, "/docs.Docs/GetDocument", wrapperspb.String("a"), &wrapperspb.StringValue{})
		}, call...)
		require.NotEqual(t, codes.OK, status.Code(err))
		attempts = server.Count()
	})
	return attempts
}

func TestGaxRetriesAreSwitchedOff(t *testing.T) {
	// A generated client puts its defaults ahead of the caller's options.
	defaults := gax.WithRetry(func() gax.Retryer { return gax.OnCodes([]codes.Code{codes.Unavailable}, gax.Backoff{}) })
	require.Greater(t, attemptsOf(t, recipes.DialOptions(), defaults), 7)
	require.Equal(t, 7, attemptsOf(t, recipes.DialOptions(), defaults, recipes.NoGaxRetries()))
}

func TestGRPCRetriesAreSwitchedOff(t *testing.T) {
	published := grpc.WithDefaultServiceConfig(`{"methodConfig":[{"name":[{}],"retryPolicy":{"maxAttempts":5,
		"initialBackoff":"1s","maxBackoff":"10s","backoffMultiplier":1.3,"retryableStatusCodes":["UNAVAILABLE"]}}]}`)
	require.Equal(t, 5*7, attemptsOf(t, []grpc.DialOption{published, grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary())}))
	require.Equal(t, 7, attemptsOf(t, append(recipes.DialOptions(), published)))
}

func TestBareGoogleErrorIsRecognized(t *testing.T) {
	failure := policy.FromError(&googleapi.Error{Code: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"7"}}})
	require.Equal(t, codes.ResourceExhausted, failure.Code)
	require.Equal(t, 7*time.Second, failure.Wait)
	require.True(t, policy.FromError(&googleapi.Error{}).Unrecognized)
}
