package policy_test

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

const (
	forever   = time.Duration(math.MaxInt64)
	day       = 24 * time.Hour
	retry53s  = `{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"53s"}`
	envoyText = "upstream connect error or disconnect/reset before headers. reset reason: connection termination"
)

var now = time.Unix(1_800_000_000, 0).UTC() // Fri, 15 Jan 2027 08:00:00

// verdict is the part of a Failure that decides a retry.
type verdict struct {
	code  codes.Code
	fate  policy.Fate
	final bool
	wait  time.Duration
}

func verdictOf(f policy.Failure) verdict { return verdict{f.Code, f.Fate, f.Final, f.Wait} }

func throttled(wait time.Duration) verdict {
	return verdict{code: codes.ResourceExhausted, fate: policy.Refused, wait: wait}
}

func spent(wait time.Duration) verdict {
	return verdict{codes.ResourceExhausted, policy.Refused, true, wait}
}

// headers parses "Key: value" pairs separated by " | ".
func headers(text string) http.Header {
	header := http.Header{}
	for line := range strings.SplitSeq(text, " | ") {
		if key, value, ok := strings.Cut(line, ": "); ok {
			header.Add(key, value)
		}
	}
	return header
}

func googleError(details ...string) string {
	return `{"error":{"code":429,"message":"You exceeded your current quota, please check your plan and billing details.",` +
		`"status":"RESOURCE_EXHAUSTED","details":[` + strings.Join(details, ",") + `]}}`
}

func violations(list string) string {
	return `{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[` + list + `]}`
}

func errorInfo(metadata string) string {
	return `{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":"RATE_LIMIT_EXCEEDED","metadata":{` + metadata + `}}`
}

func TestStatedWaitInEverySpelling(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"Retry-After: 10":     10 * time.Second,
		"Retry-After:  1.5 ":  1500 * time.Millisecond,
		"Retry-After: 7s":     7 * time.Second,
		"Retry-After: 10, 20": 20 * time.Second,
		"Retry-After: 0":      0,
		"Retry-After: -5":     0,
		"Retry-After: soon":   0,
		"Retry-After: NaN":    0,
		"Retry-After: Inf":    0,

		"Retry-After: 9223372037":                  forever,
		"Retry-After: " + strings.Repeat("9", 400): forever,

		"Retry-After: Fri, 15 Jan 2027 08:00:09 GMT":   9 * time.Second,
		"Retry-After: Friday, 15-Jan-27 08:00:09 GMT":  9 * time.Second,
		"Retry-After: Fri Jan 15 08:00:09 2027":        9 * time.Second,
		"Retry-After: Fri, 15 Jan 2027 08:00:09 UTC":   9 * time.Second,
		"Retry-After: Fri, 15 Jan 2027 09:00:09 +0100": 9 * time.Second,
		"Retry-After: Fri, 15 Jan 2027 07:00:00 GMT":   0,
		"Retry-After: Fri, 31 Dec 9999 23:59:59 GMT":   forever,

		"Retry-After: Fri, 15 Jan 2027 08:01:05 GMT | Date: Fri, 15 Jan 2027 08:01:00 GMT":               5 * time.Second,
		"X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1799999945 | Date: Fri, 15 Jan 2027 07:59:00 GMT": 5 * time.Second,

		"retry-after-ms: 2500 | x-ms-retry-after-ms: 1 | Retry-After: 9": 2500 * time.Millisecond,
		"x-ms-retry-after-ms: 40 | Retry-After: 9":                       40 * time.Millisecond,
		"retry-after-ms: junk | Retry-After: 9":                          9 * time.Second,
		"X-RateLimit-Remaining: 7 | X-RateLimit-Reset: 30":               0,
		"X-RateLimit-Reset: 30":                                          0,
		`RateLimit: "p";r=0;t=5`:                                         5 * time.Second,
		`RateLimit: "p";r=1;t=5`:                                         0,
		`RateLimit: "p";r=0;t=5 | Retry-After: 2`:                        2 * time.Second,
		`RateLimit: "p";r=0;t=0 | RateLimit-Policy: "p";q=9;w=60`:        0,
	} {
		assert.Equal(t, throttled(want), verdictOf(policy.FromHTTP(429, headers(text), nil, now)), text)
	}
}

func TestResponsesGetTheirCodeAndFate(t *testing.T) {
	legacy := func(reason string) string {
		return `{"error":{"errors":[{"domain":"usageLimits","reason":"` + reason + `"}],"code":403}}`
	}
	for _, c := range []struct {
		status       int
		header, body string
		want         verdict
	}{
		{200, "Retry-After: 5", "", verdict{}},
		{400, "", `{"error":{"status":"FAILED_PRECONDITION"}}`, verdict{code: codes.FailedPrecondition}},
		{400, "", googleError(), verdict{code: codes.InvalidArgument}},
		{409, "", `{"error":{"status":"ALREADY_EXISTS"}}`, verdict{code: codes.AlreadyExists}},
		{500, "", "", verdict{code: codes.Internal}},
		{408, "", "", verdict{code: codes.DeadlineExceeded}},
		{529, "", `{"type":"error","error":{"type":"overloaded_error"}}`, verdict{code: codes.Unavailable, fate: policy.Refused}},
		{503, "", "no healthy upstream", verdict{code: codes.Unavailable}},
		{503, "", envoyText, verdict{code: codes.Unavailable}},
		{503, "", "<h1>Error 503 Backend fetch failed</h1>", verdict{code: codes.Unavailable}},
		{503, "", `{"code":14,"message":"error reading from server: EOF"}`, verdict{code: codes.Unavailable}},
		{503, "", `{"error":{"status":"DEADLINE_EXCEEDED"}}`, verdict{code: codes.DeadlineExceeded}},
		{502, "", googleError(), verdict{code: codes.ResourceExhausted}},
		{504, "", "", verdict{code: codes.DeadlineExceeded}},
		{504, "", `{"error":{"status":"UNAVAILABLE"}}`, verdict{code: codes.Unavailable}},

		{403, "", `{"error":{"status":"PERMISSION_DENIED"}}`, verdict{code: codes.PermissionDenied}},
		{403, "", `{"message":"You may not change the rate limit"}`, verdict{code: codes.PermissionDenied}},
		{403, "", `{"message":"Quota exceeded"}`, verdict{code: codes.PermissionDenied}},
		{403, "X-RateLimit-Remaining: 4999 | X-RateLimit-Reset: 1800000030", "", verdict{code: codes.PermissionDenied}},
		{403, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1800000030", "", throttled(30 * time.Second)},
		{403, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1700000000", "", throttled(0)},
		{403, "Retry-After: 60", "", throttled(time.Minute)},
		{403, "", `{"message":"You have exceeded a secondary rate limit. Please wait."}`, throttled(time.Minute)},
		{403, "", legacy("rateLimitExceeded"), throttled(0)},
		{403, "", legacy("userRateLimitExceeded"), throttled(0)},
		{403, "", legacy("dailyLimitExceeded"), spent(0)},
		{403, "", legacy("quotaExceeded"), spent(0)},

		{429, "", `{"error":{"type":"insufficient_quota","param":null,"code":"insufficient_quota"}}`, spent(0)},
		{429, "", `{"message":"You are being rate limited.","retry_after":64.57}`, throttled(64570 * time.Millisecond)},
		{429, "Retry-After: 2", googleError(retry53s), throttled(53 * time.Second)},
		{429, "", "\ufeff [" + googleError(`{"@type":"x/Odd","retryDelay":"99s"}`, "7", retry53s) + "]", throttled(53 * time.Second)},
		{429, "", strings.TrimSuffix(googleError(retry53s), "}]}}"), throttled(53 * time.Second)},
		{429, "", strings.Replace(googleError(retry53s), "53", "99999999999999", 1), throttled(forever)},
		{429, "", "<html>Per day</html>", throttled(0)},
		{429, "", "\x1f\x8b\x08\x00", throttled(0)},
		{429, "", strings.Repeat("[", 1<<20), throttled(0)},
	} {
		f := policy.FromHTTP(c.status, headers(c.header), []byte(c.body), now)
		assert.Equal(t, c.want, verdictOf(f), "%d %s %.200s", c.status, c.header, c.body)
		assert.Equal(t, c.status, f.HTTPStatus)
	}
}

func TestDailyAndZeroQuotasAreFinal(t *testing.T) {
	const minute = `{"quotaId":"ReadsPerMinute","quotaValue":"100"}`
	for _, c := range []struct {
		body  string
		quota policy.Quota
		cause string
	}{
		{googleError(violations(minute)), policy.Quota{Name: "ReadsPerMinute", Limit: 100, Period: time.Minute}, ""},
		{googleError(violations(`{"quotaId":"Reads"}`)), policy.Quota{Name: "Reads"}, ""},
		{googleError(retry53s, violations(minute+`,{"quota_id":"ReadsPerDay","quota_value":50},`+minute)), policy.Quota{Name: "ReadsPerDay", Limit: 50, Period: day}, "daily"},
		{googleError(errorInfo(`"quota_limit":"ReadsPerDay"`)), policy.Quota{Name: "ReadsPerDay", Period: day}, "daily"},
		{googleError(errorInfo(`"quota_limit":"R","quota_unit":"1/d/{project}","quota_limit_value":"5"`)), policy.Quota{Name: "R", Limit: 5, Period: day}, "daily"},
		{googleError(violations(`{"quotaId":"R"}`), errorInfo(`"quota_limit":"R","quota_unit":"1/min/{project}"`)), policy.Quota{Name: "R", Period: time.Minute}, ""},
		{googleError(violations(`{"quotaId":"R","quotaValue":"0"}`)), policy.Quota{Name: "R"}, "zero"},
		{googleError(errorInfo(`"quota_limit_value":"0"`)), policy.Quota{}, "zero"},
		{strings.Replace(googleError(violations(`{"quotaId":"R"}`)), "details.", "metric: x, limit: 0, model: y", 1), policy.Quota{Name: "R"}, "zero"},
	} {
		f := policy.FromHTTP(429, nil, []byte(c.body), now)
		assert.Equal(t, c.quota, f.Quota, c.body)
		assert.Equal(t, c.cause != "", f.Final, c.body)
		assert.Equal(t, f.Final, f.Advice != "", c.body)
		assert.Contains(t, f.Cause, c.cause, c.body)
	}
}

func TestQuotaNameIsShortAndPrintable(t *testing.T) {
	body := googleError(violations(`{"quotaId":"a\n\u001b\u202eb` + strings.Repeat("é", 500) + `"}`))
	name := policy.FromHTTP(429, nil, []byte(body), now).Quota.Name
	assert.Regexp(t, "^abé+$", name)
	assert.True(t, len(name) <= 128 && utf8.ValidString(name), name)
}

func TestResponseErrorKeepsTheBodyAndPrintsOnlyTheStatus(t *testing.T) {
	f := policy.FromHTTP(429, headers("Retry-After: 3"), []byte("SECRET"), now)
	require.EqualError(t, f.Err, "HTTP 429 Too Many Requests")
	assert.Equal(t, &policy.ResponseError{StatusCode: 429, Header: headers("Retry-After: 3"), Body: []byte("SECRET")}, f.Err)
	assert.Equal(t, verdictOf(f), verdictOf(policy.FromError(fmt.Errorf("get: %w", f.Err))))
}

func TestOnlyStatusesThatMayBeRetriedNeedTheBody(t *testing.T) {
	var need []int
	for status := range 1000 {
		if policy.NeedsBody(status) {
			need = append(need, status)
		}
	}
	assert.Equal(t, []int{400, 403, 408, 421, 425, 429, 500, 502, 503, 504, 520, 521, 522, 523, 524, 529}, need)
}

func BenchmarkFromHTTP(b *testing.B) {
	for name, body := range map[string][]byte{
		"empty":  nil,
		"google": []byte(googleError(retry53s, violations(`{"quotaId":"ReadsPerMinute","quotaValue":"100"}`))),
		"html":   []byte(strings.Repeat("<p>Service busy</p>", 4000)),
		"dense":  []byte("[" + strings.Repeat("1,", 32<<10)),
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				policy.FromHTTP(429, nil, body, now)
			}
		})
	}
}
