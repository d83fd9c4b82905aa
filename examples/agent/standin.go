package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	standInKey    = "stand-in"
	answersPerDay = 2

	// dailyQuotaError is a guess. It has the shape of Google's REST errors, but
	// how the real MCP server reports a spent quota is not known.
	dailyQuotaError = `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","message":"Quota exceeded","details":[
		{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[{"quotaId":"AnswerQueryRequestsPerDay"}]}]}}`
)

var library = []document{
	{"documents/backoff", "Backoff is a wait that grows after each failure."},
	{"documents/jitter", "Jitter keeps clients from all coming back at once."},
	{"documents/quota", "A quota refills when its window ends."},
	{"documents/deadline", "A deadline bounds a call and all of its retries."},
}

// about returns the documents whose topic the question names.
func about(question string) []document {
	return slices.DeleteFunc(slices.Clone(library), func(d document) bool {
		return !strings.Contains(strings.ToLower(question), strings.TrimPrefix(d.Name, "documents/"))
	})
}

// newStandIn returns a server with the three tools. It refuses every fourth request.
func newStandIn() http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "stand-in", Version: "1.0.0"}, nil)
	addTool(server, "search_documents", func(q query) (chunks, error) {
		found := chunks{Results: []chunk{}}
		for _, d := range about(q.Query) {
			found.Results = append(found.Results, chunk{Parent: d.Name})
		}
		return found, nil
	})
	addTool(server, "get_documents", func(n names) (got documents, err error) {
		for _, name := range n.Names {
			i := slices.IndexFunc(library, func(d document) bool { return d.Name == name })
			if i < 0 {
				return got, fmt.Errorf("%s not found", name)
			}
			got.Documents = append(got.Documents, library[i])
		}
		return got, nil
	})
	var answers, requests atomic.Int64
	addTool(server, "answer_query", func(q query) (answer, error) {
		if answers.Add(1) > answersPerDay {
			return answer{}, errors.New(dailyQuotaError)
		}
		if found := about(q.Query); len(found) > 0 {
			return answer{found[0].Content}, nil
		}
		return answer{"The documents don't say."}, nil
	})

	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{Stateless: true})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get(keyHeader) != standInKey:
			http.Error(w, "API key not valid", http.StatusUnauthorized)
		case requests.Add(1)%4 == 0:
			w.Header().Set("Retry-After", "1")
			http.Error(w, "Slow down", http.StatusTooManyRequests)
		default:
			handler.ServeHTTP(w, r)
		}
	})
}

func addTool[In, Out any](server *mcp.Server, name string, f func(In) (Out, error)) {
	tool := &mcp.Tool{Name: name, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true}}
	mcp.AddTool(server, tool, func(_ context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
		out, err := f(in)
		return nil, out, err
	})
}
