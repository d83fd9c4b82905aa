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

// readStream reads a reply that is an event stream. If the stream ends early and its events have
// ids, it asks for the rest with a GET, so that the call does not run again. If the server sets the
// stream's retry field, it polls at that interval until the attempt times out.
func (b *httpBinding) readStream(ctx context.Context, post *httpRequest) (broken *policy.Failure) {
	a := post.attempt
	var at position
	b.conn.reconnect(ctx, func(retries int) outcome {
		t, before := post, at.lastEventID
		// The GET's failure is never returned. It could make the call look refused, though it has run.
		var getFailure *policy.Failure
		if broken != nil {
			t = b.newBodiless(http.MethodGet, a.remote)
			t.lastEventID = before
			defer t.release()
			getFailure = t.do(ctx)
		}
		if t.sessionStatus == sessionLost {
			a.remote.lose()
			return outcome{}
		}
		if getFailure == nil {
			broken = b.readEvents(t, a, &at)
		}
		last := cmp.Or(getFailure, broken)
		if last == nil || !mayReopen(last) || at.lastEventID == "" || a.remote.meta != nil {
			return outcome{}
		}
		poll := getFailure == nil && t.isStream() && at.retry > 0
		progress := poll || at.lastEventID != before
		if progress {
			retries = 0
		}
		return outcome{
			again:    retries < cmp.Or(b.transport.MaxRetries, defaultResumes),
			progress: progress, wait: max(at.retry, last.Wait), poll: poll,
		}
	})
	return broken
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
