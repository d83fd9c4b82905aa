package retry

import (
	"cmp"
	"errors"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// Permanent marks err as not worth a retry, at any layer. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

// After asks for a retry no sooner than wait from now, as a server does with
// Retry-After. It returns nil for nil.
func After(wait time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &waitError{err, wait}
}

// errFinal is matched, through Is, by errors that no outer layer may retry.
// That finds them in any branch of a joined error.
var errFinal = errors.New("final")

type permanentError struct{ error }

func (e *permanentError) Unwrap() error        { return e.error }
func (e *permanentError) Is(target error) bool { return target == errFinal }

type waitError struct {
	error
	wait time.Duration
}

func (e *waitError) Unwrap() error { return e.error }

// Classify returns r's reading of err: the library's own, amended by
// Config.Classify, [Permanent] and [After].
func (r *Retrier) Classify(err error) policy.Failure {
	return cmp.Or(r, unshared).read(policy.FromError(err)).Failure
}

// reading is a failure and what its error says beyond the code.
type reading struct {
	policy.Failure
	// inner is the error of a layer below, if it can be seen.
	inner *Error
	// asked is set when the function asked for a retry.
	asked bool
}

func (r *Retrier) read(f policy.Failure) reading {
	err := f.Err
	// Most errors wrap nothing, and so can't hold a mark.
	var (
		inner  *Error
		stated *waitError
		final  bool
	)
	switch err.(type) { //nolint:errorlint // It asks whether there is a chain.
	case interface{ Unwrap() error }, interface{ Unwrap() []error }:
		inner, _ = errors.AsType[*Error](err)
		stated, _ = errors.AsType[*waitError](err)
		final = errors.Is(err, errFinal)
	}
	if inner != nil {
		// The layer below saw the headers and trailers, and knows best.
		f = inner.Failure
		f.Err = err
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

	if stated != nil {
		f.Wait = max(f.Wait, stated.wait)
		if f.Unrecognized {
			f.Code, f.Unrecognized = codes.ResourceExhausted, false
		}
	}
	if final {
		f.Final = true
		if f.Unrecognized && inner == nil {
			f.Cause, f.Advice = "The function marked its error permanent", "Read the error"
		}
	}
	return reading{f, inner, stated != nil}
}
