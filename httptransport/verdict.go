package httptransport

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// verdict carries a call's retry.Error to CheckResponse, as the context of the failing response's Request.
type verdict struct {
	context.Context
	resp *http.Response
	by   *Transport
	// err is nil if the call took the fast path. It is then made on demand from status, as few callers ask.
	err    *retry.Error
	status int
	// request is resp.Request, kept here to save an allocation.
	request http.Request
}

func (t *Transport) attachVerdict(resp *http.Response, req *http.Request, err *retry.Error) {
	v := &verdict{Context: req.Context(), resp: resp, by: t, err: err, status: resp.StatusCode}
	v.request = *cmp.Or(resp.Request, req).WithContext(v)
	resp.Request = &v.request
}

func (v *verdict) result() *retry.Error {
	if v.err != nil {
		return v.err
	}
	// The headers said nothing, and the caller may have changed them since.
	failure := policy.FromHTTP(v.status, nil, nil, time.Time{})
	failure.Err = &policy.ResponseError{StatusCode: v.status, Header: v.resp.Header}
	err, _ := errors.AsType[*retry.Error](v.by.engine.Rejection(failure, false))
	return err
}

type verdictKey struct{}

func (v *verdict) Value(key any) any {
	if key == (verdictKey{}) {
		return v
	}
	return v.Context.Value(key)
}

// verdictOn returns how resp's call ended, unless the Transport except made that call.
func verdictOn(resp *http.Response, except *Transport) *retry.Error {
	if resp.Request == nil {
		return nil
	}
	// A request that is sent again brings its old verdict along, as does a
	// response that a mock returns again.
	if v, ok := resp.Request.Context().Value(verdictKey{}).(*verdict); ok && v.resp == resp && v.by != except {
		return v.result()
	}
	return nil
}
