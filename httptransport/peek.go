package httptransport

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"time"
)

// peekLimit is when a peek stops: after so many bytes, so long, or when enough says so.
type peekLimit struct {
	bytes  int
	time   time.Duration
	enough func(head []byte) bool
}

var errorPeek = peekLimit{bytes: maxPeek, time: maxPeekTime}

// preview is the start of a response's body.
type preview struct {
	head []byte
	// whole says that head is all of it, and reading that a read is still under way.
	whole, reading bool
}

// peek reads the start of resp's body, and replaces the body with one that still
// has every byte.
func peek(ctx context.Context, resp *http.Response, until peekLimit) preview {
	if resp.Body == nil || resp.Body == http.NoBody {
		return preview{whole: true}
	}
	t := &spool{source: resp.Body, limit: until.bytes, length: resp.ContentLength, final: true, eager: until.enough == nil}
	// The source heeds the request's context by itself.
	resp.Body = t.open(context.Background())

	ctx, cancel := context.WithTimeout(ctx, until.time)
	defer cancel()
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.err == nil && len(t.recorded) < t.limit && ctx.Err() == nil && (until.enough == nil || !until.enough(t.recorded)) {
		t.fill(t.limit)
		t.await(ctx)
	}
	t.eager = false
	n := len(t.recorded)
	if t.err != nil && n < cap(t.recorded)/2 {
		t.recorded = bytes.Clone(t.recorded) // It is kept throughout the wait.
	}
	return preview{head: t.recorded[:n:n], whole: t.err != nil && !isBreak(t.err), reading: t.filling}
}

// shelve closes resp, so that its connection is free during the backoff. If the preview is the
// whole body, it returns resp with the preview as its body. Otherwise it returns nil.
func (p preview) shelve(resp *http.Response) *http.Response {
	discard(resp)
	if !p.whole {
		return nil
	}
	resp.Body = io.NopCloser(bytes.NewReader(p.head))
	return resp
}

func discard(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}

// peek reads the start of x.resp's body. If a read is still under way afterwards, it
// replaces x.resp with a copy, so that the caller does not race with that read.
func (x *exchange) peek(ctx context.Context, until peekLimit) preview {
	resp, before := x.resp, *x.resp
	before.Trailer = resp.Trailer.Clone()
	seen := peek(ctx, resp, until)
	if seen.reading {
		// The base fills in resp.Trailer from that read.
		x.resp = new(before)
		x.resp.Body = &trailerCopier{ReadCloser: resp.Body, from: &resp.Trailer, to: &x.resp.Trailer}
	}
	return seen
}
