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

// keepOpen runs a long-lived stream in the background until ctx ends. It reopens the stream
// whenever that ends or meets a retryable failure. No call waits on it, so there is no timeout and
// no limit on tries. A try that reports progress resets the backoff.
//
// keepOpen returns once the first try has called opened or failed, or after openTimeout.
func (c *conn) keepOpen(ctx context.Context, run func(opened func()) (progress bool, end *policy.Failure)) {
	tried := make(chan struct{})
	opened := sync.OnceFunc(func() { close(tried) })
	// Once the stream has worked, the server is known to offer it, so every failure is retried.
	offered := false
	go c.reconnect(ctx, func(int) outcome {
		start := time.Now()
		progress, f := run(opened)
		f = cmp.Or(f, cutOff(io.EOF))
		opened()
		progress = progress || time.Since(start) >= steadyAfter
		offered = offered || progress
		return outcome{again: offered || mayReopen(f), progress: progress, wait: f.Wait}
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

// listen keeps open the GET stream on which the server sends requests and notifications of its own.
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
		case t.sessionStatus == sessionLost && offered:
			// Rebuild the session now. Notifications must resume even if no call is made.
			r.lose()
			b.conn.restoreSession()
			return false, failure
		case t.sessionStatus == sessionLost || failure == nil && !t.isStream():
			return false, &policy.Failure{Final: true} // The server has no such stream.
		case failure != nil && offered && !mayReopen(failure):
			at = position{} // Stop resuming: the server may have dropped those events, or not yet noticed the break.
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
