package httptransport

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"strings"
)

// maxReplay is the longest body without GetBody that can be sent again.
const maxReplay = 1 << 20

// upload lets each attempt read a request body that can itself be read only once. pause, broken and
// cut may be called on a nil upload.
type upload struct {
	spool
	// trailer is the caller's, which the source may write to until it ends, and
	// announced is a copy from before it was first read.
	trailer, announced http.Header
	// inMemory says that all of the body was recorded at the start.
	inMemory bool
}

func newUpload(req *http.Request) *upload {
	u := &upload{
		// It takes a read beyond maxReplay to find that the body ends there.
		spool:   spool{source: req.Body, limit: maxReplay + 1, length: req.ContentLength},
		trailer: req.Trailer, announced: req.Trailer.Clone(),
	}
	if size, ok := sizeInMemory(req.Body); ok && size <= maxReplay {
		u.recorded, u.inMemory = make([]byte, size), true
		_, _ = io.ReadFull(req.Body, u.recorded) // These readers can't fail.
		u.err = io.EOF
	}
	return u
}

// sizeInMemory recognizes io.NopCloser around bytes or a string, as net/http does.
// Such a body never blocks, so it needs no goroutine.
func sizeInMemory(body io.ReadCloser) (int, bool) {
	if reflect.TypeOf(body) != reflect.TypeOf(io.NopCloser((*bytes.Reader)(nil))) {
		return 0, false
	}
	switch r := reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Reader:
		return r.Len(), true
	case *bytes.Buffer:
		return r.Len(), true
	case *strings.Reader:
		return r.Len(), true
	}
	return 0, false
}

func (u *upload) attach(out *http.Request) {
	if u.inMemory {
		// In this form net/http sends it in one write with the headers.
		out.Body = io.NopCloser(bytes.NewReader(u.recorded))
		return
	}
	out.Body = u.open(out.Context())
	if u.trailer != nil {
		// Attempts can't share the caller's map, as a later one would list it while the source writes to it.
		out.Trailer = u.announced.Clone()
		out.Body = &trailerCopier{ReadCloser: out.Body, from: &u.trailer, to: &out.Trailer}
	}
}

// pause reports whether the body can be sent again. The base may still be reading it, so pause also
// stops it from reading past the recording while the engine decides.
func (u *upload) pause() bool {
	if u == nil {
		return true
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.paused = true
	return !u.final && !isBreak(u.err)
}

// whole returns the body if all of it has been recorded.
func (u *upload) whole() []byte {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err != io.EOF && (u.length <= 0 || int64(len(u.recorded)) != u.length) { //nolint:errorlint // A wrapped EOF is no proper end.
		return nil
	}
	return u.recorded
}

// broken reports whether the source has failed.
func (u *upload) broken() bool {
	if u == nil {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return isBreak(u.err)
}

// cut stops the last attempt from reading any more of the body.
func (u *upload) cut() {
	if u != nil {
		_ = u.update(func() { u.reader = nil })
	}
}

// finish leaves the source to the last attempt, which may still be sending it.
func (u *upload) finish() { _ = u.update(func() { u.final = true }) }

// isBreak reports whether a Read's error is other than the proper end.
func isBreak(err error) bool { return err != nil && err != io.EOF } //nolint:errorlint // A wrapped EOF is no proper end.
