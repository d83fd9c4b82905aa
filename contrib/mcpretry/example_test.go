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

// startServer serves one tool, search, which gives this answer, behind the script.
func startServer(answer string, isError bool, script ...retrytest.Step) *retrytest.Server {
	sdk := mcp.NewServer(&mcp.Implementation{Name: "docs"}, nil)
	mcp.AddTool(sdk, &mcp.Tool{Name: "search"}, func(context.Context, *mcp.CallToolRequest, map[string]string) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: answer}}, IsError: isError}, nil, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return sdk }, &mcp.StreamableHTTPOptions{Stateless: true})
	server, err := retrytest.StartHTTP(retrytest.Loopback(), retrytest.Handler(handler), retrytest.Script(append(script, retrytest.Step{})))
	if err != nil {
		log.Fatal(err)
	}
	return server
}

func Example_callATool() {
	server := startServer("3 documents", false, retrytest.Step{Status: http.StatusServiceUnavailable})
	defer server.Close()
	ctx, url := context.Background(), server.URL

	client := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil)
	session, err := mcpretry.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: url})
	if err != nil {
		panic(err)
	}
	defer func() { _ = session.Close() }()
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "search"})
	if err != nil {
		panic(err)
	}
	fmt.Println("found", result.Content[0].(*mcp.TextContent).Text)
	// Output: found 3 documents
}

func Example_setTimeoutsForEachTool() {
	server := startServer("3 documents", false)
	defer server.Close()
	ctx, client := context.Background(), mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil)
	transport := &mcp.StreamableClientTransport{Endpoint: server.URL}

	retrier, err := retry.New(retry.Config{Rules: []retry.Rule{
		{Methods: []string{"/tools/call/search"}, AttemptTimeout: 5 * time.Second, Idempotent: true},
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
	defer func() { _ = session.Close() }()

	if result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "search"}); err == nil {
		fmt.Println("found", result.Content[0].(*mcp.TextContent).Text)
	}
	// Output: found 3 documents
}

func ExampleSession_CallToolStrict() {
	server := startServer("Daily quota exceeded", true)
	defer server.Close()
	ctx, client := context.Background(), mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil)
	session, err := mcpretry.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: server.URL})
	if err != nil {
		panic(err)
	}
	defer func() { _ = session.Close() }()

	_, err = session.CallToolStrict(ctx, &mcp.CallToolParams{Name: "search"})
	if failed, ok := errors.AsType[*retry.Error](err); ok && failed.Code == codes.ResourceExhausted {
		fmt.Println(failed.Cause)
	}
	// Output: The daily quota is spent
}
