package migration_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

const ms = time.Millisecond

// newClient is a set-up under test.
type newClient func(base http.RoundTripper) (*http.Client, error)

func ourDefaults(base http.RoundTripper) (*http.Client, error) {
	return &http.Client{Transport: httptransport.New(base)}, nil
}

// exchange is what became of a request. status is 0 if the caller got an error.
type exchange struct {
	status int
	waits  []time.Duration
}

// send makes one request, in virtual time, to a server that always takes step.
func send(t *testing.T, setUp newClient, method string, step retrytest.Step) (got exchange) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t, step)
		client, err := setUp(server.Transport())
		require.NoError(t, err)
		req, err := http.NewRequestWithContext(t.Context(), method, server.URL, strings.NewReader("body"))
		require.NoError(t, err)
		if resp, err := client.Do(req); err == nil {
			got.status = resp.StatusCode
			require.NoError(t, resp.Body.Close())
		}
		got.waits = server.Gaps()
	})
	return got
}
