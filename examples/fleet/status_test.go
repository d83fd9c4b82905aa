package main

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/retrytest"
)

func TestStatusPageShowsReadersWaitingForTheQuota(t *testing.T) {
	api := retrytest.NewHTTP(t, retrytest.Loopback())
	worker := exec.CommandContext(t.Context(), os.Args[0], "-worker-redis", redistest.New(t).Addr, "-worker-api", api.URL,
		"-limit", "20", "-per", "1m", "-for", "5m", "-redis-timeout", "30s")
	logged, err := worker.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, worker.Start())
	t.Cleanup(func() { _ = worker.Wait() })

	line, err := bufio.NewReader(logged).ReadString('\n')
	require.NoError(t, err)
	_, url, _ := strings.Cut(strings.TrimSpace(line), "status page at ")
	require.Regexp(t, `^http://127\.0\.0\.1:\d+/debug/retry$`, url, line)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		page := scrape(t, url)
		require.Contains(t, page, "20 of 20 per 1m")
		require.Contains(t, page, "Room under a limit: <bdi>documents</bdi>")
	}, 30*time.Second, 100*time.Millisecond)
}

func TestAPortThatIsTakenStopsTheWorker(t *testing.T) {
	taken := httptest.NewServer(http.NotFoundHandler())
	defer taken.Close()
	_, port, err := net.SplitHostPort(taken.Listener.Addr().String())
	require.NoError(t, err)
	args := []string{"-worker-redis", redistest.New(t).Addr, "-worker-api", taken.URL, "-port", port}
	require.ErrorContains(t, run(t.Context(), args, io.Discard), "listen tcp 127.0.0.1:"+port)
}
