package mcpretry_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/retrytest"
)

// startServer serves one tool, search, which returns result, behind the script.
func startServer(result *mcp.CallToolResult, script ...retrytest.Step) *retrytest.Server {
	sdk := mcp.NewServer(&mcp.Implementation{Name: "docs"}, nil)
	mcp.AddTool(sdk, &mcp.Tool{Name: "search"}, func(context.Context, *mcp.CallToolRequest, map[string]string) (*mcp.CallToolResult, any, error) {
		return result, nil, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return sdk }, &mcp.StreamableHTTPOptions{Stateless: true})
	server, err := retrytest.StartHTTP(retrytest.Loopback(), retrytest.Handler(handler), retrytest.Script(append(script, retrytest.Step{})))
	if err != nil {
		log.Fatal(err)
	}
	return server
}

func Example_callATool() {
	server := startServer(text("3 documents"), retrytest.Step{Status: http.StatusServiceUnavailable})
	defer server.Close()
	ctx, url := context.Background(), server.URL

	client := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil)
	session, err := mcpretry.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: url})
	if err != nil {
		panic(err)
	}
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "search", Arguments: map[string]string{"query": "backoff"}})

	fmt.Println(result.Content[0].(*mcp.TextContent).Text, err, session.Close())
	// Output: 3 documents <nil> <nil>
}

func Example_setTimeoutsForEachTool() {
	server := startServer(text("3 documents"))
	defer server.Close()
	ctx, client := context.Background(), mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil)
	transport := &mcp.StreamableClientTransport{Endpoint: server.URL}

	retrier, err := retry.New(retry.Config{Rules: []retry.Rule{
		{Methods: []string{"/tools/call/search"}, AttemptTimeout: 5 * time.Second, MaxAttemptTimeout: 10 * time.Second, Idempotent: true},
		{Methods: []string{"/tools/call/build_*"}, MaxAttemptTimeout: 5 * time.Minute},
	}})
	if err != nil {
		panic(err)
	}
	session, err := mcpretry.Connect(ctx, client, transport,
		mcpretry.WithRetrier(retrier), mcpretry.WithProgressLimit(time.Hour, "build_image"))
	if err != nil {
		panic(err)
	}

	_, err = session.CallTool(ctx, &mcp.CallToolParams{Name: "search"})
	fmt.Println(err, session.Close())
	// Output: <nil> <nil>
}

func ExampleSession_CallToolStrict() {
	server := startServer(errorResult("Daily quota exceeded"))
	defer server.Close()
	ctx, client := context.Background(), mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil)
	session, err := mcpretry.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: server.URL})
	if err != nil {
		panic(err)
	}

	_, err = session.CallToolStrict(ctx, &mcp.CallToolParams{Name: "search"})
	if failed, ok := errors.AsType[*retry.Error](err); ok && failed.Code == codes.ResourceExhausted {
		fmt.Println(failed.Cause)
	}

	fmt.Println(session.Close())
	// Output:
	// The daily quota is spent
	// <nil>
}
