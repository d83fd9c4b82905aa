package httptransport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

// download is a response body that asks for the rest of itself when it breaks.
type download struct {
	// Only Read uses these. If the request needed no exchange, the first break
	// makes one from transport, req and pass.
	exchange       *exchange
	transport      *Transport
	req            *http.Request
	pass           private.Pass
	representation representation
	// offset counts the bytes delivered, and brokeAt is its value at the last break.
	offset, brokeAt int64
	// ctx is that of the requests for the rest. It is nil until the first break.
	ctx context.Context
	// err ends every further Read.
	err error

	// Close may run beside Read, which alone replaces body.
	mu              sync.Mutex
	body            io.ReadCloser
	release, cancel context.CancelFunc
	closed          bool
}

// newDownload returns nil if resp can't be resumed.
func newDownload(req *http.Request, resp *http.Response) *download {
	if resp.Body == nil || resp.Body == http.NoBody || !strings.EqualFold(field(resp, "Accept-Ranges"), "bytes") ||
		resp.StatusCode != http.StatusOK || resp.Uncompressed || len(resp.Trailer) > 0 ||
		cmp.Or(req.Method, http.MethodGet) != http.MethodGet || hasBody(req) {
		return nil
	}
	e := representationOf(resp)
	if !e.isProvable(resp) || hasHeader(req, "Range") {
		return nil
	}
	return &download{representation: e, body: resp.Body}
}

func (d *download) Read(p []byte) (int, error) {
	for d.err == nil {
		n, err := d.body.Read(p)
		if d.ctx != nil && int64(n) > d.representation.partEnd-d.offset {
			d.end(errors.New("httptransport: the resumed download is longer than the server said"))
			break
		}
		d.offset += int64(n)
		switch {
		case err == nil:
			return n, nil
		case !isBreak(err) && (d.ctx == nil || d.offset == d.representation.size):
			d.end(io.EOF)
			return n, io.EOF
		case n > 0:
			// Deliver these bytes now, and leave the waiting to the next Read.
			d.replace(failedBody{d.body, err})
			return n, nil
		}
		if err = d.resume(unexpected(err)); err != nil {
			d.end(err)
		}
	}
	return 0, d.err
}

// resume replaces the body that broke, or returns the error for the reader.
func (d *download) resume(broke error) error {
	if d.exchange == nil {
		d.exchange = &exchange{transport: d.transport, req: d.req}
		d.exchange.adopt(d.pass)
		d.exchange.call.End() // The first attempt is over.
	}
	x := d.exchange
	first := d.ctx == nil
	if !d.letGo() || x.call.Context().Err() != nil {
		return broke
	}
	failure := policy.FromError(broke)
	if d.offset == d.representation.size && failure.Code == codes.Unavailable {
		return io.EOF // Only the end of the stream was lost.
	}
	if first || d.offset > d.brokeAt {
		x.call.Resume(d.ctx)
	}
	d.brokeAt = d.offset
	defer func() {
		x.dropResponse() // A response is left only if a hook panicked.
		x.call.End()
	}()
	if err := x.call.Fail(failure); err != nil {
		return err
	}

	if first {
		x.transport = &Transport{base: neverEOF{x.transport.base}, engine: x.transport.engine, pool: x.transport.pool}
	}
	x.req = x.req.Clone(d.ctx)
	if x.req.Header == nil {
		x.req.Header = http.Header{}
	}
	x.req.Header.Set("Range", "bytes="+strconv.FormatInt(d.offset, 10)+"-")
	x.req.Header.Set("If-Range", cmp.Or(d.representation.etag, d.representation.modified))
	resp, err := x.run(nil)
	if resp != nil && d.representation.endsAt(resp, d.offset) {
		discard(resp)
		return io.EOF
	}
	if err == nil {
		err = d.representation.accept(resp, d.offset)
	}
	if err != nil {
		discard(resp)
		return fmt.Errorf("httptransport: the download broke at byte %d (%w) and can't be resumed: %w", d.offset, broke, err)
	}

	body := resp.Body
	if body == nil {
		body = http.NoBody
	}
	if release := x.detach(); release != nil {
		body = &releasingBody{body, release}
	}
	if !d.replace(body) {
		_ = body.Close()
		return http.ErrBodyReadAfterClose
	}
	return nil
}

// letGo closes the body that broke and makes sure that Close can interrupt what
// follows. It reports false if Close came first.
func (d *download) letGo() bool {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return false
	}
	broken := d.body
	d.body = http.NoBody
	if d.ctx == nil {
		d.ctx, d.cancel = context.WithCancel(d.exchange.call.Context())
	}
	d.mu.Unlock()
	_ = broken.Close()
	return true
}

// replace reports false if Close came first.
func (d *download) replace(body io.ReadCloser) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.closed {
		d.body = body
	}
	return !d.closed
}

func (d *download) end(err error) {
	d.err = err
	d.freeContexts()
}

// freeContexts needs no lock: only Read sets cancel, and never once closed is set.
func (d *download) freeContexts() {
	if d.cancel != nil {
		d.cancel()
	}
	if d.release != nil {
		d.release()
	}
}

func (d *download) Close() error {
	d.mu.Lock()
	body := d.body
	d.closed = true
	d.mu.Unlock()
	defer d.freeContexts()
	return body.Close()
}

// unexpected keeps a lost connection from passing for the end of the download.
func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// neverEOF is a base that never returns io.EOF, which a reader would take for the end.
type neverEOF struct{ base http.RoundTripper }

func (t neverEOF) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.base.RoundTrip(req)
	return resp, unexpected(err)
}

// failedBody returns the same error from every Read. The body that it replaces might not.
type failedBody struct {
	io.Closer
	err error
}

func (b failedBody) Read([]byte) (int, error) { return 0, b.err }
