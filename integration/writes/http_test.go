package writes_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

const apache503 = `<title>503 Service Unavailable</title><p>The server is temporarily unable to service your
request due to maintenance downtime or capacity problems. Please try again later.</p>`

func TestPOSTThatGetsABare503RunsOnce(t *testing.T) {
	slow := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	for name, opt := range map[string]retrytest.Option{
		"TimeoutHandler": retrytest.Handler(http.TimeoutHandler(slow, time.Second, "busy, try again")),
		"Apache's page":  step{Status: 503, Body: apache503},
		"cut off":        step{Status: 503, Body: "upstr", Drop: true},
	} {
		bubble(t, name, func(t *testing.T) {
			var log bytes.Buffer
			server := retrytest.NewHTTP(t, opt)
			r := newRetrier(t, retry.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
			code, err := send(t.Context(), httpClient(server, httptransport.WithRetrier(r)), "POST", server.URL)
			require.Equal(t, 1, server.Count())
			require.Equal(t, 503, code)
			for _, text := range []string{err.Error(), log.String()} {
				require.Contains(t, text, "ctx = retry.With(ctx, retry.Idempotent())")
			}
		})
	}
}

func trust503(cfg *retry.Config) {
	cfg.Classify = func(f policy.Failure) policy.Failure {
		if f.Answered && f.Code == codes.Unavailable {
			f.Fate = policy.Refused
		}
		return f
	}
}

func TestAServers503CanBeTrustedAgain(t *testing.T) {
	var cfg retry.Config
	trust503(&cfg)
	script := retrytest.Script{{Status: 503}, {Status: 503}, {Drop: true}, {}}
	bubble(t, "HTTP", func(t *testing.T) {
		server := retrytest.NewHTTP(t, script)
		_, err := send(t.Context(), httpClient(server, httptransport.WithRetrier(newRetrier(t, cfg))), "POST", server.URL)
		require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		require.Equal(t, 3, server.Count())
	})
	bubble(t, "gRPC", func(t *testing.T) {
		server := retrytest.NewGRPC(t, script)
		err := invoke(t.Context(), dial(t, server, grpcinterceptor.WithRetrier(newRetrier(t, cfg))), writeMethod)
		require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		require.Equal(t, 3, server.Count())
	})
}

func TestGraphQLQueryIsRetriedHoweverItsBodyIsGiven(t *testing.T) {
	for document, want := range map[string]int{"{ a }": 2, "mutation { a }": 1} {
		text := `{"query":"` + document + `"}`
		opaque := func() io.ReadCloser { return io.NopCloser(io.MultiReader(strings.NewReader(text))) }
		for name, prepare := range map[string]func(*http.Request){
			"in memory": func(*http.Request) {},
			"with GetBody": func(req *http.Request) {
				req.Body, req.GetBody = opaque(), func() (io.ReadCloser, error) { return opaque(), nil }
			},
			"read once": func(req *http.Request) { req.Body, req.GetBody, req.ContentLength = opaque(), nil, -1 },
		} {
			bubble(t, name, func(t *testing.T) {
				server := retrytest.NewHTTP(t, step{Status: 502}, step{})
				req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL+"/graphql", strings.NewReader(text))
				require.NoError(t, err)
				prepare(req)
				resp, err := httpClient(server).Do(req)
				require.NoError(t, err)
				require.NoError(t, resp.Body.Close())
				require.Equal(t, want, server.Count())
				require.JSONEq(t, text, string(server.Requests()[want-1].Body))
			})
		}
	}
}

// resetFirstStream serves HTTP/2 by hand. It resets the first request with the
// code, and answers the rest.
func resetFirstStream(t *testing.T, code http2.ErrCode) (client *http.Client, url string, arrivals *atomic.Int64) {
	var (
		network retrytest.Network
		serving sync.WaitGroup
		ok      bytes.Buffer
	)
	arrivals = &atomic.Int64{}
	require.NoError(t, hpack.NewEncoder(&ok).WriteField(hpack.HeaderField{Name: ":status", Value: "200"}))
	listener, err := network.Listen("")
	require.NoError(t, err)
	serving.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(t.Context(), func() { _ = conn.Close() })
			serving.Go(func() {
				_, _ = io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
				framer := http2.NewFramer(conn, conn)
				_ = framer.WriteSettings()
				for frame, err := framer.ReadFrame(); err == nil; frame, err = framer.ReadFrame() {
					switch id := frame.Header().StreamID; {
					case id == 0 || !frame.Header().Flags.Has(http2.FlagDataEndStream):
					case arrivals.Add(1) == 1:
						_ = framer.WriteRSTStream(id, code)
					default:
						_ = framer.WriteHeaders(http2.HeadersFrameParam{StreamID: id, BlockFragment: ok.Bytes(), EndHeaders: true, EndStream: true})
					}
				}
			})
		}
	})
	t.Cleanup(func() { _ = listener.Close(); serving.Wait() })
	base := transportOn(&network)
	base.Protocols = &http.Protocols{}
	base.Protocols.SetUnencryptedHTTP2(true)
	return &http.Client{Transport: httptransport.New(base)}, "http://" + listener.Addr().String(), arrivals
}

func TestAtMostOnceOverHTTP2(t *testing.T) {
	for code, want := range map[http2.ErrCode]int64{http2.ErrCodeProtocol: 1, http2.ErrCodeRefusedStream: 2} {
		for _, c := range []struct{ verb, body string }{{"POST", "order"}, {"POST", ""}, {"DELETE", ""}, {"GET", ""}} {
			bubble(t, code.String()+" "+c.verb+" "+c.body, func(t *testing.T) {
				client, url, arrivals := resetFirstStream(t, code)
				req, err := http.NewRequestWithContext(retry.With(t.Context(), retry.AtMostOnce()), c.verb, url, strings.NewReader(c.body))
				require.NoError(t, err)
				resp, err := client.Do(req)
				if code == http2.ErrCodeProtocol {
					require.Equal(t, policy.FateUnknown, stopped(t, err).Fate)
				} else {
					require.NoError(t, err, "a refused stream was not processed")
					require.NoError(t, resp.Body.Close())
				}
				time.Sleep(time.Minute)
				require.Equal(t, want, arrivals.Load())
			})
		}
	}
}

// staleConn fails a write, as one that the server has closed does, when told to.
type staleConn struct {
	net.Conn
	stale *atomic.Bool
}

func (c staleConn) Write(p []byte) (int, error) {
	if c.stale.Swap(false) {
		return 0, syscall.EPIPE
	}
	return c.Conn.Write(p)
}

func TestAtMostOnceRequestSurvivesAStaleConnection(t *testing.T) {
	bubble(t, "HTTP/1", func(t *testing.T) {
		var stale atomic.Bool
		server := retrytest.NewHTTP(t)
		client := &http.Client{Transport: httptransport.New(&http.Transport{DialContext: func(ctx context.Context, kind, address string) (net.Conn, error) {
			conn, err := server.DialContext(ctx, kind, address)
			return staleConn{conn, &stale}, err
		}})}
		for range 2 {
			_, err := send(retry.With(t.Context(), retry.AtMostOnce()), client, "POST", server.URL)
			require.NoError(t, err)
			stale.Store(true)
		}
		require.Equal(t, 2, server.Count())
	})
}

func TestStreamedPOSTIsSentAgainAfterARefusedStream(t *testing.T) {
	bubble(t, "HTTP/2", func(t *testing.T) {
		client, url, arrivals := resetFirstStream(t, http2.ErrCodeRefusedStream)
		resp, err := client.Post(url, "", io.MultiReader(strings.NewReader("order")))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.EqualValues(t, 2, arrivals.Load())
	})
}

func TestConditionalPUTIsNotInConflictWithItself(t *testing.T) {
	put := func(ctx context.Context, client *http.Client, url string) (int, error) {
		return send(ctx, client, "PUT", url, "If-None-Match", "*")
	}
	for name, c := range map[string]struct {
		first  step
		status int
		reason retry.Reason
	}{
		"reply lost":    {step{Drop: true}, 0, retry.OwnConflict},
		"gateway":       {step{Status: 504}, 504, retry.OwnConflict},
		"first refused": {step{Status: 429}, 412, retry.NotRetryable},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewHTTP(t, c.first, step{Status: 412})
			code, err := put(t.Context(), httpClient(server), server.URL)
			require.Equal(t, c.status, code)
			require.Equal(t, c.status, stopped(t, err).HTTPStatus)
			require.Equal(t, c.reason, stopped(t, err).Reason)
			require.Equal(t, policy.FateUnknown, stopped(t, err).Fate)
		})
	}
	bubble(t, "retried by Do", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Drop: true}, step{Status: 412})
		client := httpClient(server, httptransport.WithRetrier(newRetrier(t, retry.Config{MaxAttempts: 1})))
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			code, err := put(ctx, client, server.URL)
			assert.NotEqual(t, 412, code)
			return err
		})
		require.Equal(t, retry.OwnConflict, stopped(t, err).Reason)
		require.Equal(t, 2, server.Count())
	})
	bubble(t, "hedged", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Status: 201, Delay: time.Second}, step{Status: 412})
		client := httpClient(server, httptransport.WithRetrier(newRetrier(t, retry.Config{HedgeAfter: time.Millisecond})))
		code, err := put(t.Context(), client, server.URL)
		require.NoError(t, err)
		require.Equal(t, 201, code)
	})
	bubble(t, "a read is in no conflict", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Drop: true}, step{Status: 412})
		code, _ := send(t.Context(), httpClient(server), "GET", server.URL)
		require.Equal(t, 412, code)
	})
}

func TestKeyedPOSTWaitsForItsFirstAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		cfg retry.Config
		// reuse loses a connection that was kept alive, so that net/http repeats the request.
		reuse bool
	}{
		"timeout":           {cfg: retry.Config{AttemptTimeout: time.Second}},
		"hedge":             {cfg: retry.Config{HedgeAfter: time.Second}},
		"net/http's replay": {reuse: true},
	} {
		bubble(t, name, func(t *testing.T) {
			var started, done atomic.Bool
			server := serveHTTP(t, func(w http.ResponseWriter, r *http.Request) {
				switch {
				case r.Method == http.MethodGet:
				case !started.Swap(true):
					time.Sleep(10 * time.Second)
					done.Store(true)
					w.WriteHeader(http.StatusCreated)
				case done.Load():
					w.WriteHeader(http.StatusCreated)
				default:
					w.WriteHeader(http.StatusConflict)
				}
			})
			client := httpClient(server, httptransport.WithRetrier(newRetrier(t, c.cfg)))
			if c.reuse {
				_, _ = send(t.Context(), client, "GET", server.URL)
				time.AfterFunc(time.Second, server.DropConnections)
			}
			code, err := send(t.Context(), client, "POST", server.URL, "Idempotency-Key", "7")
			require.NoError(t, err)
			require.Equal(t, http.StatusCreated, code)
		})
	}
	for name, script := range map[string]retrytest.Script{
		"a first 409 is the answer": {{Status: 409}},
		"so is a stored one":        {{Drop: true}, {Status: 409, Header: http.Header{"Idempotent-Replayed": {"true"}}}},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewHTTP(t, script)
			code, _ := send(t.Context(), httpClient(server), "POST", server.URL, "Idempotency-Key", "7")
			require.Equal(t, 409, code)
			require.Len(t, script, server.Count())
		})
	}
}

func TestCallRemembersThatItMayHaveRun(t *testing.T) {
	bubble(t, "across attempts", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Stall: true})
		time.AfterFunc(time.Second, server.Stop)
		_, err := send(t.Context(), httpClient(server), "PUT", server.URL)
		require.Equal(t, policy.FateUnknown, stopped(t, err).Fate)
		require.ErrorContains(t, err, "an earlier attempt may have run")
	})
	bubble(t, "across net/http's own repeat", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{}, step{Stall: true})
		client := httpClient(server)
		_, _ = send(t.Context(), client, "GET", server.URL)
		time.AfterFunc(time.Second, server.Stop)
		_, err := send(t.Context(), client, "POST", server.URL, "Idempotency-Key", "7")
		require.Equal(t, policy.FateUnknown, stopped(t, err).Fate)
	})
	bubble(t, "across a redirect", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Status: 303, Header: http.Header{"Location": {"http://gone.test/receipt"}}})
		_, err := send(t.Context(), httpClient(server), "POST", server.URL)
		require.Equal(t, policy.FateUnknown, stopped(t, err).Fate)
	})
}

func TestUntouchedHTTPErrorsReadAsWithoutUs(t *testing.T) {
	t.Run("HTTP on an HTTPS port", func(t *testing.T) {
		server := retrytest.NewHTTP(t, retrytest.Loopback())
		_, want := send(t.Context(), &http.Client{Transport: server.Transport()}, "GET", "https://"+server.Addr)
		_, got := send(t.Context(), httpClient(server), "GET", "https://"+server.Addr)
		require.ErrorIs(t, got, http.ErrSchemeMismatch)
		require.EqualError(t, got, want.Error())
		require.ErrorAs(t, got, new(*retry.Error))
	})
	for name, cfg := range map[string]retry.Config{
		"Cancel in a backoff":        {},
		"Cancel in a declared limit": {Limits: []quota.Limit{{Count: 1, Per: time.Minute}}, Backoff: backoff.Exponential{Initial: 1}},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewHTTP(t, step{Status: 503})
			req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
			require.NoError(t, err)
			cancel, began := make(chan struct{}), time.Now()
			req.Cancel = cancel //nolint:staticcheck // Old code still uses it.
			time.AfterFunc(time.Second/2, func() { close(cancel) })
			_, err = httpClient(server, httptransport.WithRetrier(newRetrier(t, cfg))).Do(req)
			require.ErrorIs(t, err, context.Canceled)
			require.Equal(t, time.Second/2, time.Since(began))
			require.Equal(t, 1, server.Count())
		})
	}
}

var errNotReady = errors.New("not ready")
