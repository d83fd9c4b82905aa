package statuspage_test

import (
	"context"
	"encoding/json"
	"html"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
	"github.com/retry/retry/statuspage"
)

func newRetrier(t testing.TB, cfg retry.Config) *retry.Retrier {
	cfg.Rand = func() float64 { return 0 }
	r, err := retry.New(cfg)
	require.NoError(t, err)
	return r
}

// call makes a call whose attempts all end with code.
func call(ctx context.Context, r *retry.Retrier, key string, code codes.Code) {
	_ = r.Do(ctx, func(context.Context) error { return status.Error(code, "as asked") }, retry.Key(key))
}

// fetcher returns what gets a URL through r from server, whatever the URL's host.
func fetcher(t *testing.T, r *retry.Retrier, server *retrytest.Server) func(url string) {
	base := &http.Transport{DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return server.DialContext(ctx, network, server.Addr)
	}}
	t.Cleanup(base.CloseIdleConnections)
	client := &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}
	return func(url string) {
		req, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
		if resp, err := client.Do(req); err == nil {
			_ = resp.Body.Close()
		}
	}
}

// leaveWaiting starts n calls, and returns when all have ended or are blocked.
func leaveWaiting(t *testing.T, n int, call func()) {
	var calls sync.WaitGroup
	t.Cleanup(calls.Wait)
	for range n {
		calls.Go(call)
	}
	synctest.Wait()
}

// pass lets time go by, and the calls that it wakes settle.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func get(r *retry.Retrier, query string) string {
	w := httptest.NewRecorder()
	statuspage.Handler(r).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/"+query, nil))
	return w.Body.String()
}

// list is one of the lists in the JSON form.
func list(t *testing.T, r *retry.Retrier, key string) string {
	var form map[string]json.RawMessage
	require.NoError(t, json.Unmarshal([]byte(get(r, "?format=json")), &form))
	return string(form[key])
}

// names has the name of each row in a list of the JSON form.
func names(t *testing.T, r *retry.Retrier, key string) (names []string) {
	var rows []struct{ Name string }
	require.NoError(t, json.Unmarshal([]byte(list(t, r, key)), &rows))
	for _, row := range rows {
		names = append(names, row.Name)
	}
	return names
}

var (
	inlineTag = regexp.MustCompile(`</?bdi>`)
	anyTag    = regexp.MustCompile(`<[^>]*>`)
)

// visible is the text that a reader sees on the page.
func visible(r *retry.Retrier, query string) string {
	_, page, _ := strings.Cut(get(r, query), "<main>")
	page, _, _ = strings.Cut(page, "</main>")
	page = anyTag.ReplaceAllString(inlineTag.ReplaceAllString(page, ""), " ")
	return strings.Join(strings.Fields(html.UnescapeString(page)), " ")
}
