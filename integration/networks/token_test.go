package networks_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"google.golang.org/grpc"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// bearer is oauth.TokenSource without its need for TLS.
type bearer struct{ oauth2.TokenSource }

func (bearer) RequireTransportSecurity() bool { return false }

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	token, err := b.Token()
	if err != nil {
		return nil, err
	}
	return map[string]string{"authorization": "Bearer " + token.AccessToken}, nil
}

func TestTokenEndpointThatFails(t *testing.T) {
	json := http.Header{"Content-Type": {"application/json"}}
	granted := step{Status: 200, Header: json, Body: `{"access_token":"dummy"}`}
	clients := map[string]func(*testing.T, oauth2.TokenSource) error{
		"POST": func(t *testing.T, tokens oauth2.TokenSource) error {
			api := retrytest.NewHTTP(t)
			return send(t.Context(), newClient(t, &oauth2.Transport{Base: api.Transport(), Source: tokens}, retry.Config{}), "POST", api.URL)
		},
		"Do": func(t *testing.T, tokens oauth2.TokenSource) error {
			api := retrytest.NewHTTP(t)
			client := &http.Client{Transport: &oauth2.Transport{Base: api.Transport(), Source: tokens}}
			return retry.Do(t.Context(), func(ctx context.Context) error { return send(ctx, client, "GET", api.URL) })
		},
		"gRPC, on the connection": func(t *testing.T, tokens oauth2.TokenSource) error {
			return invoke(t.Context(), dial(t, retrytest.NewGRPC(t), retry.Config{}, grpc.WithPerRPCCredentials(bearer{tokens})), retrytest.CreateMethod)
		},
		"gRPC, on the call": func(t *testing.T, tokens oauth2.TokenSource) error {
			return invoke(t.Context(), dial(t, retrytest.NewGRPC(t), retry.Config{}), retrytest.CreateMethod, grpc.PerRPCCredentials(bearer{tokens}))
		},
	}
	for name, c := range map[string]struct {
		first         step
		down, retried bool
	}{
		"503":           {first: step{Status: 503}, retried: true},
		"500":           {first: step{Status: 500, Header: json, Body: `{"error":"server_error"}`}, retried: true},
		"lost":          {first: step{Drop: true}, retried: true},
		"down":          {first: granted, down: true, retried: true},
		"refused grant": {first: step{Status: 400, Header: json, Body: `{"error":"invalid_grant"}`}},
		"bad client":    {first: step{Status: 401, Body: "no"}},
	} {
		for through, call := range clients {
			bubble(t, name+" "+through, func(t *testing.T) {
				endpoint := retrytest.NewHTTP(t, c.first, granted)
				if c.down {
					endpoint.Stop()
					time.AfterFunc(2*time.Second, func() { _ = endpoint.Restart() })
				}
				cfg := clientcredentials.Config{ClientID: "dummy", TokenURL: endpoint.URL + "/token", AuthStyle: oauth2.AuthStyleInParams}
				err := call(t, cfg.TokenSource(context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: endpoint.Transport()})))
				if c.retried {
					require.NoError(t, err)
				} else {
					require.Equal(t, retry.NotRetryable, stopped(t, err).Reason)
					require.Equal(t, 1, endpoint.Count())
				}
			})
		}
	}
}
