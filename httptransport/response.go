package httptransport

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/retry/retry"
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
// all of it to be read. The caller must still close it.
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

	failure := readFailure(resp, peek(context.Background(), resp).head, time.Now())
	row := policy.Lookup(failure.Code)
	failure.Cause, failure.Advice = cmp.Or(failure.Cause, row.Cause), cmp.Or(failure.Advice, row.Advice)
	if verdict == nil {
		reason := retry.AttemptsSpent
		if failure.Final || row.Action == policy.Stop {
			reason = retry.NotRetryable
		}
		return &retry.Error{Failure: failure, Attempts: 1, Reason: reason}
	}

	// The transport had no need of the body, which may yet give a finer code.
	detailed := *verdict
	if bare := readFailure(resp, nil, time.Now()); verdict.Code == bare.Code && failure.Code != bare.Code {
		detailed.Code, detailed.Cause, detailed.Advice = failure.Code, failure.Cause, failure.Advice
	}
	detailed.Err = failure.Err
	return &detailed
}

// verdict is the context of a failing response's Request. It says how the call ended.
type verdict struct {
	context.Context
	resp *http.Response
	err  *retry.Error
	by   *Transport
}

type verdictKey struct{}

func (v *verdict) Value(key any) any {
	if key == (verdictKey{}) {
		return v
	}
	return v.Context.Value(key)
}

// verdictOn returns the verdict on resp, if it has one that is not by except.
func verdictOn(resp *http.Response, except *Transport) *retry.Error {
	if resp.Request == nil {
		return nil
	}
	// A request that is sent again brings its old verdict along, as does a
	// response that a mock returns again.
	if v, ok := resp.Request.Context().Value(verdictKey{}).(*verdict); ok && v.resp == resp && v.by != except {
		return v.err
	}
	return nil
}

// handOver readies the last response for the caller of req. err is nil for a success.
func (x *exchange) handOver(resp *http.Response, req *http.Request, err error) {
	if err != nil {
		stopped, _ := errors.AsType[*retry.Error](err)
		resp.Request = cmp.Or(resp.Request, req).WithContext(&verdict{req.Context(), resp, stopped, x.transport})
	}
	// An upgraded connection no longer depends on a context, and must stay a writer.
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	if d := newDownload(x, resp); d != nil {
		resp.Body = d
	} else if release := x.call.Detach(); release != nil {
		resp.Body = &releasingBody{resp.Body, release}
	}
}

// releasingBody keeps the call's contexts alive until it ends or is closed.
type releasingBody struct {
	io.ReadCloser
	release context.CancelFunc
}

func (b *releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.release()
	}
	return n, err
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}
