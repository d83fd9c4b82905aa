// Package policy says what a failure means. It turns an HTTP response, a gRPC status, a network
// error or an SDK's error into a [Failure], which is the same for every protocol:
//
//	failure := policy.FromError(err)
//	row := policy.Lookup(failure.Code)
//	fmt.Println(row.Name(), row.Action, failure.Wait) // RESOURCE_EXHAUSTED retry 10s
//
// A Failure's Code says whether a retry can help: [Table] has an [Action] for each code. Its
// [Fate], with the call's [Effect], says whether a retry is safe.
//
// Package retry and its adapters do all of this for you. You need this package to change an action,
// to write a Config.Classify, or to write an adapter.
package policy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"text/tabwriter"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/enum"
)

// Action is what to do about a failure.
type Action uint8

const (
	// Stop returns the failure to the caller.
	Stop Action = iota
	// Retry tries again after a backoff.
	Retry
	// RetryLonger is Retry with the attempt timeout doubled, if one is set.
	RetryLonger
)

// String returns the action in words.
func (a Action) String() string { return enum.Name(a, "stop", "retry", "retry with a longer timeout") }

// Row says what a failure with one code usually means, and what to do about it.
type Row struct {
	Code codes.Code
	// HTTPStatus is the status that google.rpc.Code pairs with Code.
	HTTPStatus int
	// Cause is the likely cause, and Advice is what a person can do about it.
	Cause  string
	Action Action
	Advice string
}

// Name returns the code as specifications spell it, such as NOT_FOUND.
func (r Row) Name() string { return code.Code(r.Code).String() } //nolint:gosec // Any value prints.

// Rows is a table with a Row for each code.
type Rows []Row

// String lays the table out in columns.
func (rows Rows) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "CODE\tHTTP\tLIKELY CAUSE\tACTION\tADVICE")
	for _, r := range rows {
		fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\n", r.Name(), r.HTTPStatus, r.Cause, r.Action, r.Advice)
	}
	_ = w.Flush() // A strings.Builder never fails.
	return text.String()
}

// Table returns a copy of the default table, indexed by code. It retries RESOURCE_EXHAUSTED,
// UNAVAILABLE and DEADLINE_EXCEEDED, and stops on the rest.
func Table() Rows { return slices.Clone(table[:]) }

// Lookup returns the default row for c, or UNKNOWN's if gRPC defines no such code.
func Lookup(c codes.Code) Row {
	if c >= codes.Code(len(table)) {
		c = codes.Unknown
	}
	return table[c]
}

const statusClientClosedRequest = 499

var table = [...]Row{
	{codes.OK, http.StatusOK, "Success", Stop, "Nothing to do"},
	{codes.Canceled, statusClientClosedRequest, "The caller or the server cancelled the call", Stop, "Check who cancelled it"},
	{codes.Unknown, http.StatusInternalServerError, "An error that carries no code", Stop, "Read the message and the server's logs"},
	{codes.InvalidArgument, http.StatusBadRequest, "Bad query, parameter or field mask", Stop, "Fix the request"},
	{codes.DeadlineExceeded, http.StatusGatewayTimeout, "Too slow", RetryLonger, "Allow more time, or ask for less"},
	{codes.NotFound, http.StatusNotFound, "No such resource; one missing name fails a whole batch", Stop, "Check the name"},
	{codes.AlreadyExists, http.StatusConflict, "The resource exists already", Stop, "Use it, or pick another name"},
	{codes.PermissionDenied, http.StatusForbidden, "Key lacks rights, or the API is switched off", Stop, "Check the key's rights and that the API is enabled"},
	{codes.ResourceExhausted, http.StatusTooManyRequests, "Rate limit or quota", Retry, "Slow down, cache or batch calls, or raise the quota"},
	{codes.FailedPrecondition, http.StatusBadRequest, "The resource is in the wrong state", Stop, "Fix its state first"},
	{codes.Aborted, http.StatusConflict, "A conflict with another writer", Stop, "Read again and redo the whole transaction"},
	{codes.OutOfRange, http.StatusBadRequest, "An offset or page past the end", Stop, "Check the range"},
	{codes.Unimplemented, http.StatusNotImplemented, "The server has no such method", Stop, "Check the method and the API version"},
	{codes.Internal, http.StatusInternalServerError, "A fault in the server", Stop, "Report it to the service's owner"},
	{codes.Unavailable, http.StatusServiceUnavailable, "Network drop or restart", Retry, "Try later; check the address and the service's status"},
	{codes.DataLoss, http.StatusInternalServerError, "Data was lost or corrupted", Stop, "Report it to the service's owner"},
	{codes.Unauthenticated, http.StatusUnauthorized, "Key or token missing, expired or malformed", Stop, "Refresh the credentials"},
}
