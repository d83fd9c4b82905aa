package policy_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

func TestJSONRPCErrorsAreToldApart(t *testing.T) {
	for _, c := range []struct {
		code          int64
		message, data string
		want          verdict
	}{
		{-32602, "rate limit exceeded is not a valid topic", "", verdict{code: codes.InvalidArgument}},
		{-32700, "", "", verdict{code: codes.InvalidArgument}},
		{-32600, "", "", verdict{code: codes.InvalidArgument}},
		{-32601, "", "", verdict{code: codes.Unimplemented}},
		{-32603, "Internal error", "", verdict{code: codes.Internal}},
		{-32002, "Resource not found", `{"uri":"file:///a"}`, verdict{code: codes.NotFound}},
		{-32001, "Request timed out", "", verdict{code: codes.DeadlineExceeded}},
		{-32001, "Unauthorized", "", verdict{code: codes.Unauthenticated}},
		{-32001, "Session not found", "", verdict{code: codes.Unknown}},
		{-32001, "Rate limit exceeded", "", throttled(0)},
		{-32000, "Connection closed", "", lost},
		{-32005, "rejected by transport", "", verdict{code: codes.Unknown}},
		{-32029, "Too many requests", `{"retryAfter":30}`, throttled(30 * time.Second)},
		{-32000, "slow down", `{"code":"rate_limited","retry_after_ms":250}`, throttled(250 * time.Millisecond)},
		{-32000, "no", `{"status":429,"retryable":false}`, spent(0)},
		{-32000, "no", `{"statusCode":403}`, verdict{code: codes.PermissionDenied}},
		{-32603, "Internal error", googleError(retry53s), throttled(53 * time.Second)},
		{-32603, "Internal error", `"Rate limit exceeded"`, verdict{code: codes.ResourceExhausted}},
		{-32603, googleError(retry53s, violations(`{"quotaId":"AnswersPerDay"}`)), "", spent(53 * time.Second)},
		{429, "", "", throttled(0)},
		{503, "", "", lost},
	} {
		f := policy.FromJSONRPC(c.code, c.message, []byte(c.data))
		assert.Equal(t, c.want, verdictOf(f), "%d %s %s", c.code, c.message, c.data)
		assert.True(t, f.Err == nil && !f.Unrecognized)
	}
}

func TestToolErrorsAreToldApart(t *testing.T) {
	midway := verdict{code: codes.ResourceExhausted}
	for text, want := range map[string]verdict{
		"Rate limit exceeded":                                                   throttled(0),
		"Error: 429 Too Many Requests":                                          throttled(0),
		"GitHub API rate limit exceeded. Retry after 2 minutes":                 throttled(2 * time.Minute),
		"You are being rate limited, try again in 1m30s":                        throttled(90 * time.Second),
		"Rate limit reached. Try again in 250ms. Pay for a higher daily quota.": throttled(250 * time.Millisecond),
		"RESOURCE_EXHAUSTED: 10 requests per minute. Retry-After: 7":            throttled(7 * time.Second),
		"Quota exceeded: 10 per minute and 50 per day":                          throttled(0),
		"Quota exceeded for quota metric 'Answers' and limit 'Answers per day'": spent(0),
		"Daily quota exceeded, retry in 5s":                                     spent(5 * time.Second),
		"Monthly usage limit reached":                                           spent(0),
		"HTTP 429: " + googleError(retry53s):                                    throttled(53 * time.Second),
		"[" + googleError(violations(`{"quotaId":"AnswersPerDay"}`)) + "]":      spent(0),
		`{"error":"Rate limit exceeded"}`:                                       throttled(0),
		"403 Forbidden: API rate limit exceeded":                                throttled(0),

		"HTTP 502: " + googleError():                                  midway,
		"notify team: rate limit exceeded":                            midway,
		"Rate limit exceeded after creating the branch":               midway,
		"Imported 3 of 5 rows. Too many requests":                     midway,
		"Error executing tool post: " + googleError():                 midway,
		"rpc error: code = ResourceExhausted desc = no":               midway,
		"Error calling tool 'a': Request failed with status code 429": midway,

		"Service temporarily unavailable":        lost,
		"Request timed out after 30s":            {code: codes.DeadlineExceeded},
		"Invalid arguments: rate limit exceeded": {code: codes.InvalidArgument},
		"HTTP 400: bad value " + googleError():   {code: codes.InvalidArgument},
		`validating "arguments": missing "q"`:    {code: codes.InvalidArgument},
		"The caller does not have permission":    {code: codes.PermissionDenied},
		"API key not valid. Pass a valid key.":   {code: codes.Unauthenticated},
	} {
		assert.Equal(t, want, verdictOf(policy.FromToolResult(text, nil)), text)
	}
	assert.Equal(t, throttled(53*time.Second), verdictOf(policy.FromToolResult("failed", []byte(googleError(retry53s)))))
}

func TestOrdinaryToolErrorsAreNotRetried(t *testing.T) {
	ordinary := policy.Failure{Code: codes.Unknown}
	for _, text := range []string{
		"", "limit must be at most 20", "Page limit exceeded", "Disk quota exceeded", "Order 429 is closed", "429 rows are stale",
		"The rate limit field must be a number", "Command timed out after 30s", "Seat 12A is unavailable",
		`No results for "rate limit exceeded"`, "No results for: rate limit exceeded", `"Rate limit exceeded" is not a title`,
		`Cannot translate "Error: too many requests"`, "Cannot translate 'Error: too many requests'",
		"Could not parse " + googleError(), "Unknown topic: service unavailable", "Exit code 1\nRate limit exceeded",
		`{"error":"bad seat","data":{"status":"unavailable"}}`,
		strings.Repeat("log\n", 100) + "Rate limit exceeded",
	} {
		assert.Equal(t, ordinary, policy.FromToolResult(text, nil), text)
	}
}
