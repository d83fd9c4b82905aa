package retry

import (
	"log/slog"
	"strings"
	"time"

	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// unknownWaitEvery spaces the Info lines for waits of unknown length, most of which are short.
const unknownWaitEvery = 10 * time.Second

func (r *compiled) level(e *Event) slog.Level {
	switch e.Kind {
	case EventHoldStart, EventHoldEnd, EventStoreDown, EventStoreUp:
		return slog.LevelWarn
	case EventRetry, EventGiveUp:
		return slog.LevelInfo
	case EventWait:
		// Short waits are how a limit works, and would flood the log.
		if e.Wait >= time.Second || e.Wait == 0 && r.unknownWaitIsDue() {
			return slog.LevelInfo
		}
	default:
	}
	return slog.LevelDebug
}

func (r *compiled) unknownWaitIsDue() bool {
	now, due := r.clock.Now().UnixNano(), r.nextUnknownWait.Load()
	return (due == 0 || now >= due) && r.nextUnknownWait.CompareAndSwap(due, now+int64(unknownWaitEvery))
}

func (e *Event) attrs(withError bool) []slog.Attr {
	attrs := make([]slog.Attr, 0, 12)
	add := func(set bool, attr slog.Attr) {
		if set {
			attrs = append(attrs, attr)
		}
	}
	f := &e.Failure
	add(e.Target != "", slog.String("target", e.Target))
	add(e.Verb != "", slog.String("verb", e.Verb))
	add(e.Method != "", slog.String("method", e.Method))
	add(e.Attempt > 0, slog.Int("attempt", e.Attempt))
	add(e.Timeout > 0, slog.Duration("timeout", e.Timeout))
	add(f.Code != 0, slog.String("code", policy.Lookup(f.Code).Name()))
	add(f.HTTPStatus != 0, slog.Int("status", f.HTTPStatus))
	add(f.Cause != "", slog.String("cause", f.Cause))
	add(f.Quota.Name != "", slog.String("quota", f.Quota.Name))
	add(e.Wait > 0, slog.Duration("wait", e.Wait))
	add(e.For.Name != "" || e.For.Reason != "" && e.For.Reason != quota.WaitBackoff, slog.String("for", strings.TrimSpace(string(e.For.Reason)+" "+e.For.Name)))
	add(e.Reason != "", slog.String("reason", string(e.Reason)))
	add(e.Reason != "" && f.Advice != "", slog.String("advice", f.Advice))
	if withError && f.Err != nil {
		attrs = append(attrs, slog.String("error", f.Err.Error()))
	}
	return attrs
}
