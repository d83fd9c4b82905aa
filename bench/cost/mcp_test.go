package cost_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/mcpretry"
)

// mcpText returns about size bytes of text.
func mcpText(size int) string {
	const line = "A line of a \"document\", with a little to escape.\n"
	return strings.Repeat(line, size/len(line))
}

// mcpServe starts the SDK's server with one tool, whose result has size bytes of text.
func mcpServe(b *testing.B, opts *mcp.StreamableHTTPOptions, size int) *httptest.Server {
	text := mcpText(size)
	server := mcp.NewServer(&mcp.Implementation{Name: "bench"}, nil)
	server.AddTool(&mcp.Tool{Name: "get", InputSchema: json.RawMessage(`{"type":"object"}`)},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil
		})
	ts := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, opts))
	b.Cleanup(ts.Close)
	return ts
}

// BenchmarkMCPToolCall times a healthy call on loopback, with the bare SDK and
// with mcpretry. They take turns in random order, so that noise and garbage
// collection fall on both. The tool has no annotations, which is the costlier case.
func BenchmarkMCPToolCall(b *testing.B) {
	for _, size := range []struct {
		name              string
		arguments, result int
	}{{"1KB", 0, 1 << 10}, {"5120KB", 0, 5 << 20}, {"1024KB-arguments", 1 << 20, 1 << 10}} {
		for _, revision := range []string{"2025-11-25", "2026-07-28"} {
			for _, reply := range []string{"stream", "json"} {
				b.Run(fmt.Sprintf("%s/%s/%s", size.name, revision, reply), func(b *testing.B) {
					opts := &mcp.StreamableHTTPOptions{Stateless: revision == "2026-07-28", JSONResponse: reply == "json"}
					mcpCompare(b, mcpServe(b, opts, size.result).URL, revision, "documents/a"+mcpText(size.arguments))
				})
			}
		}
	}
}

func mcpCompare(b *testing.B, url, revision, argument string) {
	ctx, client := b.Context(), mcp.NewClient(&mcp.Implementation{Name: "bench"}, nil)
	transport := func() mcp.Transport {
		return &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: &http.Transport{}}}
	}
	bare, err := client.Connect(ctx, transport(), nil)
	require.NoError(b, err)
	ours, err := mcpretry.Connect(ctx, client, transport())
	require.NoError(b, err)
	require.Equal(b, revision, ours.InitializeResult().ProtocolVersion)

	calls := [2]func(context.Context, *mcp.CallToolParams) (*mcp.CallToolResult, error){bare.CallTool, ours.CallTool}
	timed := func(i int) time.Duration {
		start := time.Now()
		_, err := calls[i](ctx, &mcp.CallToolParams{Name: "get", Arguments: map[string]string{"name": argument}})
		require.NoError(b, err)
		return time.Since(start)
	}
	timed(0)
	timed(1)
	var (
		took  [2][]time.Duration
		total [2]time.Duration
	)
	for b.Loop() {
		for _, i := range rand.Perm(2) {
			d := timed(i)
			took[i], total[i] = append(took[i], d), total[i]+d
		}
	}
	median := func(i int) float64 { return float64(slices.Sorted(slices.Values(took[i]))[len(took[i])/2]) }
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0), "sdk-median-ns")
	b.ReportMetric(median(1), "retry-median-ns")
	b.ReportMetric(median(1)/median(0), "median-ratio")
	b.ReportMetric(float64(total[1])/float64(total[0]), "mean-ratio")
	require.NoError(b, bare.Close())
	require.NoError(b, ours.Close())
}
