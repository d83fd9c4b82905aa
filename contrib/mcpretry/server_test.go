package mcpretry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/retrytest"
)

const (
	revision2025 = "2025-11-25"
	revision2026 = "2026-07-28"
	callTool     = "tools/call"
)

type mode struct {
	revision string
	json     bool
}

var (
	allModes     = []mode{{revision2025, false}, {revision2025, true}, {revision2026, false}, {revision2026, true}}
	sessionModes = allModes[:2]
	// progressModes leaves out JSON replies without a session, which can't carry progress.
	progressModes = allModes[:3]
)

func (m mode) String() string {
	if m.json {
		return m.revision + " json"
	}
	return m.revision + " stream"
}

// each runs test in virtual time against a new server of each mode.
func each(t *testing.T, modes []mode, test func(t *testing.T, s *server)) {
	t.Helper()
	for _, m := range modes {
		t.Run(m.String(), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, newServer(t, m)) })
		})
	}
}

// seen is a request that reached the server. Its Method is the HTTP method if it has no body.
type seen struct {
	ID     json.RawMessage
	Method string
	Params struct{ RequestID, Arguments json.RawMessage }
	header http.Header
	at     time.Time
}

// fault answers a request in place of the SDK's handler, which is next.
type fault func(w http.ResponseWriter, r *http.Request, next http.Handler)

// server is the SDK's server behind injected faults. Its tool "read" is
// annotated read-only, and "write" is not; both run behave.
type server struct {
	mode
	*retrytest.Server
	t      *testing.T
	sdk    *mcp.Server
	events mcp.EventStore
	runs   atomic.Int64
	behave mcp.ToolHandler
	// over ends tools that the server has no way to cancel.
	over chan struct{}

	mu      sync.Mutex
	handler http.Handler
	faults  map[string][]fault
	chaos   func(seen) fault
	seen    []seen
}

func newServer(t *testing.T, m mode) *server {
	s := &server{mode: m, t: t, faults: map[string][]fault{}, over: make(chan struct{})}
	s.behave = func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return text("ok"), nil }
	s.sdk = mcp.NewServer(&mcp.Implementation{Name: "test"}, &mcp.ServerOptions{
		PageSize:           1,
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	s.addTool("a first page", nil)
	s.addTool("read", &mcp.ToolAnnotations{ReadOnlyHint: true})
	s.addTool("write", nil)
	s.forgetSessions()
	t.Cleanup(func() {
		for session := range s.sdk.Sessions() {
			_ = session.Close()
		}
		time.Sleep(time.Minute) // Lets the timers of the SDK and of net/http run out.
	})
	s.Server = retrytest.NewHTTP(t, retrytest.Handler(s))
	t.Cleanup(func() { close(s.over) })
	return s
}

func (s *server) addTool(name string, hints *mcp.ToolAnnotations) {
	tool := &mcp.Tool{Name: strings.ReplaceAll(name, " ", "_"), Annotations: hints, InputSchema: json.RawMessage(`{"type":"object"}`)}
	s.sdk.AddTool(tool, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		s.runs.Add(1)
		return s.behave(ctx, req)
	})
}

func (s *server) forgetSessions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.handler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s.sdk }, &mcp.StreamableHTTPOptions{
		Stateless: s.revision == revision2026, JSONResponse: s.json, PropagateRequestCancellation: true, EventStore: s.events,
	})
}

// restart refuses connections for a while, and forgets every session.
func (s *server) restart(down time.Duration) {
	s.Stop()
	s.forgetSessions()
	time.Sleep(down)
	if err := s.Restart(); err != nil {
		s.t.Error(err)
	}
}

// inject queues faults for the next requests with this method.
func (s *server) inject(method string, faults ...fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[method] = append(s.faults[method], faults...)
}

func (s *server) always(f func(seen) fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.chaos = f
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	got := seen{Method: r.Method, header: r.Header, at: time.Now()}
	_ = json.Unmarshal(body, &got)

	var f fault
	s.mu.Lock()
	s.seen = append(s.seen, got)
	if queue := s.faults[got.Method]; len(queue) > 0 {
		f, s.faults[got.Method] = queue[0], queue[1:]
	} else if s.chaos != nil {
		f = s.chaos(got)
	}
	next := s.handler
	s.mu.Unlock()
	if f == nil {
		next.ServeHTTP(w, r)
		return
	}
	f(w, r, next)
}

// requests returns those seen with this method, or all.
func (s *server) requests(method string) []seen {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.seen), func(r seen) bool { return method != "" && r.Method != method })
}

func (s *server) transport() *mcp.StreamableClientTransport {
	return &mcp.StreamableClientTransport{Endpoint: s.URL, HTTPClient: &http.Client{Transport: s.Transport()}}
}

func newClient(opts *mcp.ClientOptions) *mcp.Client {
	return mcp.NewClient(&mcp.Implementation{Name: "test"}, opts)
}

func (s *server) connect(opts ...mcpretry.Option) *mcpretry.Session {
	return s.connectWith(nil, s.transport(), opts...)
}

func (s *server) connectWith(client *mcp.ClientOptions, transport mcp.Transport, opts ...mcpretry.Option) *mcpretry.Session {
	s.t.Helper()
	session, err := mcpretry.Connect(s.t.Context(), newClient(client), transport, opts...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, session.Close()) })
	require.Equal(s.t, s.revision, session.InitializeResult().ProtocolVersion)
	return session
}

// hang is a tool's wait. It reports whether the call was cancelled first.
func (s *server) hang(ctx context.Context, d time.Duration) (cancelled bool) {
	select {
	case <-time.After(d):
		return false
	case <-ctx.Done():
	case <-s.over:
	}
	return true
}

func with(t *testing.T, cfg retry.Config) mcpretry.Option {
	t.Helper()
	r, err := retry.New(cfg)
	require.NoError(t, err)
	return mcpretry.WithRetrier(r)
}

func text(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}

func errorResult(s string) *mcp.CallToolResult {
	result := text(s)
	result.IsError = true
	return result
}

func tool(name string) *mcp.CallToolParams { return &mcp.CallToolParams{Name: name} }

// works requires a call of the tool to succeed.
func works(t *testing.T, session *mcpretry.Session, name string) {
	t.Helper()
	result, err := session.CallTool(t.Context(), tool(name))
	require.NoError(t, err)
	require.Equal(t, text("ok").Content, result.Content)
}

// fails requires a call of the tool to fail.
func fails(ctx context.Context, t *testing.T, session *mcpretry.Session, name string) *retry.Error {
	t.Helper()
	_, err := session.CallToolStrict(ctx, tool(name))
	var failed *retry.Error
	require.ErrorAs(t, err, &failed)
	return failed
}

// respond answers with a status, a body in which $ID is the request's, and pairs of header fields.
func respond(status int, body string, header ...string) fault {
	return func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		var got seen
		_ = json.NewDecoder(r.Body).Decode(&got)
		if strings.HasPrefix(body, "{") {
			w.Header().Set("Content-Type", "application/json")
		}
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, strings.ReplaceAll(body, "$ID", string(got.ID)))
	}
}

func stream(body string) fault {
	return respond(http.StatusOK, body, "Content-Type", "text/event-stream")
}

func rpcError(fields string) string { return `{"jsonrpc":"2.0","id":$ID,"error":{` + fields + `}}` }

func drop(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

func stall(_ http.ResponseWriter, r *http.Request, _ http.Handler) { <-r.Context().Done() }

// runThen runs the handler, loses its answer, and then acts as f.
func runThen(f fault) fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(httptest.NewRecorder(), r)
		f(w, r, next)
	}
}

// halfThen runs the handler, sends half of its answer, and then acts as f, if any.
func halfThen(f fault) fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		answer := httptest.NewRecorder()
		next.ServeHTTP(answer, r)
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		_, _ = w.Write(answer.Body.Bytes()[:answer.Body.Len()/2])
		_ = http.NewResponseController(w).Flush()
		if f != nil {
			f(w, r, next)
		}
	}
}

// requireFreshIDs requires that no two requests had the same id.
func (s *server) requireFreshIDs() {
	s.t.Helper()
	used := map[string]bool{}
	for _, r := range s.requests("") {
		if r.ID != nil && r.Method != http.MethodPost {
			require.False(s.t, used[string(r.ID)], "%s reuses id %s", r.Method, r.ID)
			used[string(r.ID)] = true
		}
	}
}
