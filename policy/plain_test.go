package policy_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/policy"
)

func TestAnOutagesBodyMeansTheSameWhetherOrNotItIsParsed(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var object func(depth int) string
	object = func(depth int) string {
		var members []string
		for range random.IntN(4) {
			value := pick(`503`, `"7"`, `"UNAVAILABLE"`, `"overloaded_error"`, `"server_error"`, `"Try again in 5s"`, `"é"`, `"a \"b\""`,
				`"RESOURCE_EXHAUSTED"`, `"a\/b#ThrottlingException"`, `"Slow Down"`, `"_timeout"`, `"NOT_FOUND"`, `"quota_exceeded"`,
				`[{"@type":"a/google.rpc.RetryInfo","retryDelay":"3s"}]`, `[{"@type":"a/google.rpc.QuotaFailure","violations":[{"quotaId":"q"}]}]`)
			if depth < 2 && random.IntN(3) == 0 {
				value = object(depth + 1)
			}
			members = append(members, fmt.Sprintf("%q:%s", pick("error", "code", "status", "__type", "message", "id", "Retry-After", "retry_after_ms", "details"), value))
		}
		return "{" + strings.Join(members, ",") + "}"
	}
	for range 5000 {
		status, body := []int{408, 421, 502, 503, 504, 524, 529}[random.IntN(7)], object(0)
		header := http.Header{pick("Date", "Server", "X-Amzn-Errortype", "Retry-After"): {pick("Throttling", "ServiceUnavailable", "2")}}
		// An escape could hide any word, so it forces the parse. After the object, it means nothing.
		got, want := policy.FromHTTP(status, header, []byte(body), time.Time{}), policy.FromHTTP(status, header, []byte(body+`\u`), time.Time{})
		got.Err, want.Err = nil, nil
		require.Equal(t, want, got, "%d %v %s", status, header, body)
	}
}

func TestAWordInEscapesIsStillRead(t *testing.T) {
	require.Equal(t, 3*time.Second, policy.FromHTTP(503, nil, []byte(`{"\u0072etry_after":3}`), time.Time{}).Wait)
}

func BenchmarkErrorBody(b *testing.B) {
	for _, c := range []struct {
		name   string
		status int
		body   string
	}{
		{"Google-503", 503, "{\n  \"error\": {\n    \"code\": 503,\n    \"message\": \"The model is overloaded. Please try again later.\",\n    \"status\": \"UNAVAILABLE\"\n  }\n}\n"},
		{"OpenAI-503", 503, `{"error":{"message":"The engine is currently overloaded, please try again later.","type":"server_error","param":null,"code":null}}`},
		{"Anthropic-529", 529, `{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"},"request_id":"req_011CSHoEeqs5C35K2UUqR7Fy"}`},
		{"AWS-503", 503, `{"__type":"com.amazon.coral.availability#ServiceUnavailableException","message":"Service is unavailable. Try again."}`},
		{"GitHub-504", 504, `{"message":"We couldn't respond to your request in time. Sorry about that. Please try resubmitting your request and contact us if the problem persists."}`},
		{"Google-503-wait", 503, `{"error":{"code":503,"message":"Try later.","status":"UNAVAILABLE","details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"3s"}]}}`},
		{"OpenAI-429", 429, `{"error":{"message":"Rate limit reached. Please try again in 12s.","type":"tokens","param":null,"code":"rate_limit_exceeded"}}`},
	} {
		b.Run(c.name, func(b *testing.B) {
			body := []byte(c.body)
			b.ReportAllocs()
			for b.Loop() {
				policy.FromHTTP(c.status, nil, body, time.Time{})
			}
		})
	}
}
