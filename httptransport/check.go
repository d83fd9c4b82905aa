package httptransport

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/policy"
)

// CheckResponse returns nil if resp's status is below 400, and otherwise a
// [*retry.Error] with the code, the advice, any stated wait and any quota named.
// It wraps a [*policy.ResponseError] that has the start of the body.
//
// For a response from a [Transport] the error also says how many attempts were
// made and why they stopped. One from elsewhere counts as a single attempt.
//
// CheckResponse reads at most 64 KiB of the body, for at most 2 s, and leaves
// all of it to be read. It reads none of a response that announces trailers. The
// caller must still close the body.
func CheckResponse(resp *http.Response) error {
	if resp == nil {
		return errors.New("httptransport: CheckResponse was given no response")
	}
	if !isFailure(resp) {
		return nil
	}
	verdict := verdictOn(resp, nil)
	if verdict != nil {
		if seen, ok := errors.AsType[*policy.ResponseError](verdict.Err); !ok || len(seen.Body) > 0 {
			return verdict
		}
	}

	var head []byte
	if len(resp.Trailer) == 0 { // A read that outlasts the peek would write to the caller's Trailer.
		head = peek(context.Background(), resp, errorPeek).head
	}
	failure := delivery.Explain(readFailure(resp, head, time.Now()))
	if verdict == nil {
		reason := retry.AttemptsSpent
		if failure.Final || policy.Lookup(failure.Code).Action == policy.Stop {
			reason = retry.NotRetryable
		}
		return &retry.Error{Failure: failure, Attempts: 1, Reason: reason}
	}

	// The transport did not read the body, which may give a more precise code.
	detailed := *verdict
	if bare := readFailure(resp, nil, time.Now()); verdict.Code == bare.Code && failure.Code != bare.Code {
		detailed.Code, detailed.Cause, detailed.Advice = failure.Code, failure.Cause, failure.Advice
	}
	detailed.Err = failure.Err
	return &detailed
}
