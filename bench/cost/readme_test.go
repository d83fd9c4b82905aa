//go:build !race

package cost_test

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/httptransport"
)

func TestTheREADMEsAllocationsAreWhatAGetMakes(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, httpURL, nil)
	require.NoError(t, err)
	allocations := func(transport http.RoundTripper) float64 {
		return testing.AllocsPerRun(1000, func() {
			if resp, err := transport.RoundTrip(req); err == nil {
				_ = resp.Body.Close()
			}
		})
	}
	base := httpAnswer(http.StatusOK, http.Header{}, "")
	peer := retryablehttp.NewClient()
	peer.HTTPClient, peer.Logger = &http.Client{Transport: base}, nil
	bare := allocations(base)
	ours, peers := allocations(httptransport.New(base))-bare, allocations(&retryablehttp.RoundTripper{Client: peer})-bare
	assert.Contains(t, string(readme), fmt.Sprintf("| Allocations added to a successful GET | %v | %v |", ours, peers))
}
