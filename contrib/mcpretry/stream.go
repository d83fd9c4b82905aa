package mcpretry

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/retry/retry/policy"
)

// position is how far an event stream has been read.
type position struct {
	lastEventID string
	// retry is the wait that the server asks for before the stream is resumed.
	retry time.Duration
}

// readStream reads a reply that is an event stream. If that breaks and the
// server numbers its events, it asks for the rest, so the call runs only once.
func (b *httpBinding) readStream(ctx context.Context, t *httpRequest) *policy.Failure {
	a := t.attempt
	var at position
	broken := b.readEvents(t, a, &at)
	var stated time.Duration
	for failures := 0; broken != nil; failures++ {
		resumable := at.lastEventID != "" && a.remote.meta == nil && mayClear(broken)
		if !resumable || failures >= cmp.Or(b.transport.MaxRetries, defaultResumes) {
			return broken
		}
		if !sleep(ctx, cmp.Or(max(at.retry, stated), reopenDelay(failures, 0))) {
			return broken
		}
		before := at.lastEventID
		next := b.newBodiless(http.MethodGet, a.remote)
		next.lastEventID = before
		// However the GET is refused, the call itself was not.
		refusal := next.do(ctx)
		if stated = 0; refusal == nil {
			broken = b.readEvents(next, a, &at)
		}
		next.release()
		switch {
		case next.denial == sessionLost:
			a.remote.lose()
			return broken
		case refusal != nil && !mayClear(refusal):
			return broken
		case refusal != nil:
			stated = reopenDelay(failures, refusal.Wait)
		case at.lastEventID != before:
			failures = -1
		}
	}
	return nil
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
	keepOpen(r.ctx, func(opened func()) (bool, *policy.Failure) {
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
		return at.lastEventID != t.lastEventID, failure
	})
}

// readEvents handles the messages of an event stream until the reply to a,
// which may be nil. It returns a failure if the stream ends first.
func (b *httpBinding) readEvents(t *httpRequest, a *attempt, at *position) *policy.Failure {
	events := eventReader{lines: bufio.NewReader(t.resp.Body), maxSize: b.maxSize}
	for a == nil || a.reply == nil {
		e, err := events.next()
		// Some servers leave out the blank line after their last event.
		if err != nil && (!errors.Is(err, io.EOF) || !json.Valid(e.data)) {
			at.retry = cmp.Or(e.retry, at.retry)
			return cutOff(err)
		}
		if len(e.data) > 0 && (e.name == "" || e.name == "message") {
			if failure := b.take(e.data, t.attempt.remote, a); failure != nil {
				return failure
			}
		}
		at.lastEventID, at.retry = cmp.Or(e.id, at.lastEventID), cmp.Or(e.retry, at.retry)
	}
	return nil
}
