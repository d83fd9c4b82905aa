package httptransport

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// minDateAge is how much older than its response a Last-Modified must be to rule
// out a second change within that second, allowing for clocks that differ
// (RFC 9110, section 8.8.2.2).
const minDateAge = time.Minute

// edition identifies the exact bytes of a download.
type edition struct {
	// modified is set only if there is no etag.
	etag, modified, encoding string
	// size is negative until it is known.
	size int64
}

func editionOf(resp *http.Response) edition {
	e := edition{etag: field(resp, "Etag"), encoding: field(resp, "Content-Encoding"), size: resp.ContentLength}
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

// isProvable reports whether a later response could be shown to continue resp, whose edition is e.
func (e *edition) isProvable(resp *http.Response) bool {
	if e.encoding != "" && e.size < 0 {
		return false // Compressed as it goes, so it may come out differently next time.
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

// accept checks that resp continues e at offset, and learns e's size from it.
// It does not trust the server to have heeded If-Range.
func (e *edition) accept(resp *http.Response, offset int64) error {
	part := editionOf(resp)
	switch {
	case resp.StatusCode != http.StatusPartialContent && resp.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered with status %d", resp.StatusCode)
	case part.etag != e.etag, part.modified != e.modified:
		return errChanged
	case resp.StatusCode == http.StatusOK:
		return errors.New("the server ignored the range")
	case part.encoding != e.encoding || resp.Uncompressed:
		return errors.New("the rest came in another encoding")
	}
	var first, last, size int64
	_, err := fmt.Sscanf(strings.ToLower(field(resp, "Content-Range")), "bytes %d-%d/%d", &first, &last, &size)
	switch {
	case err != nil, first != offset, last < first, last >= size, part.size >= 0 && part.size != last-first+1:
		return errors.New("the server sent another range")
	case e.size >= 0 && size != e.size:
		return errChanged
	}
	e.size = size
	return nil
}

var errChanged = errors.New("the content has changed")
