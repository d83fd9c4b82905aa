package delivery

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// Describe reads the error of a RoundTripper.
func Describe(err error) *policy.Failure {
	f := policy.FromError(err)
	if f.Unrecognized {
		// Some errors are known only as those of an HTTP request.
		f = policy.FromError(&url.Error{Err: err})
		f.Err = err
	}
	return &f
}

// lackedToken reports whether req failed because a token could not be fetched
// for it. That request has a context of its own, so t has seen nothing.
func (t *Tracker) lackedToken(req *http.Request, err error) bool {
	for t.asked.Load()+t.got.Load() == 0 {
		failed, ok := errors.AsType[*url.Error](err)
		if !ok {
			break
		}
		if u, err := url.Parse(failed.URL); err == nil && u.Path != req.URL.Path && strings.HasSuffix(strings.TrimSuffix(u.Path, "/"), "token") {
			return true
		}
		err = failed.Err
	}
	return false
}

// CauseUnavailable replaces the table's cause for UNAVAILABLE, which blames the network, if the
// server itself answered.
const CauseUnavailable = "The server could not take the call"

// Explain fills in a missing Cause or Advice from the policy table.
func Explain(f policy.Failure) policy.Failure {
	row := policy.Lookup(f.Code)
	// An error's gRPC status alone does not show that a server sent it.
	if f.Code == codes.Unavailable && f.Answered && f.HTTPStatus != 0 {
		row.Cause = CauseUnavailable
	}
	f.Cause, f.Advice = cmp.Or(f.Cause, row.Cause), cmp.Or(f.Advice, row.Advice)
	return f
}
