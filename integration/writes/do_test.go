package writes_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func hide(err error) error {
	if err == nil {
		return nil
	}
	return errors.New("could not order")
}

func TestDoRepeatsNoWriteInDoubt(t *testing.T) {
	for name, fault := range map[string]step{
		"Client.Timeout":       {Stall: true},
		"Client.Timeout, late": {Status: 200, Body: "{", Stall: true},
		"lost":                 {Drop: true},
		"answer lost":          {Status: 200, Body: "{", Drop: true},
		"500":                  {Status: 500},
		"503":                  {Status: 503},
		"a 404 passed on":      {Status: 404, Header: http.Header{policy.PassedOnHeader: {"1"}}},
	} {
		for how, handOn := range map[string]func(error) error{"returned": func(err error) error { return err }, "hidden": hide} {
			bubble(t, name+" "+how, func(t *testing.T) {
				server := retrytest.NewHTTP(t, fault)
				client := httpClient(server)
				client.Timeout = time.Second
				err := retry.Do(t.Context(), func(ctx context.Context) error {
					_, err := send(ctx, client, "POST", server.URL)
					return handOn(err)
				})
				require.Equal(t, 1, server.Count())
				require.Equal(t, policy.FateUnknown, stopped(t, err).Fate)
			})
		}
	}
	bubble(t, "gRPC, two layers down", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Code: codes.Unavailable})
		conn := dial(t, server)
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			_ = retry.Do(ctx, func(ctx context.Context) error { _ = invoke(ctx, conn, writeMethod); return nil })
			return errNotReady
		})
		require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		require.Equal(t, 1, server.Count())
	})
	bubble(t, "a stream that had begun to answer", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Messages: []string{"charging"}, Stall: true})
		conn := dial(t, server)
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, time.Second)
			defer cancel()
			stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, writeMethod)
			if err == nil {
				err = stream.SendMsg(&text{})
			}
			for err == nil {
				err = stream.RecvMsg(&text{})
			}
			return err
		})
		require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		require.Equal(t, 1, server.Count())
	})
	for protocol, opt := range map[string]connect.ClientOption{"gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb()} {
		bubble(t, "connect-go over "+protocol, func(t *testing.T) {
			server := serveConnect(t, func(context.Context) error { return connect.NewError(connect.CodeUnavailable, errNotReady) })
			require.Error(t, retry.Do(t.Context(), func(ctx context.Context) error { return callConnect(ctx, server, writeMethod, opt) }))
			require.Equal(t, 1, server.Count())
		})
	}
	bubble(t, "left running", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Delay: time.Minute})
		client := httpClient(server)
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			go func() { _, _ = send(ctx, client, "POST", server.URL) }()
			time.Sleep(time.Second)
			return errNotReady
		})
		require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		require.Equal(t, 1, server.Count())
	})
	bubble(t, "unless the user says so", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Status: 503}, step{})
		client := httpClient(server)
		require.NoError(t, retry.Do(t.Context(), func(ctx context.Context) error {
			_, err := send(ctx, client, "POST", server.URL)
			return hide(err)
		}, retry.Idempotent()))
	})
}

func TestARedirectDoesNotMakeAWriteLookUnsent(t *testing.T) {
	once := httptransport.WithRetrier(newRetrier(t, retry.Config{MaxAttempts: 1}))
	for name, c := range map[string]struct {
		ours, ownContext bool
		mark             retry.Option
	}{
		"plain client":                    {mark: retry.AtMostOnce()},
		"plain client, without a context": {mark: retry.AtMostOnce(), ownContext: true},
		"ours":                            {ours: true, mark: retry.AtMostOnce()},
		"ours, without a context":         {ours: true, mark: retry.AtMostOnce(), ownContext: true},
		"ours, unmarked":                  {ours: true},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewHTTP(t, step{Status: 303, Header: http.Header{"Location": {"http://gone.test/receipt"}}})
			client := &http.Client{Transport: server.Transport()}
			if c.ours {
				client = httpClient(server, once)
			}
			err := retry.Do(t.Context(), func(ctx context.Context) error {
				if c.ownContext {
					ctx = t.Context()
				}
				_, err := send(ctx, client, "POST", server.URL)
				return err
			}, c.mark)
			require.Equal(t, 1, server.Count())
			require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		})
	}
	bubble(t, "a first hop that can't connect is retried", func(t *testing.T) {
		server := retrytest.NewHTTP(t)
		server.Stop()
		time.AfterFunc(2*time.Second, func() { _ = server.Restart() })
		require.NoError(t, retry.Do(t.Context(), func(ctx context.Context) error {
			_, err := send(ctx, &http.Client{Transport: server.Transport()}, "POST", server.URL)
			return err
		}, retry.AtMostOnce()))
	})
}

func TestDoGoesOnPolling(t *testing.T) {
	for _, verb := range []string{"GET", "POST"} {
		bubble(t, verb, func(t *testing.T) {
			server := retrytest.NewHTTP(t, step{Status: 404}, step{Status: 404}, step{Status: 202}, step{})
			client := httpClient(server)
			require.NoError(t, retry.Do(t.Context(), func(ctx context.Context) error {
				if code, _ := send(ctx, client, verb, server.URL); code != http.StatusOK {
					return errNotReady
				}
				return nil
			}))
			require.Equal(t, 4, server.Count())
			for _, r := range server.Requests() {
				require.Empty(t, r.Header.Values("Grpc-Previous-Rpc-Attempts"), "a poll is no retry")
			}
		})
	}
}

func TestDoGoesOnAfterAWriteWhoseRedirectsSucceeded(t *testing.T) {
	bubble(t, "log in, then poll", func(t *testing.T) {
		to := func(status int) step { return step{Status: status, Header: http.Header{"Location": {"/next"}}} }
		server := retrytest.NewHTTP(t, to(303), to(302), step{}, to(303), step{Status: 200, Body: "{", Drop: true})
		client, runs := httpClient(server), 0
		client.Timeout = time.Minute
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			runs++
			_, _ = send(ctx, client, "POST", server.URL)
			return errNotReady
		})
		require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		require.Equal(t, 2, runs, "only the second result broke off")
	})
}

func TestDoAtEveryTierAddsUpWhateverTheServicesAnswer(t *testing.T) {
	bubble(t, "500", func(t *testing.T) {
		bottom := retrytest.NewHTTP(t, step{Status: 503})
		get := func(ctx context.Context, from *retrytest.Server) error {
			return retry.Do(ctx, func(ctx context.Context) error {
				_, err := send(ctx, httpClient(from), "GET", from.URL)
				return hide(err)
			})
		}
		top := bottom
		for range 2 {
			below := top
			top = serveHTTP(t, httptransport.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if get(r.Context(), below) != nil {
					w.WriteHeader(http.StatusInternalServerError)
				}
			})).ServeHTTP)
		}
		require.Error(t, get(t.Context(), top))
		require.LessOrEqual(t, bottom.Count(), 19)
	})
}
