package fuzz_test

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/retry/retry/policy"
)

const googleError = `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","errors":[{"reason":"rateLimitExceeded"}],"details":[
{"@type":"x/google.rpc.RetryInfo","retryDelay":"38.6s"},
{"@type":"x/google.rpc.QuotaFailure","violations":[{"quotaId":"ReadsPerDay\n","quotaValue":"50"}]},
{"@type":"x/google.rpc.ErrorInfo","metadata":{"quota_unit":"1/min/{project}","quota_limit_value":"0"}}]}}`

var now = time.Unix(1_800_000_000, 0)

func requireSoundQuota(t *testing.T, q policy.Quota) {
	t.Helper()
	require.True(t, q.Limit >= 0 && q.Period >= 0, "%+v", q)
	require.True(t, len(q.Name) <= 128 && utf8.ValidString(q.Name) && !strings.ContainsFunc(q.Name, unicode.IsControl), "%q", q.Name)
}

// requireSound checks what holds for anything that a server can say.
func requireSound(t *testing.T, f policy.Failure) {
	t.Helper()
	requireSoundQuota(t, f.Quota)
	require.GreaterOrEqual(t, f.Wait, time.Duration(0))
	require.False(t, f.Unrecognized)
	require.NotEqual(t, codes.OK, f.Code)
	if f.HTTPStatus != http.StatusMisdirectedRequest && f.HTTPStatus != http.StatusTooEarly {
		require.NotEqual(t, policy.NotSent, f.Fate, "no other answer proves that nothing was processed")
	}
}

func retried(f policy.Failure) bool { return policy.Lookup(f.Code).Action != policy.Stop }

func FuzzResponse(f *testing.F) {
	for _, code := range []uint16{400, 403, 429, 500, 502, 503, 504} {
		for _, body := range []string{googleError, "[" + googleError[:200], "<html>reset reason", `{"message":"Rate limit exceeded"}`} {
			f.Add(code-400, []byte(body))
		}
	}
	f.Fuzz(func(t *testing.T, offset uint16, body []byte) {
		code := 400 + int(offset%200)
		got, bare := policy.FromHTTP(code, nil, body, now), policy.FromHTTP(code, nil, nil, now)
		requireSound(t, got)
		require.Equal(t, bare.Err.Error(), got.Err.Error(), "the body stays out of the text")
		require.Equal(t, got, policy.FromError(got.Err))
		if code >= http.StatusInternalServerError && code != 529 {
			require.Equal(t, policy.FateUnknown, got.Fate, "no body proves that a write did not run")
		}
		require.True(t, got.Fate != policy.Refused || retried(got), "%+v", got)
		if retried(bare) || !policy.NeedsBody(code) {
			require.Equal(t, retried(bare), retried(got))
		}
	})
}

func FuzzRetryAfter(f *testing.F) {
	for _, value := range []string{"10", "1.5", "-5", "9223372037", "1e999", "6m0s", "Fri, 15 Jan 2027 08:00:09 GMT"} {
		f.Add(value, "", "Fri, 15 Jan 2027 07:59:00 GMT")
		f.Add("", value, "")
	}
	f.Fuzz(func(t *testing.T, seconds, millis, date string) {
		header := http.Header{"Retry-After": {seconds}, "Retry-After-Ms": {millis}, "Date": {date}}
		got := policy.FromHTTP(http.StatusTooManyRequests, header, nil, now)
		requireSound(t, got)
		if n, err := strconv.ParseUint(seconds, 10, 64); err == nil && millis == "" {
			require.InDelta(t, min(float64(n), time.Duration(math.MaxInt64).Seconds()), got.Wait.Seconds(), 1e-3)
		}
	})
}

// statesNoLimit matches what may be a limit of 0 or less, which servers send when there is none.
var statesNoLimit = regexp.MustCompile(`(?i)(q|limit|^|,)[\s="]*[-+.0]`)

func FuzzAllowance(f *testing.F) {
	f.Add(`"p";r=0;t=5, "b";a=1;w=9`, `"p";q=100;w=60, "b";qu="content-bytes"`, "", "", "")
	f.Add("limit=9, remaining=2, reset=5", "9;w=60", "0", "1800000005", "9, 9;w=60")
	f.Add(`"\`, "", "3", "1e400", "\x00")
	f.Fuzz(func(t *testing.T, combined, policies, remaining, reset, limit string) {
		header := http.Header{
			"Ratelimit": {combined}, "Ratelimit-Policy": {policies}, "X-Ratelimit-Remaining": {remaining},
			"X-Ratelimit-Reset": {reset}, "X-Ratelimit-Limit": {limit}, "X-Ratelimit-Resource": {limit},
		}
		left, ok := policy.ReadAllowance(header, func() time.Time { return now })
		requireSoundQuota(t, left.Quota)
		require.Equal(t, ok, left.Reset > 0)
		require.GreaterOrEqual(t, left.Remaining, int64(0))
		if left.Remaining > 0 {
			left.Reset = 0
		}
		wait := policy.FromHTTP(http.StatusTooManyRequests, header, nil, now).Wait
		if wait > left.Reset && statesNoLimit.MatchString(combined+","+policies+",q="+limit) {
			return // Such a quota paces nothing, but it still explains a refusal.
		}
		require.Equal(t, left.Reset, wait, "only a spent quota states a wait")
	})
}

func FuzzStatus(f *testing.F) {
	quota, err := proto.Marshal(&errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{QuotaId: "PerDay", QuotaValue: -1}}})
	require.NoError(f, err)
	f.Add(uint8(7), "spent, limit: 0", quota, "250")
	f.Add(uint8(13), "unexpected HTTP status code received from server: 429 (", []byte("\n\x02\x085"), "-1")
	f.Add(uint8(12), "RST_STREAM", []byte{0xff}, "")
	f.Fuzz(func(t *testing.T, code uint8, message string, detail []byte, pushback string) {
		st := &spb.Status{Code: int32(code) + 1, Message: message}
		for _, name := range []string{"RetryInfo", "QuotaFailure", "ErrorInfo"} {
			st.Details = append(st.Details, &anypb.Any{TypeUrl: "type.googleapis.com/google.rpc." + name, Value: detail})
		}
		err := status.ErrorProto(st)
		bare, got := policy.FromGRPC(err, nil), policy.FromGRPC(err, metadata.Pairs("grpc-retry-pushback-ms", pushback))
		requireSound(t, got)
		require.True(t, bare.Fate != policy.Refused || bare.Code == codes.ResourceExhausted || bare.HTTPStatus == 529, "%+v", bare)
		require.GreaterOrEqual(t, got.Wait, bare.Wait)
		require.True(t, got.Final || !bare.Final && !strings.Contains(pushback, "-"))
		if got.Fate != bare.Fate {
			require.Equal(t, policy.Refused, got.Fate)
			require.Regexp(t, `^\d+$`, strings.TrimSpace(pushback), "only a wait invites a retry")
		}
	})
}

func FuzzErrorText(f *testing.F) {
	for _, text := range []string{"", "boom", "net/http: invalid header field", "http2: server sent GOAWAY", "stream error: stream ID 1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		err := errors.New(text)
		bare, wrapped := policy.FromError(err), policy.FromError(errors.Join(fmt.Errorf("%s: %w", text, err)))
		wrapped.Err = err
		require.Equal(t, bare, wrapped)
		aboutAToken := strings.HasPrefix(text, "oauth2") || strings.HasPrefix(text, "auth: ")
		require.True(t, bare.Fate == policy.FateUnknown || bare.Final || aboutAToken, "no other text makes a repeat safe")
	})
}

func FuzzJSONRPC(f *testing.F) {
	f.Add(int64(-32603), "Error: "+googleError, []byte(`{"retryAfter":1e99}`))
	f.Add(int64(429), "Daily quota exceeded, retry in 1h5m3s", []byte(googleError))
	f.Add(int64(-32001), "Request timed out", []byte(`"text"`))
	f.Fuzz(func(t *testing.T, code int64, message string, data []byte) {
		got := policy.FromJSONRPC(code, message, data)
		requireSound(t, got)
		require.True(t, got.Fate == policy.FateUnknown || got.Code == codes.ResourceExhausted, "only a rate limit is a refusal")
	})
}

func FuzzToolResult(f *testing.F) {
	for _, text := range []string{googleError, "a: Rate limit exceeded. Retry after 5 seconds", "HTTP 503 - {", `a"b: Too many requests`, "rpc error: code = Unavailable desc = x"} {
		f.Add(text, []byte(`{"status":429}`))
	}
	f.Fuzz(func(t *testing.T, text string, structured []byte) {
		requireSound(t, policy.FromToolResult(text, structured))
		for _, frame := range []string{"No results for %s", "Cannot find %q"} {
			require.Equal(t, policy.Failure{Code: codes.Unknown}, policy.FromToolResult(fmt.Sprintf(frame, text), nil), "the user's text decides nothing")
		}
	})
}
