package retry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// listError shows its members only through Is and As, as HashiCorp's multierror does.
type listError []error

func (listError) Error() string { return "several errors" }
func (listError) Unwrap() error { return nil }

func (l listError) Is(target error) bool {
	return slices.ContainsFunc(l, func(err error) bool { return errors.Is(err, target) })
}

func (l listError) As(target any) bool {
	return slices.ContainsFunc(l, func(err error) bool { return errors.As(err, target) })
}

func TestMarksInsideAnotherLibrarysListOfErrors(t *testing.T) {
	for name, c := range map[string]struct {
		method   string
		status   int
		wrap     func(error) error
		requests int
	}{
		"Permanent":                     {http.MethodGet, 200, func(error) error { return listError{retry.Permanent(errors.New("no"))} }, 1},
		"a write in doubt":              {http.MethodPost, 502, func(err error) error { return listError{err} }, 1},
		"After around a write in doubt": {http.MethodPost, 502, func(err error) error { return retry.After(time.Second, listError{err}) }, 1},
		"no mark":                       {http.MethodGet, 200, func(error) error { return listError{errors.New("no")} }, 7},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := retrytest.NewHTTP(t, retrytest.Step{Status: c.status})
				client := &http.Client{Transport: httptransport.New(server.Transport())}
				require.Error(t, retry.Do(t.Context(), func(context.Context) error {
					// Without the function's context, only the error can tell of the request.
					req, err := http.NewRequestWithContext(t.Context(), c.method, server.URL, nil)
					require.NoError(t, err)
					resp, err := client.Do(req)
					require.NoError(t, err)
					defer func() { _ = resp.Body.Close() }()
					return c.wrap(httptransport.CheckResponse(resp))
				}))
				assert.Equal(t, c.requests, server.Count())
			})
		})
	}
}

type (
	appError struct {
		StatusCode int
		cause      error
	}
	sqlError string
)

func (e *appError) Error() string   { return "app" }
func (e *appError) Unwrap() error   { return e.cause }
func (e sqlError) Error() string    { return string(e) }
func (e sqlError) SQLState() string { return string(e) }

func TestUnknownCommitIsNotRedoneHoweverItIsWrapped(t *testing.T) {
	for name, failure := range map[string]error{
		"in an error with a status": &appError{500, fmt.Errorf("commit: %w", sqlError("40003"))},
		"after another error":       errors.Join(sqlError("40001"), sqlError("08007")),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				attempts := 0
				require.Error(t, retry.Do(t.Context(), func(context.Context) error { attempts++; return failure }))
				assert.Equal(t, 1, attempts)
			})
		})
	}
}

func TestErrorThatCannotBeUnwrappedEndsTheCall(t *testing.T) {
	loop, branching := &appError{StatusCode: 503}, &appError{}
	loop.cause, branching.cause = loop, errors.Join(branching, branching)
	for name, failure := range map[string]error{
		"nil pointer":          (*url.Error)(nil),
		"nil pointer of ours":  (*retry.Error)(nil),
		"wrapped nil pointer":  retry.Permanent(&appError{cause: (*appError)(nil)}),
		"embedded nil pointer": struct{ *appError }{},
		"loop":                 loop,
		"loop in each branch":  branching,
	} {
		t.Run(name, func(t *testing.T) {
			attempts := 0
			err := retry.Do(t.Context(), func(context.Context) error { attempts++; return failure })
			require.ErrorContains(t, err, fmt.Sprintf("a %T can't be unwrapped", failure))
			assert.Equal(t, 1, attempts)
		})
	}
}
