package mcpretry

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/retry/retry/policy"
)

const (
	// openTimeout is how long a caller waits for a long-lived stream to open.
	// Some servers send no headers until they have something to say.
	openTimeout = 2 * time.Second
	// steadyAfter is how long a stream must last for its backoff to start afresh.
	steadyAfter = 10 * time.Second
)

// keepOpen runs a long-lived stream in the background until ctx ends, and opens
// it again whenever it ends or meets a passing failure. No call waits on it, so
// it has no timeout and no last attempt. keepOpen returns once the first try has
// called opened or failed. A try that reports progress starts the backoff afresh.
func (c *conn) keepOpen(ctx context.Context, run func(opened func()) (progress bool, end *policy.Failure)) {
	tried := make(chan struct{})
	opened := sync.OnceFunc(func() { close(tried) })
	// Once a stream has worked, any refusal may pass: the server offers it.
	offered := false
	go c.reconnect(ctx, func(int) outcome {
		start := time.Now()
		progress, f := run(opened)
		f = cmp.Or(f, cutOff(io.EOF))
		opened()
		progress = progress || time.Since(start) >= steadyAfter
		offered = offered || progress
		return outcome{again: offered || mayClear(f), progress: progress, wait: f.Wait}
	})
	select {
	case <-tried:
	case <-ctx.Done():
	case <-time.After(openTimeout):
	}
}

// subscribe keeps a subscriptions/listen request open until ctx ends. The SDK
// expects no reply to it.
func (c *conn) subscribe(ctx context.Context, m *message) {
	listening, stop := context.WithCancel(c.life)
	context.AfterFunc(ctx, stop)
	c.keepOpen(listening, func(opened func()) (bool, *policy.Failure) {
		a := c.newAttempt(m, c.remote())
		a.opened, a.mayLogIn = opened, true
		return false, c.exchange(listening, a)
	})
}

// listen keeps open the stream on which the server speaks first.
func (b *httpBinding) listen(r *remote) {
	if b.transport.DisableStandaloneSSE {
		return
	}
	var (
		at      position
		offered bool
	)
	b.conn.keepOpen(r.ctx, func(opened func()) (bool, *policy.Failure) {
		t := b.newBodiless(http.MethodGet, r)
		t.lastEventID = at.lastEventID
		defer t.release()
		failure := t.do(r.ctx)
		switch {
		case t.denial == sessionLost && offered:
			// Notifications must resume even if no call comes to find the session gone.
			r.lose()
			b.conn.restoreSession()
			return false, failure
		case t.denial == sessionLost || failure == nil && !t.isStream():
			return false, &policy.Failure{Final: true} // The server has no such stream.
		case failure != nil && offered && !mayClear(failure):
			at = position{} // It may have dropped those events, or not yet noticed the break.
			return false, nil
		case failure != nil:
			return false, failure
		}
		offered = true
		opened()
		if failure = b.readEvents(t, nil, &at); failure.Final {
			at = position{} // Resuming would bring the same oversized event.
			return false, nil
		}
		failure.Wait = at.retry
		return at.lastEventID != t.lastEventID || at.retry > 0, failure
	})
}
