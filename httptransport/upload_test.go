package httptransport_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

const mebibyte = 1 << 20

func lastBody(server *retrytest.Server) []byte { return server.Requests()[server.Count()-1].Body }

func TestRefusalBeforeALargeUploadIsRead(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		data := noise(4 * mebibyte)
		server := serve(step{Status: 429, Unread: true}, step{Status: 429, Unread: true}, step{})
		req := newRequest(t.Context(), t, http.MethodPut, server.URL+"/a?b=c", bytes.NewReader(data))
		before, body := req.Clone(req.Context()), req.Body

		resp := do(t, clientOf(t, server), req)
		require.Equal(t, "ok", text(t, resp))
		require.True(t, bytes.Equal(data, lastBody(server)))
		require.Same(t, req, resp.Request)
		require.True(t, body == req.Body) //nolint:testifylint // Identity, not equality.
		require.Equal(t, before.URL, req.URL)
		require.Equal(t, before.Header, req.Header)
	})
}

func TestOneShotBodyIsReplayedUpToTheLimit(t *testing.T) {
	for _, size := range []int{0, 1, 513, mebibyte, mebibyte + 1, 3 * mebibyte} {
		for _, declared := range []bool{false, true} {
			t.Run(strconv.Itoa(size)+"/declared="+strconv.FormatBool(declared), func(t *testing.T) {
				overBoth(t, func(t *testing.T, serve serveFunc) {
					data := noise(size)
					server := serve(step{Status: 429}, step{Drop: true}, step{})
					body := &source{Reader: bytes.NewReader(data)}
					req := newRequest(t.Context(), t, http.MethodPut, server.URL, body)
					if declared {
						req.ContentLength = int64(size)
					}
					resp := do(t, clientOf(t, server), req)
					if size > mebibyte {
						require.Equal(t, retry.NotReplayable, verdict(t, resp).Reason)
						require.Equal(t, 1, server.Count())
					} else {
						require.Equal(t, "ok", text(t, resp))
						require.Equal(t, 3, server.Count())
					}
					for _, got := range server.Requests() {
						require.True(t, bytes.Equal(data, got.Body))
					}
					requireClosedOnce(t, body)
				})
			})
		}
	}
}

func TestBytesWithoutGetBodyAreReplayed(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		for _, body := range []io.Reader{
			strings.NewReader("data"), bytes.NewReader([]byte("data")), bytes.NewBufferString("data"), bufio.NewReader(strings.NewReader("data")),
		} {
			server := serve(step{Status: 429}, step{})
			require.NoError(t, outcome(clientOf(t, server), newRequest(t.Context(), t, http.MethodPost, server.URL, io.NopCloser(body))))
			require.Equal(t, "data", string(server.Requests()[0].Body))
			require.Equal(t, "data", string(server.Requests()[1].Body))
		}
	})
}

func TestLargeOneShotBodyIsRetriedIfLittleWasRead(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		data := noise(3 * mebibyte)
		server := serve(step{Status: 429, Unread: true}, step{})
		base := server.Transport()
		base.ExpectContinueTimeout = time.Minute
		body := &source{Reader: bytes.NewReader(data)}
		req := newRequest(t.Context(), t, http.MethodPost, server.URL, body)
		req.Header.Set("Expect", "100-continue")

		require.Equal(t, "ok", text(t, do(t, newClient(t, base, retry.Config{}), req)))
		require.True(t, bytes.Equal(data, lastBody(server)))
		require.Equal(t, []time.Duration{time.Second}, server.Gaps())
		requireClosedOnce(t, body)
	})
}

func TestEarlyRefusalNeverSplicesAOneShotBody(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		for size := mebibyte / 2; size <= 2*mebibyte; size += mebibyte / 4 {
			data := noise(size)
			server := serve(step{Status: 429, Unread: true}, step{})
			body := &source{Reader: bytes.NewReader(data)}
			resp, err := clientOf(t, server).Do(newRequest(t.Context(), t, http.MethodPut, server.URL, body))
			switch {
			case err != nil:
				require.Equal(t, retry.NotReplayable, stopped(t, err).Reason)
			case resp.StatusCode == http.StatusOK:
				require.True(t, bytes.Equal(data, lastBody(server)))
			default:
				require.Equal(t, retry.NotReplayable, verdict(t, resp).Reason)
			}
			if err == nil {
				require.NoError(t, resp.Body.Close())
			}
			requireClosedOnce(t, body)
		}
	})
}

func TestSlowPipeIsSentAtOnceAndRetriedWhileBlocked(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 429, Body: "busy", Unread: true, Delay: time.Second}, step{})
		r, w := io.Pipe()
		go func() {
			_, _ = io.WriteString(w, "first ")
			time.Sleep(time.Minute)
			_, _ = io.WriteString(w, "second")
			_ = w.Close()
		}()
		body := &source{Reader: r}
		require.Equal(t, "ok", text(t, do(t, clientOf(t, server), newRequest(t.Context(), t, http.MethodPost, server.URL, body))))
		require.Equal(t, "first second", string(lastBody(server)))
		require.True(t, server.Requests()[0].Time.Equal(bubbleStart))
		require.Less(t, server.Gaps()[0], 5*time.Second)
		requireClosedOnce(t, body)
	})
}

func TestPipeThatNeverFillsDoesNotHangTheCall(t *testing.T) {
	for name, answer := range map[string]step{"refused": {Status: 429, Body: "busy", Unread: true}, "timed out": {}} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(answer)
				r, w := io.Pipe()
				go func() { _, _ = io.WriteString(w, "x") }()
				body := &source{Reader: r}
				client := newClient(t, server.Transport(), retry.Config{MaxAttempts: 3, AttemptTimeout: time.Second})
				resp, err := client.Do(newRequest(t.Context(), t, http.MethodPut, server.URL, body))
				if answer.Status == 0 {
					require.ErrorIs(t, err, context.DeadlineExceeded)
				} else {
					require.NoError(t, err)
					require.Equal(t, "busy", text(t, resp))
				}
				require.Equal(t, 3, server.Count())
				requireClosedOnce(t, body)
			})
		})
	}
}

func TestFullDuplexKeepsSendingAfterTheResponse(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 429, Unread: true}, step{}, retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			control := http.NewResponseController(w)
			assert.NoError(t, control.EnableFullDuplex())
			for buf := make([]byte, 4); ; {
				if _, err := io.ReadFull(r.Body, buf); err != nil {
					return
				}
				_, _ = w.Write(buf)
				_ = control.Flush()
			}
		})))
		r, w := io.Pipe()
		go func() { _, _ = io.WriteString(w, "ping") }()
		body := &source{Reader: r}
		client := newClient(t, server.Transport(), retry.Config{AttemptTimeout: time.Second})
		resp := do(t, client, newRequest(t.Context(), t, http.MethodPost, server.URL, body))
		time.Sleep(time.Hour)
		_, err := io.WriteString(w, "pong")
		require.NoError(t, err)
		require.NoError(t, w.Close())
		require.Equal(t, "pingpong", text(t, resp))
		requireClosedOnce(t, body)
	})
}

func TestRequestTrailersFollowEachAttempt(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 429, Unread: true}, step{Status: 429}, step{}, retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			_, _ = io.WriteString(w, string(body)+r.Trailer.Get("Checksum"))
		})))
		r, w := io.Pipe()
		req := newRequest(t.Context(), t, http.MethodPut, server.URL, r)
		req.Trailer = http.Header{"Checksum": nil}
		go func() {
			_, _ = io.WriteString(w, "data:")
			time.Sleep(time.Second) // until the second attempt starts
			req.Trailer.Set("Checksum", "abc")
			_ = w.Close()
		}()
		require.Equal(t, "data:abc", text(t, do(t, clientOf(t, server), req)))
	})
}

func TestBodyThatFailsIsNotRetried(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve()
		body := &source{Reader: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))}
		_, err := clientOf(t, server).Do(newRequest(t.Context(), t, http.MethodPut, server.URL, body))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
		require.Equal(t, 1, stopped(t, err).Attempts)
		require.Contains(t, stopped(t, err).Cause, "request's body")
		requireClosedOnce(t, body)
	})
}

func TestBodyThatTheBaseClosedAndThenReadIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, attempts := retrytest.NewHTTP(t), 0
		next := server.Transport()
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if attempts++; attempts > 1 {
				return next.RoundTrip(req)
			}
			require.NoError(t, req.Body.Close())
			_, err := io.ReadAll(req.Body)
			return nil, err
		})
		req := newRequest(t.Context(), t, http.MethodPut, server.URL, iotest.OneByteReader(strings.NewReader("payload")))
		assert.Equal(t, "ok", text(t, do(t, newClient(t, base, retry.Config{}), req)))
		assert.Equal(t, "payload", string(server.Requests()[0].Body))
	})
}

func TestFailingGetBodyLeavesTheLastResponse(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 429, Body: "busy"})
		gone := errors.New("the file is gone")
		req := post(t, server.URL)
		req.GetBody = func() (io.ReadCloser, error) { return nil, gone }
		resp := do(t, clientOf(t, server), req)
		require.ErrorIs(t, verdict(t, resp), gone)
		require.Equal(t, "busy", text(t, resp))
		require.Equal(t, 1, server.Count())
	})
}

func TestBodyIsClosedWhenNothingIsSent(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		for _, getBody := range []func() (io.ReadCloser, error){nil, func() (io.ReadCloser, error) { return http.NoBody, nil }} {
			body := &source{Reader: strings.NewReader("data")}
			req := newRequest(ctx, t, http.MethodPost, server.URL, body)
			req.GetBody = getBody
			_, err := clientOf(t, server).Transport.RoundTrip(req)
			require.ErrorIs(t, err, context.Canceled)
			requireClosedOnce(t, body)
			require.Zero(t, body.read.Load())
		}
	})
}

func TestRedirectRepeatsAPost(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 307, Header: header("Location", "/moved")}, step{Status: 429}, step{})
		require.Equal(t, "ok", text(t, do(t, clientOf(t, server), post(t, server.URL))))
		require.Equal(t, "/moved", server.Requests()[2].Path)
		require.Equal(t, "order", string(lastBody(server)))
	})
}

// The first connection answers a request with a GOAWAY that says it was not processed.
func TestGracefulShutdownRepeatsAPost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network retrytest.Network
		server := retrytest.NewHTTP(t, retrytest.On(&network), retrytest.HTTP2())
		leaving, err := network.Listen("")
		require.NoError(t, err)
		defer func() { _ = leaving.Close() }()
		go func() {
			conn, err := leaving.Accept()
			if !assert.NoError(t, err) {
				return
			}
			const settings, goAway = "\x00\x00\x00\x04\x00\x00\x00\x00\x00", "\x00\x00\x08\x07\x00\x00\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00"
			_, _ = io.WriteString(conn, settings)
			time.Sleep(time.Second)
			_, _ = io.WriteString(conn, goAway)
			time.Sleep(time.Second)
			_ = conn.Close()
		}()
		base := server.Transport()
		base.DialContext = dialInTurn(&network, leaving.Addr().String(), server.Addr)

		require.Equal(t, "ok", text(t, do(t, newClient(t, base, retry.Config{MaxAttempts: 1}), post(t, server.URL))))
		require.Equal(t, "order", string(lastBody(server)))
		require.Equal(t, time.Second, time.Since(bubbleStart))
		time.Sleep(time.Minute)
	})
}
