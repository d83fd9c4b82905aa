package httptransport_test

import (
	"context"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

const previousHeader = "Grpc-Previous-Rpc-Attempts"

func behindHandler(h http.HandlerFunc) retrytest.Option {
	return retrytest.Handler(httptransport.Handler(h))
}

func TestOnlyARetrySaysSo(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{}, step{Status: 429}, step{Status: 429}, step{})
		text(t, do(t, &http.Client{Transport: server.Transport()}, post(t, server.URL)))
		req := post(t, server.URL)
		require.NoError(t, outcome(clientOf(t, server), req))

		sent := server.Requests()
		require.Equal(t, sent[0].Header, sent[1].Header, "a first attempt is as it would be without the library")
		require.Equal(t, "1", sent[2].Header.Get(previousHeader))
		require.Equal(t, "2", sent[3].Header.Get(previousHeader))
		require.Empty(t, req.Header)
	})
}

func TestCallsForARetryMakeOneAttemptUntilTheAnswerBegins(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		below := serve(step{Status: 503})
		client, later := clientOf(t, below), make(chan error, 1)
		call := func(ctx context.Context) error {
			return outcome(client, newRequest(ctx, t, http.MethodGet, below.URL, nil))
		}
		server := serve(step{Status: 503}, step{}, behindHandler(func(w http.ResponseWriter, r *http.Request) {
			assert.ErrorContains(t, call(r.Context()), "itself a retry")
			assert.Equal(t, 1, below.Count())
			w.(http.Flusher).Flush()
			later <- call(context.WithoutCancel(r.Context()))
		}))
		text(t, get(t, clientOf(t, server), server.URL))
		require.Equal(t, retry.AttemptsSpent, stopped(t, <-later).Reason)
		require.Equal(t, "1", below.Requests()[0].Header.Get(previousHeader))
		require.Empty(t, below.Requests()[1].Header.Get(previousHeader))
	})
}

func TestHandlerMarksOnlyAnswersThatFollowAFailedCall(t *testing.T) {
	for name, c := range map[string]struct {
		below  step
		marked bool
	}{"success": {step{}, false}, "failure": {step{Status: 404}, true}, "broken body": {step{Status: 200, Body: "{", Drop: true}, true}} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				below := serve(c.below)
				server := serve(behindHandler(func(w http.ResponseWriter, r *http.Request) {
					w.WriteHeader(http.StatusEarlyHints)
					_, _ = io.ReadAll(do(t, clientOf(t, below), newRequest(r.Context(), t, http.MethodGet, below.URL, nil)).Body)
					w.WriteHeader(http.StatusTooManyRequests)
				}))
				do(t, newClient(t, server.Transport(), retry.Config{MaxAttempts: 2}), post(t, server.URL))
				require.Equal(t, c.marked, server.Count() == 1)
			})
		})
	}
}

func TestHandlerKeepsWhatAResponseWriterCanDo(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		mux := http.NewServeMux()
		mux.HandleFunc("POST /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
			conn, _, err := w.(http.Hijacker).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\n"+r.PathValue("id"))
				_ = conn.Close()
			}
		})
		pattern := make(chan string, 1)
		server := serve(retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			httptransport.Handler(mux).ServeHTTP(w, r)
			pattern <- r.Pattern
		})))
		require.Equal(t, "7", text(t, do(t, clientOf(t, server), post(t, server.URL+"/orders/7"))))
		require.Equal(t, "POST /orders/{id}", <-pattern)
	})
}

// This package's tests don't link grpcinterceptor, as a gRPC server that calls only HTTP wouldn't.
func TestFailedRequestMarksTheAnswerOfAGRPCHandler(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		below := serve(step{Status: 429})
		server := retrytest.NewGRPC(t, retrytest.ServerOptions(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
			ctx, cancel := context.WithTimeout(retry.With(context.WithoutCancel(stream.Context())), time.Hour)
			defer cancel()
			return outcome(clientOf(t, below), newRequest(ctx, t, http.MethodGet, below.URL, nil))
		})))
		conn, err := server.Dial()
		require.NoError(t, err)
		var trailer metadata.MD
		require.Error(t, conn.Invoke(t.Context(), retrytest.CreateMethod, &emptypb.Empty{}, &emptypb.Empty{}, grpc.Trailer(&trailer)))
		require.NotEmpty(t, trailer.Get(policy.PassedOnHeader))
	})
}

// Package grpc registers pages on http.DefaultServeMux, which other patterns then conflict with.
func TestAnHTTPProgramDoesNotLinkGRPC(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "../cache", "../batch").Output()
	require.NoError(t, err)
	require.Contains(t, strings.Fields(string(deps)), "net/http")
	require.NotContains(t, strings.Fields(string(deps)), "google.golang.org/grpc")
}
