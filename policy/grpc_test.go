package policy_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/policy"
)

func invoke(t *testing.T, addr net.Addr, creds credentials.TransportCredentials, options ...grpc.CallOption) policy.Failure {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+addr.String(), grpc.WithTransportCredentials(creds), grpc.WithNoProxy())
	require.NoError(t, err)
	defer func() { assert.NoError(t, conn.Close()) }()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var trailer metadata.MD
	message := wrapperspb.String(strings.Repeat("x", 100))
	err = conn.Invoke(ctx, "/test.Service/Call", message, message, append(options, grpc.Trailer(&trailer))...)
	return policy.FromGRPC(err, trailer)
}

func trusting(server *httptest.Server) credentials.TransportCredentials {
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	return credentials.NewClientTLSFromCert(roots, "")
}

func TestProxyStatusBehindARealGRPCClient(t *testing.T) {
	for code, want := range map[int]verdict{
		429: throttled(0),
		502: lost,
		503: {code: codes.Unavailable},
		504: {code: codes.DeadlineExceeded},
		529: {code: codes.Unavailable, fate: policy.Refused},
		500: {code: codes.Unknown},
	} {
		proxy := serve(t, &tls.Config{}, func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", code) })
		f := invoke(t, proxy.Listener.Addr(), trusting(proxy))
		assert.Equal(t, want, verdictOf(f), "%v", f.Err)
	}
}

func TestTransportFaultsOfARealGRPCClient(t *testing.T) {
	plain, secure := serve(t, nil, abort), serve(t, &tls.Config{}, abort)
	untrusting := credentials.NewClientTLSFromCert(x509.NewCertPool(), "")
	for i, c := range []struct {
		got  policy.Failure
		want verdict
	}{
		{invoke(t, secure.Listener.Addr(), trusting(secure)), lost},
		{invoke(t, plain.Listener.Addr(), insecure.NewCredentials()), lost},
		{invoke(t, secure.Listener.Addr(), untrusting), verdict{code: codes.Unavailable, final: true}},
		{invoke(t, plain.Listener.Addr(), untrusting), verdict{code: codes.Unavailable, final: true}},
		{invoke(t, secure.Listener.Addr(), trusting(secure), grpc.MaxCallSendMsgSize(1)), verdict{code: codes.ResourceExhausted, final: true}},
	} {
		assert.Equal(t, c.want, verdictOf(c.got), "case %d: %v", i, c.got.Err)
	}
}

func TestUnavailableProvesNothingWhateverItSays(t *testing.T) {
	for _, text := range []string{
		"restarting", "etcdserver: no leader", "etcdserver: server stopped", envoyText, envoyNeverConnected, "error reading from server: EOF",
		"closing transport due to: x, received prior goaway", `connection error: desc = "transport: Error while dialing: refused"`,
		"stream terminated by RST_STREAM with error code: REFUSED_STREAM",
		"unexpected HTTP status code received from server: 503 (); " + envoyText,
		"unexpected HTTP status code received from server: 421 ()",
	} {
		for _, trailer := range []metadata.MD{nil, metadata.Pairs("server", "nginx"), metadata.Pairs("content-type", "application/grpc")} {
			assert.Equal(t, verdict{code: codes.Unavailable}, verdictOf(policy.FromGRPC(status.Error(codes.Unavailable, text), trailer)), text)
		}
	}
	assert.Equal(t, verdict{code: codes.Internal}, verdictOf(policy.FromGRPC(status.Error(codes.Internal, "connection reset"), nil)))
}

func TestTrailersThatProveOrDisprove(t *testing.T) {
	for _, c := range []struct {
		code    codes.Code
		message string
		trailer metadata.MD
		want    policy.Fate
	}{
		{codes.Unavailable, "", metadata.Pairs("grpc-retry-pushback-ms", "0"), policy.Refused},
		{codes.Unavailable, "", metadata.Pairs("grpc-retry-pushback-ms", "0", policy.PassedOnHeader, "1"), policy.FateUnknown},
		{codes.ResourceExhausted, "", metadata.Pairs(policy.PassedOnHeader, "1"), policy.FateUnknown},
		{codes.Unavailable, envoyNeverConnected, metadata.Pairs("server", "istio-envoy"), policy.Refused},
		{codes.Unavailable, envoyNeverConnected, metadata.Pairs("server", "envoy", "x-envoy-upstream-service-time", "3"), policy.FateUnknown},
		{codes.Unavailable, envoyText, metadata.Pairs("server", "envoy"), policy.FateUnknown},
	} {
		assert.Equal(t, c.want, policy.FromGRPC(status.Error(c.code, c.message), c.trailer).Fate, c)
	}
}

func TestPushbackStatesAWaitOrStops(t *testing.T) {
	for values, want := range map[string]verdict{
		"2500": throttled(2500 * time.Millisecond), "0": throttled(0), "99999999999999999999": throttled(forever),
		"-1": spent(0), "soon": spent(0), "": spent(0), "1.5": spent(0), "1,2": spent(0),
	} {
		trailer := metadata.MD{"grpc-retry-pushback-ms": strings.Split(values, ",")}
		assert.Equal(t, want, verdictOf(policy.FromGRPC(status.Error(codes.ResourceExhausted, ""), trailer)), values)
	}
}

func TestDetailsMeanTheSameOverGRPCAndAsJSON(t *testing.T) {
	quota := func(id string, value int64) *errdetails.QuotaFailure {
		return &errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{QuotaId: id, QuotaValue: value}}}
	}
	for _, c := range []struct {
		detail protoadapt.MessageV1
		want   verdict
	}{
		{&errdetails.RetryInfo{RetryDelay: durationpb.New(38601 * time.Millisecond)}, throttled(38601 * time.Millisecond)},
		{&errdetails.RetryInfo{RetryDelay: durationpb.New(-time.Second)}, throttled(0)},
		{&errdetails.RetryInfo{RetryDelay: &durationpb.Duration{Seconds: 3e11}}, throttled(forever)},
		{&errdetails.RetryInfo{}, throttled(0)},
		{&errdetails.Help{}, throttled(0)},
		{quota("ReadsPerMinute", 0), throttled(0)},
		{quota("ReadsPerDay", 50), spent(0)},
		{&errdetails.ErrorInfo{Metadata: map[string]string{"quota_limit": "R", "quota_limit_value": "0"}}, spent(0)},
	} {
		st, err := status.New(codes.ResourceExhausted, "").WithDetails(c.detail)
		require.NoError(t, err)
		body, err := protojson.Marshal(st.Proto())
		require.NoError(t, err)
		overGRPC, asJSON := policy.FromGRPC(st.Err(), nil), policy.FromHTTP(429, nil, body, now)
		assert.Equal(t, c.want, verdictOf(overGRPC), "%s", body)
		asJSON.Err, asJSON.HTTPStatus = overGRPC.Err, 0
		assert.Equal(t, overGRPC, asJSON)
	}
}
