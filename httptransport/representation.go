package httptransport

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// minDateAge is how much older than its response a Last-Modified must be to rule
// out a second change within that second, allowing for clocks that differ
// (RFC 9110, section 8.8.2.2).
const minDateAge = time.Minute

// representation identifies the exact bytes of a download.
type representation struct {
	// modified is set only if there is no etag.
	etag, modified, encoding string
	// size is negative until it is known.
	size int64
	// partEnd is where the latest part of a resumed download ends.
	partEnd int64
}

func representationOf(resp *http.Response) representation {
	e := representation{etag: field(resp, "Etag"), encoding: field(resp, "Content-Encoding"), size: resp.ContentLength}
	if e.etag == "" {
		e.modified = field(resp, "Last-Modified")
	}
	if e.size == 0 {
		e.size = -1 // A base may leave it unset.
	}
	return e
}

// field is Header.Get for a name that is canonical already, at half the cost.
func field(resp *http.Response, name string) string {
	if values := resp.Header[name]; len(values) > 0 {
		return values[0]
	}
	return ""
}

// isProvable reports whether resp, whose representation is e, has a validator strong enough to show
// that a later response continues it.
func (e *representation) isProvable(resp *http.Response) bool {
	if e.encoding != "" && e.size < 0 {
		return false // It is compressed on the fly, so the bytes may differ next time.
	}
	if e.modified == "" {
		return e.etag != "" && !strings.HasPrefix(e.etag, "W/")
	}
	modified, err := http.ParseTime(e.modified)
	if err != nil {
		return false
	}
	date, err := http.ParseTime(field(resp, "Date"))
	return err == nil && date.Sub(modified) >= minDateAge
}

// accept checks that resp continues e at offset, and learns e's size from it. A
// 206 need not repeat Last-Modified or Content-Encoding (RFC 9110, section 15.3.7),
// but what it does say must agree: the server may not have heeded If-Range.
func (e *representation) accept(resp *http.Response, offset int64) error {
	part := representationOf(resp)
	switch {
	case resp.StatusCode != http.StatusPartialContent && resp.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered with status %d", resp.StatusCode)
	case part.etag != e.etag, part.modified != "" && part.modified != e.modified:
		return errChanged
	case resp.StatusCode == http.StatusOK:
		return errors.New("the server ignored the range")
	case part.encoding != "" && part.encoding != e.encoding || resp.Uncompressed:
		return errors.New("the rest came in another encoding")
	}
	span, size := contentRange(resp)
	var first, last int64
	_, err := fmt.Sscanf(span, "%d-%d", &first, &last)
	switch {
	case size >= 0 && e.size >= 0 && size != e.size:
		return errChanged
	case err != nil, first != offset, last < first, last == math.MaxInt64, max(size, e.size) >= 0 && last >= max(size, e.size),
		part.size >= 0 && part.size != last-first+1:
		return errors.New("the server sent another range")
	}
	e.size, e.partEnd = max(size, e.size), last+1
	return nil
}

// endsAt reports whether resp says that e, whose size was unknown, has nothing from offset on.
func (e *representation) endsAt(resp *http.Response, offset int64) bool {
	if resp.StatusCode != http.StatusRequestedRangeNotSatisfiable || e.size >= 0 {
		return false
	}
	_, size := contentRange(resp)
	etag := field(resp, "Etag")
	return (size == offset || size < 0 && offset == e.partEnd) && (etag == "" || etag == e.etag)
}

// contentRange splits "bytes 5-9/10". The size is negative if it is not given.
func contentRange(resp *http.Response) (span string, size int64) {
	value, ok := strings.CutPrefix(strings.ToLower(field(resp, "Content-Range")), "bytes ")
	span, total, _ := strings.Cut(value, "/")
	size, err := strconv.ParseInt(total, 10, 64)
	switch {
	case ok && total == "*":
		return span, -1
	case !ok || err != nil || size < 0:
		return "", -1
	}
	return span, size
}

var errChanged = errors.New("the content has changed")
