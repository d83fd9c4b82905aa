// Package option applies and checks functional options. A nil option does
// nothing, so that a caller can pass one that is set only sometimes.
package option

import (
	"errors"
	"fmt"
)

// Apply runs options that cannot fail, in order.
func Apply[S any, O ~func(*S)](settings *S, opts []O) {
	for _, opt := range opts {
		if opt != nil {
			opt(settings)
		}
	}
}

// ApplyChecked runs all of the options, in order, and joins their errors.
func ApplyChecked[S any, O ~func(*S) error](settings *S, opts []O) error {
	var errs []error
	for _, opt := range opts {
		if opt != nil {
			errs = append(errs, opt(settings))
		}
	}
	return errors.Join(errs...)
}

// Positive returns an error unless n is above zero. The name starts the error's
// text, as in "cache: MaxEntries".
func Positive[N ~int | ~int64](name string, n N) error {
	if n <= 0 {
		return fmt.Errorf("%s must be positive, not %v", name, n)
	}
	return nil
}
