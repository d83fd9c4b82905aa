package main

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// TestMain lets the test binary serve as a worker.
func TestMain(m *testing.M) {
	if slices.Contains(os.Args, "-worker-redis") {
		main()
		return
	}
	m.Run()
}

// start runs the program until stop is called or the test ends, and returns what reads its next line.
func start(t *testing.T, args ...string) (nextLine func() string, stop func()) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() {
		err := run(ctx, append(args, "-for", "5m", "-redis-timeout", "30s"), w)
		_ = w.Close()
		done <- err
	}()
	t.Cleanup(func() { stop(); assert.NoError(t, <-done); _ = r.Close() })
	lines := bufio.NewScanner(r)
	return func() string { require.True(t, lines.Scan()); return lines.Text() }, stop
}

func scrape(t require.TestingT, line string) string {
	resp, err := http.Get(strings.TrimPrefix(line, "metrics at "))
	require.NoError(t, err)
	defer resp.Body.Close() //nolint:errcheck // It is only read.
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(text)
}

func TestWorkersShareOneQuotaAndEachReportsIt(t *testing.T) {
	nextLine, stop := start(t, "-workers", "3", "-limit", "40", "-per", "1m")
	lines := []string{nextLine(), nextLine(), nextLine()}
	for _, line := range lines {
		require.EventuallyWithT(t, func(t *assert.CollectT) {
			metrics := scrape(t, line)
			require.Regexp(t, `retry_quota_utilization_ratio\{.*retry_quota_name="documents"\} 1\n`, metrics)
			require.Regexp(t, `retry_call_waiting\{.*\} [1-9]`, metrics)
		}, 30*time.Second, 100*time.Millisecond)
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		answered := 0
		for _, line := range lines {
			if found := regexp.MustCompile(`retry_successes_total\{.*\} (\d+)`).FindStringSubmatch(scrape(t, line)); found != nil {
				n, _ := strconv.Atoi(found[1])
				answered += n
			}
		}
		require.Equal(t, 40, answered)
	}, 30*time.Second, 100*time.Millisecond)
	stop()
	require.Equal(t, "the API served 40 requests and refused 0", nextLine())
}
