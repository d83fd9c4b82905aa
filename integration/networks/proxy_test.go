package networks_test

import (
	"context"
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestProxysAnswerToCONNECT(t *testing.T) {
	for status, attempts := range map[int]int{502: 7, 503: 7, 504: 7, 429: 7, 403: 1, 407: 1} {
		bubble(t, http.StatusText(status), func(t *testing.T) {
			proxy := retrytest.NewHTTP(t, step{Status: status})
			base := proxy.Transport()
			base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: proxy.Addr})
			for _, verb := range []string{"GET", "POST"} {
				require.Equal(t, attempts, stopped(t, send(t.Context(), newClient(t, base, retry.Config{}), verb, "https://api.test")).Attempts)
			}
			err := retry.Do(t.Context(), func(ctx context.Context) error {
				return send(ctx, &http.Client{Transport: base}, "GET", "https://api.test")
			})
			require.Equal(t, attempts, stopped(t, err).Attempts)
		})
	}
}

func TestReplyThatAProxyCutsOffIsRetriedForReads(t *testing.T) {
	header := http.Header{"Content-Type": {"application/grpc"}}
	for name, cut := range map[string]step{
		"in a message":      {Status: 200, Header: header, Body: "\x00\x00\x00\x00\x09\x0a"},
		"before the status": {Status: 200, Header: header, Body: "\x00\x00\x00\x00\x00"},
	} {
		bubble(t, name, func(t *testing.T) {
			whole := step{Status: 200, Header: header, Body: "\x00\x00\x00\x00\x00", Trailer: http.Header{"Grpc-Status": {"0"}}}
			conn := dial(t, retrytest.NewHTTP(t, cut, whole, cut), retry.Config{})
			require.NoError(t, invoke(t.Context(), conn, retrytest.GetMethod))
			require.Equal(t, retry.Unsafe, stopped(t, invoke(t.Context(), conn, retrytest.CreateMethod)).Reason)
		})
	}
	bubble(t, "but not a handler's own", func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t, step{Code: codes.Internal, Message: "unexpected EOF"}), retry.Config{})
		require.Equal(t, 1, stopped(t, invoke(t.Context(), conn, retrytest.GetMethod)).Attempts)
	})
}

func TestPOSTThatEnvoyNeverDeliveredIsRetried(t *testing.T) {
	bubble(t, "503", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{
			Status: 503, Header: http.Header{"Server": {"istio-envoy"}},
			Body: "upstream connect error or disconnect/reset before headers. reset reason: remote connection failure, transport failure reason: delayed connect error: 111",
		}, step{})
		require.NoError(t, send(t.Context(), newClient(t, server.Transport(), retry.Config{}), "POST", server.URL))
	})
}
