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

// reportingBody tells the layers above if a successful response breaks off, as
// the call has then failed after all.
type reportingBody struct {
	io.ReadCloser
	ctx    context.Context
	marker *layer.Marker
	// around is the outer attempt, if the call is a write that it must not make again.
	around *layer.Attempt
	broke  sync.Once
}

func (b *reportingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if isBreak(err) {
		b.broke.Do(func() {
			b.around.AddUnrepeatable(1, false)
			b.marker.MarkIf(b.ctx, err)
		})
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
