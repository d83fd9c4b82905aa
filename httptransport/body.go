package httptransport

import (
	"context"
	"io"
	"maps"
	"net/http"
	"sync"

	"github.com/retry/retry/internal/layer"
)

// releasingBody keeps the call's contexts alive until it ends or is closed.
type releasingBody struct {
	io.ReadCloser
	release context.CancelFunc
}

func (b *releasingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		b.release()
	}
	return n, err
}

func (b *releasingBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// resultBody is the answer to a write that was made under retry.Do. If it breaks,
// the function never learns the result, and must not make the write again.
type resultBody struct {
	io.ReadCloser
	attempt *layer.Attempt
	broke   sync.Once
}

func (b *resultBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if isBreak(err) {
		b.broke.Do(func() { b.attempt.AddUnrepeatable(1, false) })
	}
	return n, err
}

// trailerCopier copies a trailer when the body ends, for a reader that must not
// share the original with another goroutine.
type trailerCopier struct {
	io.ReadCloser
	from, to *http.Header
}

func (c *trailerCopier) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	if err == io.EOF && len(*c.from) > 0 {
		if *c.to == nil {
			*c.to = http.Header{}
		}
		maps.Copy(*c.to, *c.from)
	}
	return n, err
}
