package retry

import (
	"log/slog"

	"github.com/retry/retry/policy"
)

func (e *Event) level() slog.Level {
	switch e.Kind {
	case EventHoldStart, EventHoldEnd, EventStoreDown, EventStoreUp:
		return slog.LevelWarn
	case EventRetry, EventGiveUp:
		return slog.LevelInfo
	default:
		return slog.LevelDebug
	}
}

// attrs leaves out the failure's text, in which a server may echo a secret.
func (e *Event) attrs() []slog.Attr {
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
	add(e.Reason != "", slog.String("reason", string(e.Reason)))
	add(e.Reason != "" && f.Advice != "", slog.String("advice", f.Advice))
	return attrs
}
