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
	etag, modified, encoding string
	// size is negative until it is known.
	size int64
}

func editionOf(resp *http.Response) edition {
	h := resp.Header
	e := edition{etag: h.Get("Etag"), modified: h.Get("Last-Modified"), encoding: h.Get("Content-Encoding"), size: resp.ContentLength}
	if e.size == 0 {
		e.size = -1 // A base may leave it unset.
	}
	return e
}

// isResumable reports whether the rest of resp could be asked for, and proved to belong to it.
func isResumable(resp *http.Response) bool {
	ranges := resp.Header["Accept-Ranges"]
	if len(ranges) == 0 || !strings.EqualFold(ranges[0], "bytes") || resp.Uncompressed || len(resp.Trailer) > 0 {
		return false
	}
	e := editionOf(resp)
	if e.encoding != "" && e.size < 0 {
		return false // Compressed as it goes, so it may come out differently next time.
	}
	if e.etag != "" {
		return !strings.HasPrefix(e.etag, "W/")
	}
	if e.modified == "" {
		return false
	}
	modified, err := http.ParseTime(e.modified)
	if err != nil {
		return false
	}
	date, err := http.ParseTime(resp.Header.Get("Date"))
	return err == nil && date.Sub(modified) >= minDateAge
}

// accept checks that resp continues e at offset, and learns e's size from it.
// It does not trust the server to have heeded If-Range.
func (e *edition) accept(resp *http.Response, offset int64) error {
	part := editionOf(resp)
	switch {
	case resp.StatusCode != http.StatusPartialContent && resp.StatusCode != http.StatusOK:
		return fmt.Errorf("the server answered with status %d", resp.StatusCode)
	case part.etag != e.etag, part.modified != e.modified && e.etag == "":
		return errChanged
	case resp.StatusCode == http.StatusOK:
		return errors.New("the server ignored the range")
	case part.encoding != e.encoding || resp.Uncompressed:
		return errors.New("the rest came in another encoding")
	}
	var first, last, size int64
	_, err := fmt.Sscanf(strings.ToLower(resp.Header.Get("Content-Range")), "bytes %d-%d/%d", &first, &last, &size)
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
