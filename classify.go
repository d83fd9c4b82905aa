package retry

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// Permanent wraps err so that no layer retries it. Return it from a function under [Do] to stop at
// once. It returns nil if err is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// After wraps err to ask for a retry no sooner than wait from now. Return it from a function under [Do]. It
// applies whatever err's code is, but not if err is [Permanent] or the retry could run a write twice. It
// delays no other call, so it suits polling; see [Progress]. It returns nil if err is nil.
func After(wait time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &waitError{err, wait}
}

// errFinal is what errors.Is finds in an error that an outer layer should not retry. Going through
// Is finds such an error in any branch of a joined one.
var errFinal = errors.New("final")

type permanentError struct{ error }

func (e *permanentError) Unwrap() error        { return e.error }
func (e *permanentError) Is(target error) bool { return target == errFinal }

type waitError struct {
	error
	wait time.Duration
}

func (e *waitError) Unwrap() error { return e.error }

// Classify describes err as r's calls would see it: by [policy.FromError], amended by
// [Config.Classify], [Permanent] and [After]. r may be nil.
func (r *Retrier) Classify(err error) policy.Failure {
	return r.config().read(policy.FromError(err)).Failure
}

// reading is a failure, with what the wrappers in its error add to it.
type reading struct {
	policy.Failure
	// inner is the Error of a nested call, if one caused the failure.
	inner *Error
	// asked is set if the function asked for a retry with After.
	asked bool
	// ended is why a layer below rules out a retry, if one does.
	ended Reason
}

func (r *compiled) read(f policy.Failure) reading { return r.readWithin(f, nil, nil) }

// read classifies f. For a function, it also uses the last failure that a nested call left in the
// attempt's context.
func (c *Call) read(f policy.Failure) reading {
	if c.protocol != Func {
		return c.config.read(f)
	}
	var heard *Error
	if a := c.nesting.current; a != nil {
		heard, _ = a.Failed.Load().(*Error)
	}
	return c.config.readWithin(f, c.actions, heard)
}

// readWithin classifies f. For a function, chosen is its actions and heard is the error of its
// latest nested call. Otherwise both are nil.
func (r *compiled) readWithin(f policy.Failure, chosen *actions, heard *Error) reading {
	err, rolledBack := f.Err, f.RolledBack
	var (
		got    reading
		stated *waitError
	)
	// Most errors wrap nothing, and so can't hold a mark.
	switch err.(type) { //nolint:errorlint // It asks whether there is a chain.
	case interface{ Unwrap() error }, interface{ Unwrap() []error }, interface{ Is(error) bool }:
		if !canUnwrap(err) {
			// A typed nil pointer is often meant as a success, so it must not be retried.
			err = Permanent(fmt.Errorf("a %T can't be unwrapped: it is or holds a nil pointer, or wraps itself", err))
			f.Err = err
		}
		got.inner, _ = errors.AsType[*Error](err)
		stated, _ = errors.AsType[*waitError](err)
	}
	hidden := got.inner == nil && heard != nil && retells(&f, heard)
	if hidden {
		got.inner = heard
	}
	if got.inner != nil {
		// The layer below saw the headers and trailers, and knows best.
		f = got.inner.Failure
		f.Err, f.RolledBack = err, f.RolledBack || rolledBack
	}
	if r.classify != nil {
		f = r.classify(f)
		if f.Err == nil {
			f.Err = err
		}
	}
	if f.Code == codes.OK || f.Code > codes.Unauthenticated {
		f.Code = codes.Unknown
	}
	f.Unrecognized = f.Unrecognized && f.Code == codes.Unknown

	var marks markReader
	if chosen != nil && !f.Final {
		marks.redo = chosen.isChosen(f.Code) && chosen.of[f.Code] != policy.Stop || f.RolledBack && !chosen.isChosen(f.Code)
	}
	if marks.read(err, false); hidden {
		marks.read(heard, stated != nil)
	}
	if stated != nil {
		f.Wait, got.asked = max(f.Wait, stated.wait), true
		f.Final, f.Transient = false, true
	}
	if marks.permanent && f.Unrecognized && got.inner == nil {
		f.Cause, f.Advice = "The function marked its error permanent", "Read the error"
	}
	// A function's own error wrapped in After says nothing about any server, so it must start no hold.
	f.Unrecognized = f.Unrecognized && (stated == nil || marks.permanent)
	f.Final = f.Final || marks.permanent || marks.ended != ""
	got.Failure, got.ended = f, marks.ended
	return got
}

// retells reports whether f is an SDK's error for the same response that ended a nested call. An
// SDK builds its error from the response, so that error does not wrap ours.
func retells(f *policy.Failure, nested *Error) bool {
	switch {
	case nested.HTTPStatus == 0:
		return false
	case f.HTTPStatus != 0:
		return f.HTTPStatus == nested.HTTPStatus
	}
	return !f.Unrecognized && f.Code == nested.Code
}

// markReader searches every branch of an error for a Permanent, or for a nested call's Error that
// rules out a retry.
type markReader struct {
	// redo says that this layer retries the code, though a layer below does not.
	redo bool

	permanent bool
	ended     Reason
	// met counts such errors found so far.
	met, depth int
}

// maxDepth ends the walk of an error that wraps itself.
const maxDepth = 100_000

// canUnwrap reports whether package errors could search err without a panic or a hang.
func canUnwrap(err error) bool {
	defer func() { _ = recover() }()
	var m markReader
	m.read(err, false)
	return m.depth == 0
}

// read searches err. asked says that an After wraps it.
func (m *markReader) read(err error, asked bool) {
	if m.depth++; m.depth > maxDepth {
		return
	}
	before := m.met
	switch e := err.(type) { //nolint:errorlint // This is the walk.
	case *permanentError:
		ended := m.ended
		m.read(e.error, asked)
		m.permanent, m.ended, m.met = true, ended, m.met+1
	case *waitError:
		m.read(e.error, true)
	case *Error:
		if e.final != "" {
			if m.met++; !m.overrules(e, asked) {
				m.ended = cmp.Or(m.ended, e.final)
			}
		}
		m.read(e.Err, asked)
	case interface{ Unwrap() error }:
		m.read(e.Unwrap(), asked)
	case interface{ Unwrap() []error }:
		for _, branch := range e.Unwrap() {
			m.read(branch, asked)
		}
	}
	if m.depth > maxDepth {
		return
	}
	// Some lists of errors, such as HashiCorp's and Kubernetes', show their members only through Is.
	if e, ok := err.(interface{ Is(error) bool }); ok && m.met == before && e.Is(errFinal) {
		m.permanent = true
	}
	m.depth--
}

// overrules reports whether a layer may retry what the one below has ended.
func (m *markReader) overrules(e *Error, asked bool) bool {
	if e.unrepeatable || e.final == Unsafe || e.final == BadOption {
		return false
	}
	return asked || m.redo && e.final == NotRetryable
}
