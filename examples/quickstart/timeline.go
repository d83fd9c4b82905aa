package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// timeline prints the events of one call at a time. A service would set
// Config.Logger instead.
type timeline struct {
	out   io.Writer
	start time.Time
}

func (t *timeline) begin(title string) {
	t.start = time.Now()
	fmt.Fprintln(t.out, title)
}

func (t *timeline) line(label, format string, args ...any) {
	fmt.Fprintf(t.out, "  %4.1fs  %-10s %s\n", time.Since(t.start).Seconds(), label, fmt.Sprintf(format, args...))
}

func (t *timeline) event(_ context.Context, e retry.Event) {
	switch e.Kind {
	case retry.EventAttempt:
		t.line(fmt.Sprint("attempt ", e.Attempt), "timeout %.1fs", e.Timeout.Seconds())
	case retry.EventRetry:
		t.failure(e.Failure)
		why := "backoff with jitter"
		if e.Failure.Wait > 0 {
			why = fmt.Sprintf("the server asked for %v, plus jitter", e.Failure.Wait)
		}
		t.line("  retry", "in %.1fs: %s", e.Wait.Seconds(), why)
	case retry.EventGiveUp:
		t.failure(e.Failure)
	}
}

func (t *timeline) failure(f policy.Failure) {
	name := policy.Lookup(f.Code).Name()
	if f.HTTPStatus != 0 {
		name = fmt.Sprint(f.HTTPStatus, " ", name)
	}
	t.line("  failed", "%s: %s", name, f.Cause)
}

func (t *timeline) result(err error) {
	if stopped, ok := errors.AsType[*retry.Error](err); ok {
		t.line("stopped", "%s", strings.ReplaceAll(string(stopped.Reason), "_", " "))
		t.line("advice", "%s", stopped.Advice)
	} else if err != nil {
		t.line("error", "%v", err)
	} else {
		t.line("succeeded", "OK")
	}
	fmt.Fprintln(t.out)
}
