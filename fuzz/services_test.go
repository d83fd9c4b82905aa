package fuzz_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

func graphQLEffect(contentType string, body []byte) policy.Effect {
	req := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: "/graphql"}, Header: http.Header{"Content-Type": {contentType}}}
	return policy.HTTPEffect(req, func() []byte { return body })
}

func FuzzGraphQLRequest(f *testing.F) {
	for _, document := range []string{"{ a }", `query Q($v: [I] = {x: "}"}) { a }`, "# {\nfragment F on T { a } { ...F }", `{ a(t: """ \""" """) }`, "mutation { a }"} {
		f.Add(document)
	}
	f.Fuzz(func(t *testing.T, document string) {
		graphQLEffect("application/json", []byte(document))
		require.Equal(t, policy.Write, graphQLEffect("application/graphql", []byte("mutation { pay }\n"+document)))
		if graphQLEffect("application/graphql", []byte(document)) == policy.Read {
			require.Equal(t, policy.Write, graphQLEffect("application/graphql", []byte(document+"\nmutation { pay }")), "a query hides nothing after it")
		}
		quoted, err := json.Marshal(document)
		require.NoError(t, err)
		require.Equal(t, policy.Read, graphQLEffect("application/graphql", []byte("{ a(text: "+string(quoted)+") }")), "a string decides nothing")
	})
}

func FuzzMethodName(f *testing.F) {
	for _, name := range []string{"GetItem", "Listen", "BatchGet_x", "GetOrCreate", "LISTAnd", "describe-é", ""} {
		f.Add(name)
	}
	opensAsRead := regexp.MustCompile(`(?i)^(batch[_-]*)?(get|list|search|describe|lookup)`)
	f.Fuzz(func(t *testing.T, name string) {
		post := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: name}, Header: http.Header{"X-Amz-Target": {name}}}
		policy.HTTPEffect(post, func() []byte { return nil })
		if strings.Contains(name, "/") {
			return
		}
		if policy.RPCEffect("/shop.Orders/"+name) == policy.Read {
			require.Regexp(t, opensAsRead, name)
		}
		require.Equal(t, policy.Write, policy.RPCEffect("/shop.Orders/Create"+name))
		require.Equal(t, policy.Write, policy.RPCEffect("/shop.Orders/Get"+name+"xOrCreate"))
	})
}

func FuzzGraphQLAnswer(f *testing.F) {
	f.Add(`[{"type":"RATE_LIMITED"}]`)
	f.Add(`[{"message":"a secondary rate limit","extensions":{"retryAfter":1e99}}]`)
	f.Fuzz(func(t *testing.T, errs string) {
		if got := policy.FromHTTP(http.StatusOK, nil, []byte(`{"errors":`+errs+`}`), now); got.Code != codes.OK {
			requireSound(t, got)
			require.Equal(t, codes.ResourceExhausted, got.Code)
		}
		require.Equal(t, codes.OK, policy.FromHTTP(http.StatusOK, nil, []byte(`{"data":{"id":1},"errors":`+errs+`}`), now).Code, "data is never dropped")
	})
}

func FuzzBuckets(f *testing.F) {
	f.Add("30000", "900", "1m30s", "Limit 30000, Requested 35064")
	f.Add("0", "1e400", "2027-01-15T08:00:50Z", "try again in 1h5m3s")
	f.Fuzz(func(t *testing.T, limit, remaining, reset, message string) {
		header := http.Header{
			"X-Ratelimit-Limit-Tokens": {limit}, "X-Ratelimit-Remaining-Tokens": {remaining}, "X-Ratelimit-Reset-Tokens": {reset},
			"Anthropic-Ratelimit-Requests-Limit": {remaining}, "Anthropic-Ratelimit-Requests-Remaining": {limit}, "Anthropic-Ratelimit-Requests-Reset": {reset},
		}
		for _, a := range policy.ReadBuckets(header, func() time.Time { return now }) {
			requireSoundQuota(t, a.Quota)
			require.True(t, a.Remaining >= 0 && a.Reset > 0 && a.Kind != policy.RequestWindow, "%+v", a)
		}
		requireSound(t, policy.FromHTTP(http.StatusTooManyRequests, header, []byte(`{"message":`+strconv.Quote(message)+`}`), now))
	})
}

func FuzzErrorCode(f *testing.F) {
	f.Add("<Error><Code>Throttling</Code>", "SlowDown:x;y")
	f.Add(`{"details":[{"type":"google.rpc.RetryInfo","value":"CgIICQ"}]}`, "")
	f.Fuzz(func(t *testing.T, body, code string) {
		for _, status := range []int{http.StatusBadRequest, http.StatusInternalServerError, http.StatusServiceUnavailable} {
			got := policy.FromHTTP(status, http.Header{"X-Amzn-Errortype": {code}}, []byte(body), now)
			requireSound(t, got)
			require.True(t, got.Fate == policy.FateUnknown || status == http.StatusBadRequest && got.Code == codes.ResourceExhausted, "%+v", got)
		}
	})
}

type sdkError struct {
	Code            int
	Status, Message string
	RetryAfter      int64
	state           string
}

func (sdkError) Error() string      { return "failed" }
func (e sdkError) SQLState() string { return e.state }

func FuzzErrorShape(f *testing.F) {
	f.Add(429, "RESOURCE_EXHAUSTED", googleError, int64(1<<62), "")
	f.Add(0, "", "\xff", int64(-1), "40001")
	f.Fuzz(func(t *testing.T, code int, status, message string, wait int64, state string) {
		if got := policy.FromError(sdkError{code, status, message, wait, state}); !got.Unrecognized {
			requireSound(t, got)
			require.True(t, got.Fate == policy.FateUnknown || got.HTTPStatus == code, "only a status can prove anything")
		}
	})
}

// FuzzResetDuration checks the durations in OpenAI's headers against time.ParseDuration.
func FuzzResetDuration(f *testing.F) {
	for _, reset := range []string{"1s", "6m0s", "20ms", "1h2m3.5s", ".5s", "1µs", "0s", "-1s", "2562047h", "1e3s"} {
		f.Add(reset)
	}
	f.Fuzz(func(t *testing.T, reset string) {
		header := http.Header{"X-Ratelimit-Limit-Tokens": {"100"}, "X-Ratelimit-Remaining-Tokens": {"0"}, "X-Ratelimit-Reset-Tokens": {reset}}
		var got time.Duration
		for _, a := range policy.ReadBuckets(header, func() time.Time { return now }) {
			got = max(got, a.Reset)
		}
		if want, err := time.ParseDuration(reset); err == nil {
			require.InDelta(t, max(want, time.Millisecond), got, 1+1e-12*float64(got))
		}
	})
}

// FuzzTokenError reads the text of an OAuth 2 client that got no token.
func FuzzTokenError(f *testing.F) {
	for _, reason := range []string{"503 Service Unavailable", "400 Bad Request", `Post "https://auth.test": EOF`, "x509: unknown authority", "4"} {
		f.Add(reason)
	}
	f.Fuzz(func(t *testing.T, reason string) {
		for text, passing := range map[string]bool{"503 ": true, "429 ": true, "400 ": false, "401 ": false} {
			got := policy.FromError(errors.New("oauth2: cannot fetch token: " + text + reason))
			require.Equal(t, passing, retried(got) && !got.Final, "%s%+v", text, got)
		}
		got := policy.FromError(errors.New("oauth2: cannot fetch token: " + reason))
		require.Equal(t, policy.NotSent, got.Fate, "%+v", got)
	})
}
