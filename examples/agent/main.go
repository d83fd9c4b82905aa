// Agent answers questions with the tools of an MCP server for developer
// documentation. When the daily quota for answers is spent, it falls back to
// searching and fetching the best document.
//
// By default it talks to a local stand-in that allows two answers a day and
// fails now and then:
//
//	go run ./agent
//
// With an endpoint, it sends the key in DEVELOPER_KNOWLEDGE_API_KEY:
//
//	go run ./agent -endpoint https://developerknowledge.googleapis.com/mcp "How do I list buckets?"
//
// The tools' fields follow Google's reference. It has not been run against that service.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
)

func main() {
	endpoint := flag.String("endpoint", "", "URL of an MCP server (default: a local stand-in)")
	keyEnv := flag.String("key-env", "DEVELOPER_KNOWLEDGE_API_KEY", "environment variable that holds the endpoint's API key")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, retry.Config{Logger: slog.Default()}, *endpoint, *keyEnv, flag.Args())
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, cfg retry.Config, endpoint, keyEnv string, questions []string) (err error) {
	key := os.Getenv(keyEnv)
	if endpoint == "" {
		standIn := httptest.NewServer(newStandIn())
		defer standIn.Close()
		endpoint, key = standIn.URL, standInKey
	} else if key == "" {
		return fmt.Errorf("set %s to the endpoint's API key", keyEnv)
	}
	if len(questions) == 0 {
		questions = []string{"What is backoff?", "Why add jitter?", "When does a quota refill?", "What is a deadline?"}
	}

	retrier, err := retry.New(cfg)
	if err != nil {
		return err
	}
	session, err := mcpretry.Connect(ctx,
		mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil),
		&mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: clientWithKey(key)},
		mcpretry.WithRetrier(retrier))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, session.Close()) }()

	a := agent{session: session}
	for _, question := range questions {
		answer, err := a.answer(ctx, question)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "Q: %s\nA: %s\n", question, answer)
	}
	return nil
}

// The tools' arguments and results.
type (
	query struct {
		Query string `json:"query"`
	}
	names struct {
		Names []string `json:"names"`
	}
	answer struct {
		Text string `json:"answerText"`
	}
	chunk struct {
		Parent string `json:"parent"`
	}
	chunks struct {
		Results []chunk `json:"results"`
	}
	document struct {
		Name    string `json:"name"`
		Content string `json:"content"`
	}
	documents struct {
		Documents []document `json:"documents"`
	}
)

type agent struct {
	session *mcpretry.Session
	// answersSpent saves asking again for what the server won't give today.
	answersSpent bool
}

func (a *agent) answer(ctx context.Context, question string) (string, error) {
	if !a.answersSpent {
		reply, err := call[answer](ctx, a.session, "answer_query", query{question})
		// A per-minute limit has been waited out by now, unless it would not lift.
		failed, ok := errors.AsType[*retry.Error](err)
		if !ok || failed.Code != codes.ResourceExhausted {
			return reply.Text, err
		}
		a.answersSpent = failed.Final
	}
	return a.search(ctx, question)
}

func (a *agent) search(ctx context.Context, question string) (string, error) {
	found, err := call[chunks](ctx, a.session, "search_documents", query{question})
	if err != nil {
		return "", err
	}
	var best documents
	if len(found.Results) > 0 {
		if best, err = call[documents](ctx, a.session, "get_documents", names{[]string{found.Results[0].Parent}}); err != nil {
			return "", err
		}
	}
	if len(best.Documents) == 0 {
		return "(no answers left, and no document matches)", nil
	}
	return fmt.Sprintf("(no answers left; from %s) %.500s", best.Documents[0].Name, best.Documents[0].Content), nil
}

// call returns a tool's structured result. An error result is an error here,
// so a spent quota looks the same however the server reports it.
func call[Result, Arguments any](ctx context.Context, session *mcpretry.Session, tool string, args Arguments) (out Result, err error) {
	result, err := session.CallToolStrict(ctx, &mcp.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		return out, err
	}
	if result.StructuredContent == nil {
		return out, fmt.Errorf("%s gave no structured result", tool)
	}
	raw, err := json.Marshal(result.StructuredContent)
	if err == nil {
		err = json.Unmarshal(raw, &out)
	}
	return out, err
}

const keyHeader = "X-Goog-Api-Key"

// clientWithKey follows no redirect, which could take the key to another host.
func clientWithKey(key string) *http.Client {
	return &http.Client{
		Transport:     apiKey(key),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type apiKey string

func (key apiKey) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set(keyHeader, string(key))
	return http.DefaultTransport.RoundTrip(req)
}
