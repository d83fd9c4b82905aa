package sdks_test

import (
	"encoding/base64"
	"net/http"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/retry/retry/retrytest"
)

// answer is what a server says to every request, and what should come of that.
type answer struct {
	name string
	step retrytest.Step
	want outcome
	// underDo is set where Do alone differs, as it repeats writes and an SDK may drop the headers.
	underDo outcome
	// why is the vendor's word, or the reason, where the SDK's own retries do otherwise.
	why string
}

func reply(status int, body string, header ...string) retrytest.Step {
	h := http.Header{"Content-Type": {"application/json"}}
	for i := 0; i < len(header); i += 2 {
		h.Set(header[i], header[i+1])
	}
	return retrytest.Step{Status: status, Body: body, Header: h}
}

var (
	once   = outcome{requests: 1}
	thrice = outcome{requests: 3}
	seven  = outcome{requests: 7}
)

func after(seconds int) outcome { return outcome{7, seconds} }

func openAIError(code, message string) string {
	return `{"error":{"code":"` + code + `","message":"` + message + `","type":"error","param":null}}`
}

func anthropicError(kind string) string {
	return `{"type":"error","error":{"type":"` + kind + `","message":"No."}}`
}

func geminiQuota(id string) string {
	return `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","message":"You exceeded your current quota.","details":[` +
		`{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[{"quotaId":"` + id + `","quotaValue":"50"}]},` +
		`{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"38s"}]}}`
}

func dynamoDBError(kind string) string {
	return `{"__type":"com.amazonaws.dynamodb.v20120810#` + kind + `","message":"No."}`
}

func connectRetryInfo(wait time.Duration) string {
	encoded, _ := proto.Marshal(&errdetails.RetryInfo{RetryDelay: durationpb.New(wait)})
	return `{"code":"resource_exhausted","details":[{"type":"google.rpc.RetryInfo","value":"` + base64.RawStdEncoding.EncodeToString(encoded) + `"}]}`
}

const (
	secondaryLimit = `{"message":"You have exceeded a secondary rate limit. Please wait a few minutes before you try again.",` +
		`"documentation_url":"https://docs.github.com/rest/overview/rate-limits-for-the-rest-api#about-secondary-rate-limits"}`
	date = "Fri, 15 Jan 2027 08:00:00 GMT"

	whyReset  = "The reset is when the limit refills"
	whyAWrite = "The write may have run"
	why500    = "A 500 is more often a bug than a passing fault"
)

var sdks = []struct {
	name    string
	client  newClient
	answers []answer
}{
	{"openai-go", openAIChat, []answer{
		{name: "400", step: reply(400, openAIError("invalid_value", "No.")), want: once},
		{name: "401", step: reply(401, openAIError("invalid_api_key", "No.")), want: once},
		{name: "400, `x-should-retry: true`", step: reply(400, openAIError("", ""), "X-Should-Retry", "true"), want: seven},
		{name: "409", step: reply(409, openAIError("", ""), "Openai-Version", "2020-10-01"), want: seven},
		{name: "429, `retry-after-ms: 20000`", step: reply(429, openAIError("rate_limit_exceeded", ""), "Retry-After-Ms", "20000"), want: after(20)},
		{name: "429, requests reset in 1m30s", want: after(90), why: whyReset, step: reply(429, openAIError("rate_limit_exceeded", ""),
			"X-Ratelimit-Limit-Requests", "3", "X-Ratelimit-Remaining-Requests", "0", "X-Ratelimit-Reset-Requests", "1m30s",
			"X-Ratelimit-Limit-Tokens", "30000", "X-Ratelimit-Remaining-Tokens", "29000", "X-Ratelimit-Reset-Tokens", "4m")},
		{name: "429, tokens reset in 45s", want: after(45), why: whyReset, step: reply(429, openAIError("rate_limit_exceeded", ""),
			"X-Ratelimit-Limit-Requests", "500", "X-Ratelimit-Remaining-Requests", "12", "X-Ratelimit-Reset-Requests", "4m",
			"X-Ratelimit-Limit-Tokens", "30000", "X-Ratelimit-Remaining-Tokens", "900", "X-Ratelimit-Reset-Tokens", "45s")},
		{
			name: "429, \"try again in 12s\"", want: after(12), why: "The message states the wait",
			step: reply(429, openAIError("rate_limit_exceeded", "Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 7000. Please try again in 12s.")),
		},
		{
			name: "429, request over the limit", want: once, why: "The message says to send fewer tokens",
			step: reply(429, openAIError("rate_limit_exceeded", "Request too large on tokens per min (TPM): Limit 30000, Requested 35064.")),
		},
		{name: "429, `insufficient_quota`", step: reply(429, openAIError("insufficient_quota", "")), want: once, why: "The credit is spent"},
		{name: "500", step: reply(500, openAIError("server_error", "")), want: thrice},
		{name: "503, `x-should-retry: false`", step: reply(503, openAIError("", ""), "X-Should-Retry", "false"), want: once},
	}},
	{"anthropic-sdk-go", anthropicMessage, []answer{
		{name: "400", step: reply(400, anthropicError("invalid_request_error")), want: once},
		{name: "401", step: reply(401, anthropicError("authentication_error")), want: once},
		{name: "429, `retry-after: 20`", step: reply(429, anthropicError("rate_limit_error"), "Retry-After", "20"), want: after(20)},
		{name: "429, input tokens reset in 50 s", want: after(50), why: whyReset, step: reply(429, anthropicError("rate_limit_error"), "Date", date,
			"Anthropic-Ratelimit-Requests-Limit", "50", "Anthropic-Ratelimit-Requests-Remaining", "49", "Anthropic-Ratelimit-Requests-Reset", "2027-01-15T08:00:01Z",
			"Anthropic-Ratelimit-Input-Tokens-Limit", "30000", "Anthropic-Ratelimit-Input-Tokens-Remaining", "0",
			"Anthropic-Ratelimit-Input-Tokens-Reset", "2027-01-15T08:00:50Z")},
		{name: "500", step: reply(500, anthropicError("api_error")), want: thrice},
		{name: "529", step: reply(529, anthropicError("overloaded_error")), want: seven},
	}},
	{"genai", geminiContent, []answer{
		{name: "400", step: reply(400, `{"error":{"code":400,"status":"INVALID_ARGUMENT"}}`), want: once},
		{name: "401", step: reply(401, `{"error":{"code":401,"status":"UNAUTHENTICATED"}}`), want: once},
		{name: "429, `retryDelay` of 38s", step: reply(429, geminiQuota("RequestsPerMinute")), want: after(38), why: "RetryInfo is a minimum"},
		{name: "429, daily quota", step: reply(429, geminiQuota("RequestsPerDay")), want: once, why: "It refills the next day"},
		{name: "429, `Retry-After: 3600`", step: reply(429, "slow down", "Retry-After", "3600"), want: once, underDo: seven, why: "The wait is too long to sit out"},
		{name: "500", step: reply(500, `{"error":{"code":500,"status":"INTERNAL"}}`), want: thrice, why: why500},
		{name: "503", step: reply(503, `{"error":{"code":503,"status":"UNAVAILABLE"}}`), want: seven},
	}},
	{"go-github", gitHubRepository, []answer{
		{name: "401", step: reply(401, `{"message":"Bad credentials"}`), want: once},
		{name: "403", step: reply(403, `{"message":"Resource not accessible by integration"}`), want: once},
		{name: "404", step: reply(404, `{"message":"Not Found"}`), want: once},
		{name: "403, limit resets in 40 s", want: after(40), why: "GitHub says to retry after the reset", step: reply(403, `{"message":"API rate limit exceeded"}`,
			"Date", "Sat, 01 Jan 2000 00:00:00 GMT", "X-Ratelimit-Limit", "30", "X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", "946684840")},
		{name: "403, secondary limit, `Retry-After: 30`", step: reply(403, secondaryLimit, "Retry-After", "30"), want: after(30), why: "GitHub says to retry after that"},
		{name: "403, secondary limit", step: reply(403, secondaryLimit), want: after(60), why: "GitHub says to wait a minute"},
		{name: "502", step: reply(502, ""), want: seven, why: "A read is safe to repeat"},
	}},
	{"connect-go, a read", connectTo("/shop.Orders/GetOrder"), []answer{
		{name: "`invalid_argument`", step: reply(400, `{"code":"invalid_argument"}`), want: once},
		{name: "`unauthenticated`", step: reply(401, `{"code":"unauthenticated"}`), want: once},
		{name: "`internal`", step: reply(500, `{"code":"internal"}`), want: once},
		{name: "`unknown`", step: reply(500, `{"code":"unknown","message":"No."}`), want: once},
		{name: "`unavailable`", step: reply(503, `{"code":"unavailable"}`), want: seven, why: "The code means to try later"},
		{name: "`resource_exhausted`, RetryInfo of 9 s", step: reply(429, connectRetryInfo(9*time.Second)), want: after(9), why: "RetryInfo is a minimum"},
		{name: "a proxy's 429, `Retry-After: 20`", step: reply(429, "slow down", "Retry-After", "20"), want: after(20), underDo: seven, why: "The header invites a retry"},
		{name: "a proxy's 500", step: reply(500, "oops"), want: thrice, why: "A read is safe to repeat"},
	}},
	{"Twirp, a write", twirpMakeHat, []answer{
		{name: "`malformed`", step: reply(400, `{"code":"malformed","msg":"No."}`), want: once},
		{name: "`unauthenticated`", step: reply(401, `{"code":"unauthenticated","msg":"No."}`), want: once},
		{name: "`internal`", step: reply(500, `{"code":"internal","msg":"No."}`), want: once},
		{name: "`unavailable`", step: reply(503, `{"code":"unavailable","msg":"No."}`), want: once, underDo: seven},
		{
			name: "`resource_exhausted`, `retry_after` of 15s", want: after(15), why: "A rate limit stopped it",
			step: reply(429, `{"code":"resource_exhausted","msg":"No.","meta":{"retry_after":"15s"}}`),
		},
		{name: "a proxy's 429", step: reply(429, "slow down"), want: seven, why: "A rate limit stopped it"},
	}},
	{"AWS, GetItem", dynamoDBGet, []answer{
		{name: "400, `ValidationException`", step: reply(400, dynamoDBError("ValidationException")), want: once},
		{name: "400, `UnrecognizedClientException`", step: reply(400, dynamoDBError("UnrecognizedClientException")), want: once},
		{name: "400, `ThrottlingException`", step: reply(400, dynamoDBError("ThrottlingException")), want: seven},
		{name: "400, `RequestTimeoutException`", step: reply(400, dynamoDBError("RequestTimeoutException")), want: seven},
		{name: "500", step: reply(500, dynamoDBError("InternalServerError")), want: thrice, why: why500},
		{name: "503", step: reply(503, dynamoDBError("ServiceUnavailable")), want: seven},
	}},
	{"AWS, UpdateItem", dynamoDBUpdate, []answer{
		{name: "400, `ProvisionedThroughputExceededException`", step: reply(400, dynamoDBError("ProvisionedThroughputExceededException")), want: seven},
		{name: "400, `ConditionalCheckFailedException`", step: reply(400, dynamoDBError("ConditionalCheckFailedException")), want: once},
		{name: "500", step: reply(500, dynamoDBError("InternalServerError")), want: once, underDo: thrice, why: whyAWrite},
	}},
	{"azcore", azureGet, []answer{
		{name: "400", step: reply(400, `{"error":{"code":"InvalidInput"}}`), want: once},
		{name: "401", step: reply(401, `{"error":{"code":"InvalidAuthenticationInfo"}}`), want: once},
		{name: "429, `x-ms-retry-after-ms: 7000`", step: reply(429, "{}", "X-Ms-Retry-After-Ms", "7000"), want: after(7)},
		{name: "429, `Retry-After: 90`", step: reply(429, "{}", "Retry-After", "90"), want: after(90), why: "The header invites a retry"},
		{name: "500", step: reply(500, "{}", "X-Ms-Error-Code", "OperationTimedOut"), want: thrice, why: why500},
		{name: "503", step: reply(503, "{}", "X-Ms-Error-Code", "ServerBusy"), want: seven},
	}},
}
