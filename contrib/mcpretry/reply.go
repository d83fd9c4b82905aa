package mcpretry

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/retry/retry/policy"
)

const (
	mediaJSON   = "application/json"
	mediaStream = "text/event-stream"
)

func (t *trip) mediaType() string {
	media, _, _ := strings.Cut(t.header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func (t *trip) isStream() bool { return t.mediaType() == mediaStream }

func (l *httpLink) tooLarge() error {
	return fmt.Errorf("%w: the limit is %d bytes", ErrReplyTooLarge, l.maxSize)
}

// readJSON reads a reply that is a whole body.
func (l *httpLink) readJSON(t *trip) *policy.Failure {
	a, resp := t.attempt, t.resp
	if media := t.mediaType(); media != mediaJSON {
		return notMCP(resp.StatusCode, fmt.Errorf("HTTP %d with content type %q", resp.StatusCode, media))
	}
	t.resp = nil
	defer resp.Body.Close() //nolint:errcheck // It was only read.
	if resp.ContentLength > int64(l.maxSize) {
		return cutOff(l.tooLarge())
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), 1<<20)+bytes.MinRead))
	_, err := body.ReadFrom(io.LimitReader(resp.Body, int64(l.maxSize)+1))
	if body.Len() > l.maxSize {
		err = l.tooLarge()
	}
	if err != nil {
		return cutOff(err)
	}
	if failure := l.take(body.Bytes(), a.remote, a); failure != nil || a.reply != nil {
		return failure
	}
	return notMCP(resp.StatusCode, errors.New("the response does not answer the request"))
}

// take handles one message from the server's session r. If it is the reply to
// a, which may be nil, it goes in a.reply.
func (l *httpLink) take(data []byte, r *remote, a *attempt) *policy.Failure {
	if a != nil {
		if a.reply = resultFor(a.id, data); a.reply != nil {
			return nil
		}
	}
	msg, err := jsonrpc.DecodeMessage(data)
	switch msg := msg.(type) {
	case *jsonrpc.Request:
		l.conn.receive(msg, r, a)
	case *jsonrpc.Response:
		if a != nil && msg.ID == a.id {
			a.reply = msg
		}
	}
	switch {
	case err == nil || a == nil:
	case !json.Valid(data):
		return cutOff(io.ErrUnexpectedEOF)
	case errorIn(data) != nil:
		a.reply = &jsonrpc.Response{Error: errorIn(data)}
	default:
		return notMCP(http.StatusOK, fmt.Errorf("the reply is not JSON-RPC: %v", err)) //nolint:errorlint // It is not the server's error.
	}
	return nil
}

// position is how far an event stream has been read.
type position struct {
	lastEventID string
	// retry is the wait that the server asks for before the stream is resumed.
	retry time.Duration
}

// readStream reads a reply that is an event stream. If that breaks and the
// server numbers its events, it asks for the rest, so the call runs only once.
func (l *httpLink) readStream(ctx context.Context, t *trip) *policy.Failure {
	a := t.attempt
	var at position
	broken := l.readEvents(t, a, &at)
	var stated time.Duration
	for failures := 0; broken != nil; failures++ {
		resumable := at.lastEventID != "" && a.remote.meta == nil && mayClear(broken)
		if !resumable || failures >= cmp.Or(l.transport.MaxRetries, defaultResumes) {
			return broken
		}
		if !sleep(ctx, cmp.Or(max(at.retry, stated), reopenDelay(failures, 0))) {
			return broken
		}
		before := at.lastEventID
		next := l.bodiless(http.MethodGet, a.remote)
		next.lastEventID = before
		// However the GET is refused, the call itself was not.
		refusal := next.do(ctx)
		if stated = 0; refusal == nil {
			broken = l.readEvents(next, a, &at)
		}
		next.release()
		switch {
		case next.lost:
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
func (l *httpLink) listen(r *remote) {
	if l.transport.DisableStandaloneSSE {
		return
	}
	var (
		at      position
		offered bool
	)
	keepOpen(r.ctx, func(opened func()) (bool, *policy.Failure) {
		t := l.bodiless(http.MethodGet, r)
		t.lastEventID = at.lastEventID
		defer t.release()
		failure := t.do(r.ctx)
		switch {
		case t.lost && offered:
			// Notifications must resume even if no call comes to find the session gone.
			r.lose()
			l.conn.insistOnSession()
			return false, failure
		case t.lost || failure == nil && !t.isStream():
			return false, &policy.Failure{Final: true} // The server has no such stream.
		case failure != nil && offered && !mayClear(failure):
			at = position{} // It may have dropped those events, or not yet noticed the break.
			return false, nil
		case failure != nil:
			return false, failure
		}
		offered = true
		opened()
		if failure = l.readEvents(t, nil, &at); failure.Final {
			at = position{} // Resuming would bring the same oversized event.
			return false, nil
		}
		failure.Wait = at.retry
		return at.lastEventID != t.lastEventID, failure
	})
}

// readEvents handles the messages of an event stream until the reply to a,
// which may be nil. It returns a failure if the stream ends first.
func (l *httpLink) readEvents(t *trip, a *attempt, at *position) *policy.Failure {
	events := eventReader{lines: bufio.NewReader(t.resp.Body), link: l}
	for a == nil || a.reply == nil {
		e, err := events.next()
		// Some servers leave out the blank line after their last event.
		if err != nil && (!errors.Is(err, io.EOF) || !json.Valid(e.data)) {
			at.retry = cmp.Or(e.retry, at.retry)
			return cutOff(err)
		}
		if len(e.data) > 0 && (e.name == "" || e.name == "message") {
			if failure := l.take(e.data, t.attempt.remote, a); failure != nil {
				return failure
			}
		}
		at.lastEventID, at.retry = cmp.Or(e.id, at.lastEventID), cmp.Or(e.retry, at.retry)
	}
	return nil
}

type event struct {
	name, id string
	retry    time.Duration
	data     []byte
}

// eventReader splits a stream into server-sent events.
type eventReader struct {
	link  *httpLink
	lines *bufio.Reader
}

// next returns an event, or as much of one as came before the error.
func (r eventReader) next() (e event, err error) {
	left := r.link.maxSize
	for err == nil {
		var line []byte
		line, err = r.line(left)
		left -= len(line)
		if line = bytes.TrimRight(line, "\r\n"); len(line) == 0 {
			break
		}
		field, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		switch string(bytes.TrimPrefix(field, []byte("\uFEFF"))) {
		case "event":
			e.name = string(value)
		case "id":
			e.id = string(value)
		case "retry":
			ms, _ := strconv.ParseUint(string(value), 10, 31) // Junk is 0, and too much is the most.
			e.retry = time.Duration(ms) * time.Millisecond
		case "data":
			if len(e.data) == 0 {
				e.data = value
			} else {
				e.data = append(append(e.data, '\n'), value...)
			}
		}
	}
	return e, err
}

// line is ReadBytes under a limit.
func (r eventReader) line(limit int) ([]byte, error) {
	var line bytes.Buffer
	for {
		piece, err := r.lines.ReadSlice('\n')
		if line.Len()+len(piece) > limit {
			return nil, r.link.tooLarge()
		}
		if line.Write(piece); !errors.Is(err, bufio.ErrBufferFull) {
			return line.Bytes(), err
		}
	}
}
