package grpcinterceptor_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

// newClient makes a connection that dials only when it is used.
func newClient(t *testing.T, target string, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient(target, append([]grpc.DialOption{grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials())}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func succeed(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
	return nil
}

func TestTargetIsSpelledAsInHTTP(t *testing.T) {
	var got string
	intercept := grpcinterceptor.Unary(grpcinterceptor.WithRetrier(newRetrier(t, retry.Config{
		OnEvent: func(_ context.Context, e retry.Event) { got = e.Target },
	})))
	for target, want := range map[string]string{
		"api.example.com":                    "api.example.com",
		"API.example.com:443":                "api.example.com",
		"api.example.com:80":                 "api.example.com",
		"api.example.com:8443":               "api.example.com:8443",
		"dns:api.example.com:443":            "api.example.com",
		"dns:///api.example.com:443":         "api.example.com",
		"dns://192.0.2.1:53/api.example.com": "api.example.com",
		"passthrough:///[2001:db8::1]:443":   "[2001:db8::1]",
		"[2001:db8::443]:8080":               "[2001:db8::443]:8080",
		"unix:///run/service.sock":           "run/service.sock",
	} {
		require.NoError(t, intercept(t.Context(), retrytest.GetMethod, nil, nil, newClient(t, target), succeed))
		require.Equal(t, want, got, target)
	}
}

type token string

func (k token) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": string(k)}, nil
}
func (token) RequireTransportSecurity() bool { return false }

// tokenMap is credentials that can't be compared.
type tokenMap map[string]string

func (k tokenMap) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return k, nil
}
func (tokenMap) RequireTransportSecurity() bool { return false }

func TestThrottledCredentialHoldsOnlyItself(t *testing.T) {
	inMetadata := func(key string) func(context.Context, *grpc.ClientConn, string) error {
		return func(ctx context.Context, conn *grpc.ClientConn, who string) error {
			return invoke(metadata.AppendToOutgoingContext(ctx, key, who), conn, retrytest.GetMethod)
		}
	}
	maps := map[string]tokenMap{"greedy": {"authorization": "greedy"}, "modest": {"authorization": "modest"}}
	for name, call := range map[string]func(context.Context, *grpc.ClientConn, string) error{
		"authorization": inMetadata("authorization"),
		"API key":       inMetadata("x-goog-api-key"),
		"option": func(ctx context.Context, conn *grpc.ClientConn, who string) error {
			return invoke(ctx, conn, retrytest.GetMethod, grpc.PerRPCCredentials(token(who)))
		},
		"option that can't be compared": func(ctx context.Context, conn *grpc.ClientConn, who string) error {
			return invoke(ctx, conn, retrytest.GetMethod, grpc.PerRPCCredentials(maps[who]))
		},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t, retrytest.ScriptFunc(func(_ int, r retrytest.Request) step {
				if r.Header.Get("authorization")+r.Header.Get("x-goog-api-key") == "greedy" {
					return step{Code: codes.ResourceExhausted, Delay: 20 * time.Millisecond}
				}
				return step{}
			}))
			conn := dial(t, server, retry.Config{})
			var greedy sync.WaitGroup
			for range 200 {
				greedy.Go(func() { _ = call(t.Context(), conn, "greedy") })
				time.Sleep(5 * time.Millisecond)
			}
			require.Less(t, server.Count(), 100, "the greedy caller is held")
			start := time.Now()
			for range 5 {
				require.NoError(t, call(t.Context(), conn, "modest"))
			}
			require.Zero(t, time.Since(start))
			greedy.Wait()
		})
	}
}

func TestUntrustedCertificateIsNotRetried(t *testing.T) {
	server := httptest.NewUnstartedServer(nil)
	server.EnableHTTP2, server.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trustNobody := credentials.NewTLS(&tls.Config{RootCAs: x509.NewCertPool()})
	conn := newClient(t, "passthrough:///"+server.Listener.Addr().String(),
		append(interceptors(newRetrier(t, retrytest.Config())), grpc.WithTransportCredentials(trustNobody))...)
	err := invoke(t.Context(), conn, retrytest.GetMethod)
	require.Contains(t, requireStopped(t, err, retry.NotRetryable, 1).Cause, "certificate")
}

// startDNS answers every query with one response code.
func startDNS(t *testing.T, rcode byte) string {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		packet := make([]byte, 1500)
		for {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			packet[2], packet[3] = packet[2]|0x80, 0x80|rcode // A response, with recursion available.
			_, _ = conn.WriteTo(packet[:n], from)
		}
	}()
	return conn.LocalAddr().String()
}

func TestNameResolution(t *testing.T) {
	const serverFailure, noSuchName = 2, 3
	write := func(target string, opts ...grpc.DialOption) error {
		conn := newClient(t, target, append(interceptors(newRetrier(t, retrytest.Config())), opts...)...)
		err := invoke(t.Context(), conn, retrytest.CreateMethod)
		require.Equal(t, codes.Unavailable, status.Code(err))
		return err
	}
	err := write("dns://" + startDNS(t, noSuchName) + "/service.test.:443")
	require.Equal(t, "No such host", requireStopped(t, err, retry.NotRetryable, 1).Cause)

	err = write("dns://" + startDNS(t, serverFailure) + "/service.test.:443")
	require.Equal(t, policy.NotSent, requireStopped(t, err, retry.AttemptsSpent, 7).Fate)

	noBackends := manual.NewBuilderWithScheme("registry")
	noBackends.InitialState(resolver.State{})
	requireStopped(t, write("registry:///service", grpc.WithResolvers(noBackends)), retry.AttemptsSpent, 7)
}
