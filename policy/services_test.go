package policy_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/textproto"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

func TestWhatServicesSay(t *testing.T) {
	const tokens = "X-RateLimit-Limit-Tokens: 30000 | X-RateLimit-Reset-Tokens: 45s | X-RateLimit-Remaining-Tokens: "
	for _, c := range []struct {
		status       int
		header, body string
		want         verdict
	}{
		{400, "", `<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>`, throttled(0)},
		{400, "X-Amzn-ErrorType: LimitExceededException:http://internal/", "", throttled(0)},
		{400, "X-Amzn-Query-Error: RequestThrottled;Sender | X-Amz-Retry-After: 1500", "", throttled(1500 * time.Millisecond)},
		{400, "", `<?xml version="1.0"?><Error><Code>RequestTimeout</Code></Error>`, verdict{code: codes.DeadlineExceeded}},
		{503, "", `<Error><Code>SlowDown</Code></Error>`, verdict{code: codes.ResourceExhausted}},
		{400, "", `{"error":"slow_down"}`, verdict{code: codes.InvalidArgument}},
		{400, "", `<html><Code>Throttling</Code>`, verdict{code: codes.InvalidArgument}},

		{409, "Stripe-Should-Retry: true", "", verdict{code: codes.Aborted, fate: policy.Refused}},
		{503, "Stripe-Should-Retry: false", "", verdict{code: codes.Unavailable, final: true}},
		{521, "", "", verdict{code: codes.Unavailable}},
		{524, "", "", verdict{code: codes.DeadlineExceeded}},
		{526, "", "", verdict{code: codes.Internal}},

		{429, "", `{"ok":false,"error_code":429,"parameters":{"retry_after":35}}`, throttled(35 * time.Second)},
		{429, "", `{"kind":"Status","details":{"retryAfterSeconds":8},"code":429}`, throttled(8 * time.Second)},
		{429, "", `{"error":{"message":"Please retry after 6 seconds."}}`, throttled(6 * time.Second)},
		{429, "RateLimit-Remaining: 0;w=21600 | RateLimit-Limit: 100;w=21600", "", throttled(6 * time.Hour)},
		{429, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 1800000009 | X-RateLimit-Reset-After: 2.5", "", throttled(2500 * time.Millisecond)},
		{429, `Retry-After: 1 | RateLimit: "p";r=0;t=60`, "", throttled(time.Second)},
		{429, `Retry-After: 0 | RateLimit: "p";r=0;t=60`, "", throttled(0)},
		{429, `Age: 30 | RateLimit: "p";r=0;t=60`, "", throttled(0)},

		{429, tokens + "900", "", throttled(45 * time.Second)},
		{429, tokens + "29000", "", throttled(0)},
		{429, tokens + "900 | Retry-After: 2", "", throttled(2 * time.Second)},
		{429, tokens + "900", `{"error":{"message":"Limit 30000, Used 29100, Requested 2400. Please try again in 3s."}}`, throttled(3 * time.Second)},
		{429, "", `{"error":{"message":"Limit 30000, Requested 35064."}}`, spent(0)},
		{429, "", `{"error":{"message":"Limit 30000, Requested 30000."}}`, throttled(0)},
		{503, tokens + "0", "", verdict{code: codes.Unavailable}},

		{200, "", `{"errors":[{"type":"RATE_LIMITED","message":"No."}]}`, throttled(0)},
		{200, "", `{"errors":[{"message":"You have exceeded a secondary rate limit."}]}`, throttled(time.Minute)},
		{200, "", `{"data":null,"errors":[{"extensions":{"code":"THROTTLED"}}]}`, verdict{code: codes.ResourceExhausted}},
		{200, "", `{"data":{"a":1},"errors":[{"type":"RATE_LIMITED"}]}`, verdict{}},
		{200, "X-RateLimit-Remaining: 0 | X-RateLimit-Reset: 9", `{"errors":[{"type":"NOT_FOUND"}]}`, verdict{}},
		{200, "", `{"type":"RATE_LIMITED"}`, verdict{}},
	} {
		assert.Equal(t, c.want, verdictOf(policy.FromHTTP(c.status, headers(c.header), []byte(c.body), now)), "%d %s %s", c.status, c.header, c.body)
	}
}

func TestCachedResponseStatesNoAllowance(t *testing.T) {
	const limits = `RateLimit: "p";r=0;t=60 | X-RateLimit-Remaining-Tokens: 0 | X-RateLimit-Reset-Tokens: 9s | `
	for mark, fresh := range map[string]bool{"Age: 0": true, "Age: 1": false, "X-From-Cache: 1": false} {
		_, stated := policy.ReadAllowance(headers(limits+mark), time.Now)
		assert.Equal(t, fresh, stated, mark)
		assert.Equal(t, fresh, policy.ReadBuckets(headers(limits+mark), time.Now) != nil, mark)
	}
}

func TestMethodNamedInAHeader(t *testing.T) {
	for target, want := range map[string]policy.Effect{
		"DynamoDB_20120810.BatchGetItem": policy.Read, "DynamoDB_20120810.Query": policy.Read, "Logs_20140328.DescribeLogGroups": policy.Read,
		"DynamoDB_20120810.PutItem": policy.Write, "AmazonSQS.ReceiveMessage": policy.Write, "Other.Scan": policy.Write, "GetItem": policy.Write,
	} {
		req, err := http.NewRequest(http.MethodPost, "http://127.0.0.1/", nil)
		require.NoError(t, err)
		req.Header.Set("X-Amz-Target", target)
		assert.Equal(t, want, policy.HTTPEffect(req, nil), target)
	}
}

type anyError struct{}

func (anyError) Error() string { return "failed" }

// These have the shapes of errors in SDKs that no test imports.
type (
	kubernetesError struct {
		anyError
		ErrStatus kubernetesStatus
	}
	kubernetesStatus struct {
		Status, Message string
		Details         *struct{ RetryAfterSeconds int32 }
		Code            int32
	}
	stripeError struct {
		anyError
		HTTPStatusCode int
		Code           string
	}
	slackError struct {
		anyError
		RetryAfter time.Duration
	}
	mysqlError struct {
		anyError
		SQLState [5]byte
	}
	responseError struct {
		anyError
		Response *http.Response
	}
	halfMadeError struct {
		anyError
		resp *http.Response
	}
)

type domainError string

func (domainError) Error() string  { return "failed" }
func (e domainError) Code() string { return string(e) }

func (e halfMadeError) StatusCode() int { return e.resp.StatusCode }

func TestErrorsAreReadByTheirShape(t *testing.T) {
	for i, c := range []struct {
		err  error
		want verdict
	}{
		{&kubernetesError{ErrStatus: kubernetesStatus{Code: 404}}, verdict{code: codes.NotFound}},
		{&kubernetesError{ErrStatus: kubernetesStatus{Code: 429, Details: &struct{ RetryAfterSeconds int32 }{4}}}, throttled(4 * time.Second)},
		{&stripeError{HTTPStatusCode: 402, Code: "card_declined"}, verdict{code: codes.FailedPrecondition}},
		{&stripeError{HTTPStatusCode: 400, Code: "rate_limit"}, throttled(0)},
		{domainError("not_found"), verdict{code: codes.NotFound}},
		{&slackError{RetryAfter: time.Minute}, verdict{code: codes.ResourceExhausted, wait: time.Minute}},
		{&mysqlError{SQLState: [5]byte([]byte("23000"))}, verdict{code: codes.FailedPrecondition}},
	} {
		assert.Equal(t, c.want, verdictOf(policy.FromError(fmt.Errorf("call: %w", c.err))), "case %d", i)
	}
	assert.True(t, policy.FromError(&kubernetesError{ErrStatus: kubernetesStatus{Code: 409, Message: "pods: the object has been modified"}}).RolledBack)
	assert.False(t, policy.FromError(&kubernetesError{ErrStatus: kubernetesStatus{Code: 409, Message: "already exists"}}).RolledBack)

	for i, err := range []error{
		&textproto.Error{Code: 450}, &mysqlError{SQLState: [5]byte([]byte("HY000"))}, &stripeError{}, &slackError{}, halfMadeError{},
		&responseError{}, &responseError{Response: &http.Response{StatusCode: http.StatusOK}}, errors.New("HTTP 400"),
		domainError("internal"), domainError("E42"),
	} {
		assert.True(t, policy.FromError(err).Unrecognized, "case %d", i)
	}
}

func TestReadingAnErrorLeavesItsBodyUnread(t *testing.T) {
	body := io.NopCloser(strings.NewReader("on the wire"))
	require.Equal(t, codes.Unavailable, policy.FromError(&responseError{Response: &http.Response{StatusCode: http.StatusBadGateway, Body: body}}).Code)
	left, err := io.ReadAll(body)
	require.NoError(t, err)
	assert.Equal(t, "on the wire", string(left))
}
