package retrytest_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/retrytest"
)

func TestNilOptionDoesNothing(t *testing.T) {
	server := retrytest.NewHTTP(t, nil, retrytest.On(nil), retrytest.Step{Status: http.StatusTeapot})
	resp, err := (&http.Client{Transport: server.Transport()}).Get(server.URL)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	require.Equal(t, http.StatusTeapot, resp.StatusCode)
}
