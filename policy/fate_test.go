package policy_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/policy"
)

const envoyNeverConnected = "upstream connect error or disconnect/reset before headers. reset reason: remote connection failure"

func TestWhatAResponseProves(t *testing.T) {
	const exhausted = `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED"}}`
	const invitation = `{"error":{"details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"3s"}]}}`
	type response struct {
		status int
		header http.Header
		body   string
	}
	for want, responses := range map[policy.Fate][]response{
		policy.NotSent: {{status: 421}, {status: 425}},
		policy.Refused: {
			{status: 429}, {status: 529}, {429, nil, "connection refused"}, {403, nil, exhausted},
			{400, nil, `{"__type":"com.amazonaws.dynamodb.v20120810#ThrottlingException"}`},
			{400, http.Header{"X-Amzn-Errortype": {"ThrottlingException:http://internal.amazon.com/"}}, ""},
			{503, http.Header{"Retry-After": {"0"}}, ""},
			{503, http.Header{"Retry-After": {"Fri, 31 Dec 1999 23:59:59 GMT"}}, ""},
			{503, http.Header{"Retry-After-Ms": {"20"}}, ""},
			{500, http.Header{"X-Should-Retry": {"true"}}, ""},
			{502, http.Header{"Proxy-Status": {`edge; error=connection_refused`}}, ""},
			{503, http.Header{"Server": {"envoy"}}, envoyNeverConnected},
		},
		policy.FateUnknown: {
			{status: 408}, {status: 500}, {status: 502}, {status: 503}, {status: 504},
			{503, nil, exhausted}, {502, nil, exhausted}, {503, nil, invitation}, {400, nil, `{"message":"rate_limit must be a number"}`},
			{503, http.Header{"Retry-After": {"soon"}}, ""},
			{502, http.Header{"Retry-After": {"5"}}, ""},
			{504, http.Header{"Retry-After": {"5"}}, ""},
			{503, http.Header{"X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {"5"}}, ""},
			{429, http.Header{policy.PassedOnHeader: {"1"}}, ""},
			{421, http.Header{policy.PassedOnHeader: {"1"}}, ""},
			{503, http.Header{policy.PassedOnHeader: {"1"}, "Retry-After": {"1"}}, ""},
			{502, http.Header{"Proxy-Status": {`edge; error=connection_terminated`}}, ""},
			{503, http.Header{"Proxy-Status": {`inner; received-status=503, edge; error=connection_refused`}}, ""},
			{503, nil, envoyNeverConnected},
			{503, http.Header{"Server": {"envoy"}, "X-Envoy-Upstream-Service-Time": {"4"}}, envoyNeverConnected},
			{503, http.Header{"Server": {"envoy"}}, envoyText},
		},
	} {
		for _, r := range responses {
			assert.Equal(t, want, policy.FromHTTP(r.status, r.header, []byte(r.body), time.Now()).Fate, r)
		}
	}
}
