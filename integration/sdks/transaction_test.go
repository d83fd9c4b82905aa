package sdks_test

import (
	"context"
	"net"
	"testing"
	"testing/synctest"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/retrytest"
)

// failQueries speaks PostgreSQL's protocol, and answers each query with the SQLSTATE.
func failQueries(conn net.Conn, state string) {
	defer func() { _ = conn.Close() }()
	backend := pgproto3.NewBackend(conn, conn)
	_, err := backend.ReceiveStartupMessage()
	backend.Send(&pgproto3.AuthenticationOk{})
	for err == nil {
		backend.Send(&pgproto3.ReadyForQuery{TxStatus: 'I'})
		if err = backend.Flush(); err == nil {
			var message pgproto3.FrontendMessage
			if message, err = backend.Receive(); err == nil && isTerminate(message) {
				return
			}
			backend.Send(&pgproto3.ErrorResponse{Severity: "ERROR", Code: state})
		}
	}
}

func isTerminate(message pgproto3.FrontendMessage) bool {
	_, ok := message.(*pgproto3.Terminate)
	return ok
}

func TestDoRedoesATransactionOnlyIfThatCanHelp(t *testing.T) {
	for state, want := range map[string]int{
		"40001": 7, "40P01": 7, "55P03": 7, "53300": 7, "57P03": 7, "XX000": 7,
		"23505": 1, "23503": 1, "22012": 1, "42601": 1, "42501": 1, "28P01": 1, "40003": 1, "08007": 1,
	} {
		t.Run(state, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg, err := pgconn.ParseConfig("host=127.0.0.1 user=dummy password=dummy sslmode=disable")
				require.NoError(t, err)
				cfg.DialFunc = func(context.Context, string, string) (net.Conn, error) {
					client, server := net.Pipe()
					go failQueries(server, state)
					return client, nil
				}
				conn, err := pgconn.ConnectConfig(t.Context(), cfg)
				require.NoError(t, err)
				defer func() { _ = conn.Close(t.Context()) }()

				attempts := 0
				err = retry.Do(t.Context(), func(ctx context.Context) error {
					attempts++
					return conn.Exec(ctx, "UPDATE accounts SET balance = 0").Close()
				})
				var failure *pgconn.PgError
				require.ErrorAs(t, err, &failure)
				assert.Equal(t, want, attempts)
			})
		})
	}
}

func TestOnlyDoRetriesAborted(t *testing.T) {
	overGRPC := func(opts ...grpc.DialOption) func(*testing.T) (call, *retrytest.Server) {
		return func(t *testing.T) (call, *retrytest.Server) {
			server := retrytest.NewGRPC(t, retrytest.Step{Code: codes.Aborted})
			conn, err := server.Dial(opts...)
			require.NoError(t, err)
			return func(ctx context.Context) error {
				return conn.Invoke(ctx, "/db.Store/Commit", wrapperspb.String("rows"), &wrapperspb.StringValue{})
			}, server
		}
	}
	overHTTP := func(l layers, sdk newClient, body string) func(*testing.T) (call, *retrytest.Server) {
		return func(t *testing.T) (call, *retrytest.Server) {
			server := retrytest.NewHTTP(t, reply(409, body))
			return l.setUp(t, sdk, server), server
		}
	}
	for name, setUp := range map[string]func(*testing.T) (call, *retrytest.Server){
		"gRPC":                       overGRPC(),
		"gRPC with the interceptor":  overGRPC(grpc.WithUnaryInterceptor(grpcinterceptor.Unary())),
		"Connect":                    overHTTP(layers{}, connectTo("/db.Store/Commit"), `{"code":"aborted"}`),
		"Connect over the transport": overHTTP(ours["transport"], connectTo("/db.Store/Commit"), `{"code":"aborted"}`),
		"Twirp over the transport":   overHTTP(ours["transport"], twirpMakeHat, `{"code":"aborted","msg":"No."}`),
		"REST over the transport":    overHTTP(ours["transport"], geminiContent, `{"error":{"code":409,"status":"ABORTED"}}`),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				commit, server := setUp(t)
				require.Error(t, commit(t.Context()))
				require.Equal(t, 1, server.Count())
				require.Error(t, retry.Do(t.Context(), commit))
				require.Equal(t, 1+7, server.Count())
			})
		})
	}
}
