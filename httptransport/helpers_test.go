package httptransport_test

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

type step = retrytest.Step

// serveFunc starts a server that speaks the protocol under test.
type serveFunc func(opts ...retrytest.Option) *retrytest.Server

// overBoth runs a test in virtual time over HTTP/1.1 and over HTTP/2. The bubble
// fails it if it leaves a goroutine behind.
func overBoth(t *testing.T, test func(*testing.T, serveFunc)) {
	t.Helper()
	t.Run("HTTP1", func(t *testing.T) { over(t, test) })
	t.Run("HTTP2", func(t *testing.T) { over(t, test, retrytest.HTTP2()) })
}

func over(t *testing.T, test func(*testing.T, serveFunc), protocol ...retrytest.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		test(t, func(opts ...retrytest.Option) *retrytest.Server {
			return retrytest.NewHTTP(t, append(opts, protocol...)...)
		})
	})
}

// newClient has no jitter, so waits can be compared exactly.
func newClient(t *testing.T, base http.RoundTripper, cfg retry.Config) *http.Client {
	t.Helper()
	cfg.Rand = func() float64 { return 0 }
	r, err := retry.New(cfg)
	require.NoError(t, err)
	return &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}
}

func clientOf(t *testing.T, server *retrytest.Server) *http.Client {
	t.Helper()
	return newClient(t, server.Transport(), retry.Config{})
}

func newRequest(ctx context.Context, t *testing.T, method, url string, body io.Reader) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	require.NoError(t, err)
	return req
}

// do expects a response, which is closed when the test ends.
func do(t *testing.T, client *http.Client, req *http.Request) *http.Response {
	t.Helper()
	resp, err := client.Do(req)
	require.NoError(t, err)
	t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

func get(t *testing.T, client *http.Client, url string) *http.Response {
	t.Helper()
	return do(t, client, newRequest(t.Context(), t, http.MethodGet, url, nil))
}

func post(t *testing.T, url string, opts ...retry.Option) *http.Request {
	t.Helper()
	return newRequest(retry.With(t.Context(), opts...), t, http.MethodPost, url, strings.NewReader("order"))
}

func text(t *testing.T, resp *http.Response) string {
	t.Helper()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return string(body)
}

func stopped(t *testing.T, err error) *retry.Error {
	t.Helper()
	var e *retry.Error
	require.ErrorAs(t, err, &e)
	return e
}

func verdict(t *testing.T, resp *http.Response) *retry.Error {
	t.Helper()
	return stopped(t, httptransport.CheckResponse(resp))
}

func header(pairs ...string) http.Header {
	h := http.Header{}
	for i := 0; i < len(pairs); i += 2 {
		h.Add(pairs[i], pairs[i+1])
	}
	return h
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// source is a body that can be read only once, and counts its use.
type source struct {
	io.Reader
	read, closes atomic.Int64
}

func (s *source) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	s.read.Add(int64(n))
	return n, err
}

func (s *source) Close() error {
	s.closes.Add(1)
	if closer, ok := s.Reader.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func requireClosedOnce(t *testing.T, s *source) {
	t.Helper()
	synctest.Wait()
	require.EqualValues(t, 1, s.closes.Load())
}

// countOpen wraps base to count the response bodies that have not been closed.
func countOpen(base http.RoundTripper) (http.RoundTripper, *atomic.Int64) {
	open := &atomic.Int64{}
	return baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(req)
		if err == nil {
			open.Add(1)
			resp.Body = &countedBody{ReadCloser: resp.Body, open: open}
		}
		return resp, err
	}), open
}

type countedBody struct {
	io.ReadCloser
	open   *atomic.Int64
	closed atomic.Bool
}

func (b *countedBody) Close() error {
	if !b.closed.Swap(true) {
		b.open.Add(-1)
	}
	return b.ReadCloser.Close()
}
