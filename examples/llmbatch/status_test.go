package main

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStatusPageShowsPromptsWaitingForTheLimit(t *testing.T) {
	api := httptest.NewServer(newStandIn(1, 1, 60_000))
	defer api.Close()
	progress, w := io.Pipe()
	b := batch{url: api.URL + "/v1", key: "dummy", model: "m", statusPort: "0", workers: 5, answers: io.Discard, progress: w}
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() { _ = b.run(ctx, madeUpPrompts(1, 5)); close(done) }()
	defer func() { stop(); <-done }() // The prompts that still wait fail.

	line, err := bufio.NewReader(progress).ReadString('\n')
	require.NoError(t, err)
	require.NoError(t, progress.Close())
	url := strings.TrimSpace(strings.TrimPrefix(line, "status page at "))
	require.Regexp(t, `^http://127\.0\.0\.1:\d+/debug/retry$`, url)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		resp, err := http.Get(url)
		require.NoError(t, err)
		defer resp.Body.Close() //nolint:errcheck // It is only read.
		page, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		require.Contains(t, string(page), "The server's quota: <bdi>requests</bdi>")
		require.Contains(t, string(page), "stated by <bdi>"+api.Listener.Addr().String())
	}, 30*time.Second, 50*time.Millisecond)
}

func TestAPortThatIsTakenStopsTheBatch(t *testing.T) {
	taken := httptest.NewServer(http.NotFoundHandler())
	defer taken.Close()
	_, port, err := net.SplitHostPort(taken.Listener.Addr().String())
	require.NoError(t, err)
	require.ErrorContains(t, run(t.Context(), []string{"-port", port}), "serving the status page")
}
