package writes_test

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func TestHandlerThatPassesOnAnErrorWritesOnce(t *testing.T) {
	for how, passOn := range map[string]func(error) error{
		"plain":    func(err error) error { return err },
		"wrapped":  func(err error) error { return fmt.Errorf("mailing: %w", err) },
		"reworded": func(err error) error { return status.Error(status.Code(err), "no mail") },
	} {
		for _, code := range []codes.Code{codes.Unavailable, codes.ResourceExhausted} {
			bubble(t, how+" "+code.String(), func(t *testing.T) {
				mailer := dial(t, retrytest.NewGRPC(t, step{Code: code, RetryAfter: time.Second}))
				var charges atomic.Int64
				shop := serveGRPC(t, func(ctx context.Context) error {
					charges.Add(1)
					return passOn(invoke(ctx, mailer, "/mail.Mailer/Send"))
				})
				err := invoke(t.Context(), dial(t, shop), writeMethod)
				require.EqualValues(t, 1, charges.Load())
				require.Equal(t, code, status.Code(err))
				require.Equal(t, policy.FateUnknown, stopped(t, err).Fate)
				require.ErrorContains(t, err, "retry.With(ctx, retry.Idempotent())")
			})
		}
	}
}

func TestHandlerThatSharesAnothersFailedLoadWritesOnce(t *testing.T) {
	bubble(t, "cache", func(t *testing.T) {
		prices, known := dial(t, retrytest.NewGRPC(t, step{Code: codes.ResourceExhausted})), cache.New[string](time.Minute)
		var charges atomic.Int64
		shop := dial(t, serveGRPC(t, func(ctx context.Context) error {
			charges.Add(1)
			_, err := known.Get(ctx, "tea", func(ctx context.Context) (string, error) { return "", invoke(ctx, prices, readMethod) })
			return err
		}))
		var callers sync.WaitGroup
		for range 3 {
			callers.Go(func() { _ = invoke(t.Context(), shop, writeMethod) })
		}
		callers.Wait()
		require.EqualValues(t, 3, charges.Load())
	})
}

func TestManyFailedCallsAddOneTrailer(t *testing.T) {
	bubble(t, "fan-out", func(t *testing.T) {
		below := dial(t, retrytest.NewGRPC(t, step{Code: codes.NotFound}))
		server := serveGRPC(t, func(ctx context.Context) error {
			var calls sync.WaitGroup
			for range 200 {
				calls.Go(func() { _ = invoke(ctx, below, readMethod) })
			}
			calls.Wait()
			return nil
		})
		var trailer metadata.MD
		require.NoError(t, invoke(t.Context(), dial(t, server), readMethod, grpc.Trailer(&trailer)))
		require.Len(t, trailer.Get(policy.PassedOnHeader), 1)
	})
}

func TestErrorAfterHeadersIsNoRefusal(t *testing.T) {
	header, trailer := http.Header{"Order": {"7"}}, http.Header{"Request-Id": {"1"}, "Grpc-Retry-Pushback-Ms": {"10"}}
	for name, answer := range map[string]step{
		"header":           {Code: codes.Unavailable, Header: header, Trailer: trailer},
		"header and limit": {Code: codes.ResourceExhausted, Header: header, Trailer: trailer},
		"reply":            {Code: codes.Unavailable, Messages: []string{"done"}, Trailer: trailer},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t, answer)
			conn := dial(t, server)
			require.Equal(t, retry.Unsafe, stopped(t, invoke(t.Context(), conn, writeMethod)).Reason)
			require.Equal(t, 1, server.Count())

			stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, writeMethod)
			require.NoError(t, err)
			require.NoError(t, stream.SendMsg(wrapperspb.String("order")))
			for err == nil {
				err = stream.RecvMsg(&wrapperspb.StringValue{})
			}
			require.Equal(t, answer.Code, status.Code(err))
			require.Equal(t, 2, server.Count())
		})
	}
}

func TestIdempotentRPCIsNotInConflictWithItself(t *testing.T) {
	for method, conflict := range map[string]codes.Code{writeMethod: codes.AlreadyExists, "/shop.Orders/DeleteOrder": codes.NotFound} {
		bubble(t, method, func(t *testing.T) {
			ctx := retry.With(t.Context(), retry.Idempotent())
			err := invoke(ctx, dial(t, retrytest.NewGRPC(t, step{Drop: true}, step{Code: conflict})), method)
			require.Equal(t, codes.Unavailable, status.Code(err))
			require.Equal(t, retry.OwnConflict, stopped(t, err).Reason)

			err = invoke(ctx, dial(t, retrytest.NewGRPC(t, step{Code: codes.ResourceExhausted}, step{Code: conflict})), method)
			require.Equal(t, conflict, status.Code(err), "an attempt that was refused caused no conflict")
		})
	}
}

func TestThreeTiersOverADeadServer(t *testing.T) {
	bubble(t, "gRPC", func(t *testing.T) {
		bottom := retrytest.NewGRPC(t, step{Code: codes.Unavailable})
		conn := dial(t, bottom)
		for range 2 {
			next := conn
			conn = dial(t, serveGRPC(t, func(ctx context.Context) error { return invoke(ctx, next, readMethod) }))
		}
		began := time.Now()
		require.Equal(t, codes.Unavailable, status.Code(invoke(t.Context(), conn, readMethod)))
		require.Equal(t, 19, bottom.Count())
		require.Less(t, time.Since(began), 4*time.Minute)
	})
}

func TestWhatCountsAsARetry(t *testing.T) {
	bubble(t, "not an attempt that never arrived", func(t *testing.T) {
		server := retrytest.NewGRPC(t)
		server.Stop()
		time.AfterFunc(2*time.Second, func() { _ = server.Restart() })
		require.NoError(t, invoke(t.Context(), dial(t, server), readMethod))
		require.Empty(t, server.Requests()[0].Header.Values("Grpc-Previous-Rpc-Attempts"))
	})
	bubble(t, "not work that outlives its request", func(t *testing.T) {
		below := retrytest.NewGRPC(t, step{Code: codes.Unavailable, Delay: time.Second}, step{})
		conn, result := dial(t, below), make(chan error)
		server := serveGRPC(t, func(ctx context.Context) error {
			go func() { result <- invoke(context.WithoutCancel(ctx), conn, readMethod) }()
			time.Sleep(time.Millisecond)
			return nil
		}, step{Code: codes.Unavailable}, step{})
		require.NoError(t, invoke(t.Context(), dial(t, server), readMethod))
		require.NoError(t, <-result)
	})
	bubble(t, "not a call that asks for its own retries", func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t, step{Code: codes.Unavailable}, step{}))
		server := serveGRPC(t, func(ctx context.Context) error {
			return invoke(retry.With(ctx, retry.On(codes.Unavailable, policy.Retry)), conn, readMethod)
		}, step{Code: codes.Unavailable}, step{})
		require.NoError(t, invoke(t.Context(), dial(t, server), readMethod))
		require.Equal(t, 2, server.Count())
	})
	bubble(t, "not a function's polling", func(t *testing.T) {
		polls := 0
		server := serveGRPC(t, func(ctx context.Context) error {
			return retry.Do(ctx, func(context.Context) error {
				if polls++; polls < 3 {
					return errNotReady
				}
				return nil
			})
		}, step{Code: codes.Unavailable}, step{})
		require.NoError(t, invoke(t.Context(), dial(t, server), readMethod))
		require.Equal(t, 2, server.Count())
	})
}

func TestUntouchedRPCErrorsReadAsWithoutUs(t *testing.T) {
	bubble(t, "gRPC", func(t *testing.T) {
		server := retrytest.NewGRPC(t, retrytest.ScriptFunc(func(_ int, r retrytest.Request) step {
			return step{Code: codes.NotFound, Message: "see https://a.test/b?c=d\n", Stall: r.Timeout > 0}
		}))
		bare, err := server.Dial()
		require.NoError(t, err)
		ours := dial(t, server)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		for _, ctx := range []context.Context{t.Context(), cancelled} {
			want, got := invoke(ctx, bare, writeMethod), invoke(ctx, ours, writeMethod)
			require.EqualError(t, got, want.Error())
			require.Equal(t, status.Convert(want).Proto().String(), status.Convert(got).Proto().String())
			require.ErrorAs(t, got, new(*retry.Error))
		}
	})
}

func TestWithRetriesOffNoneIsWithheld(t *testing.T) {
	bubble(t, "a write's UNAVAILABLE", func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t, step{Code: codes.Unavailable, Message: "down"}))
		require.EqualError(t, invoke(retry.With(t.Context(), retry.Off()), conn, writeMethod), status.Error(codes.Unavailable, "down").Error())
	})
}

func TestDeveloperKnowledgeNeedsNoConfiguration(t *testing.T) {
	script := retrytest.Script{{Status: 429}, {Status: 503}, {Status: 504}, {}}
	for _, name := range []string{"SearchDocumentChunks", "GetDocument", "BatchGetDocuments", "AnswerQuery"} {
		bubble(t, name, func(t *testing.T) {
			require.NoError(t, invoke(t.Context(), dial(t, retrytest.NewGRPC(t, script)), "/google.developers.knowledge.v1.DeveloperKnowledge/"+name))
		})
	}
	for path, verb := range map[string]string{
		"/v1/documents:searchDocumentChunks": "GET", "/v1/documents/a/b": "GET", "/v1/documents:batchGet": "GET", "/v1:answerQuery": "POST",
	} {
		bubble(t, path, func(t *testing.T) {
			server := retrytest.NewHTTP(t, script)
			_, err := send(t.Context(), httpClient(server), verb, server.URL+path)
			require.NoError(t, err)
		})
	}
}
