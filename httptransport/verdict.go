package httptransport

import (
	"context"
	"net/http"

	"github.com/retry/retry"
)

// verdict carries a call's retry.Error to CheckResponse, as the context of the failing response's Request.
type verdict struct {
	context.Context
	resp *http.Response
	err  *retry.Error
	by   *Transport
	// request is resp.Request, kept here to save an allocation.
	request http.Request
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
		return v.err
	}
	return nil
}
