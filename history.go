package retry

import (
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// history is what a call remembers of its failed attempts. Once an attempt may have run, no later
// one can make the call look unsent.
type history struct {
	// last is the failure to report.
	last policy.Failure
	// inDoubt is the first attempt that may have run, if the call is an idempotent write.
	inDoubt *layer.Write
	// arrived says that some attempt may have reached the server, and unknown that the fate of one is
	// unknown. mayHaveRun is unknown without the attempts that the server rejected (see isRejection).
	arrived, unknown, mayHaveRun bool
	// unsafe says that the last failure rules out a repeat. nestedMark says that a nested call's
	// AtMostOnce does.
	unsafe, nestedMark bool
	// rejectedAgain says that a refresh did not help, here or in a layer below.
	rejectedAgain bool
	// polling says that the last attempt did not fail, but asked to poll again.
	polling bool
	// faults counts the answers of 500.
	faults uint8
}

// fate is that of the whole call.
func (h *history) fate() policy.Fate {
	switch {
	case h.unknown:
		return policy.FateUnknown
	case h.arrived:
		return policy.Refused
	}
	return policy.NotSent
}

func (c *Call) remember(f *policy.Failure) {
	h := &c.history
	h.last = *f
	h.arrived = h.arrived || f.Fate != policy.NotSent
	h.unknown = h.unknown || f.Fate == policy.FateUnknown
	if f.Fate != policy.FateUnknown || isRejection(f) {
		return
	}
	h.mayHaveRun = true
	if h.inDoubt == nil && c.isIdempotentWrite() {
		h.inDoubt = &layer.Write{Host: c.ticket.Host, Verb: c.ticket.Verb, Path: c.ticket.Path, Failure: *f}
	}
}

// isRejection reports whether the server itself said that the request was wrong, as with a 404.
// That is not proof enough to repeat a write, but the caller does know how the write ended.
func isRejection(f *policy.Failure) bool { return f.Answered && rejects(f.Code) }

func rejects(code codes.Code) bool {
	switch code {
	case codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.FailedPrecondition,
		codes.Aborted, codes.OutOfRange, codes.Unimplemented, codes.Unauthenticated:
		return true
	}
	return false
}

func (c *Call) isIdempotentWrite() bool {
	effect := c.effect()
	return effect != policy.Read && effect != policy.ReadAfterWrite && c.Repeats(policy.FateUnknown)
}

// isConflict reports whether f is what a write would meet if it had run already.
func (c *Call) isConflict(f *policy.Failure) bool {
	var conflict bool
	switch {
	case f.Final, c.actions.isChosen(f.Code):
		// A final answer is the earlier attempt's, replayed. A code with a chosen action is the
		// user's to handle.
	case f.Code == codes.NotFound:
		name := c.ticket.Path[strings.LastIndexByte(c.ticket.Path, '/')+1:]
		conflict = c.ticket.Verb == http.MethodDelete || strings.HasPrefix(name, "Delete") || strings.HasPrefix(name, "delete")
	case f.HTTPStatus != 0:
		conflict = f.HTTPStatus == http.StatusConflict || f.HTTPStatus == http.StatusPreconditionFailed
	default:
		conflict = f.Code == codes.AlreadyExists || f.Code == codes.Aborted || f.Code == codes.FailedPrecondition
	}
	return conflict && c.isIdempotentWrite()
}

// earlierWrite returns the failure of an earlier attempt that may have caused the
// conflict f, or nil. The attempt may have been made under an outer layer's retry.
func (c *Call) earlierWrite(f *policy.Failure) *policy.Failure {
	w := c.history.inDoubt
	if outer := c.nesting.outer; w == nil && outer != nil {
		w = outer.Earlier
	}
	if w == nil || w.Host != c.ticket.Host || w.Verb != c.ticket.Verb || w.Path != c.ticket.Path || !c.isConflict(f) {
		return nil
	}
	return &w.Failure
}
