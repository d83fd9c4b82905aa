package httptransport

import (
	"context"
	"io"
	"net/http"
	"sync"
)

const minSpoolSize = 512

// spool records the start of a stream, so that it can be read again. It reads the source in another
// goroutine. So a reader can stop waiting for a slow source, and the bytes that come later are kept
// for the next reader.
//
// A spool becomes final when there can be no next reader. Its last reader then reads the source
// directly once it is past the recording, and closes the source when it is closed.
type spool struct {
	source io.ReadCloser
	// limit is the most that is recorded. length is the source's length, if it is positive.
	limit  int
	length int64

	mu       sync.Mutex
	recorded []byte
	// err is what ended the source.
	err error
	// reader is the one that is open, if any.
	reader *spoolReader
	// changed is closed to wake those who wait.
	changed chan struct{}
	// filling says that a goroutine is reading the source. final says that no new reader
	// will be opened. paused keeps the reader from passing the limit, which would set final.
	filling, paused, final, closed bool
	// eager says that someone is waiting for all that the limit allows.
	eager bool
}

// open starts a new reader at the beginning. ctx ends its waits.
func (t *spool) open(ctx context.Context) *spoolReader {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.reader, t.paused = &spoolReader{spool: t, ctx: ctx}, false
	return t.reader
}

// fill starts to record up to n more bytes, unless a read is under way. The caller holds mu.
func (t *spool) fill(n int) {
	if !t.filling {
		t.filling = true
		go t.record(t.room(n))
	}
}

// room returns the space for up to n more bytes. The caller holds mu.
func (t *spool) room(n int) []byte {
	have := len(t.recorded)
	if have == cap(t.recorded) {
		// One byte beyond the length leaves room to meet the end.
		size := max(min(t.length, int64(t.limit))+1, 4*int64(have))
		if t.length <= 0 {
			size = max(size, minSpoolSize)
		}
		t.recorded = append(make([]byte, 0, min(size, int64(t.limit))), t.recorded...)
	}
	return t.recorded[have:min(have+n, cap(t.recorded))]
}

// record reads into room. It reads on while more is sure to be wanted, which saves
// a goroutine and a wait for each further read.
func (t *spool) record(room []byte) {
	for more := true; more; {
		n, err := t.source.Read(room)
		t.mu.Lock()
		have := len(t.recorded) + n
		t.recorded = t.recorded[:have]
		t.noteEnd(err)
		endIsDue := int64(have) == t.length && !t.final
		if more = err == nil && n > 0 && have < t.limit && (t.eager || endIsDue); more {
			room = t.room(t.limit)
		}
		if t.filling = more; !more || !t.eager {
			t.wake()
		}
		t.mu.Unlock()
	}
}

// noteEnd ignores an error that closing the source may have caused. The caller holds mu.
func (t *spool) noteEnd(err error) {
	if !t.closed {
		t.err = err
	}
}

// await releases mu until something changes, and reports false if ctx ends first.
func (t *spool) await(ctx context.Context) bool {
	if t.changed == nil {
		t.changed = make(chan struct{})
	}
	changed := t.changed
	t.mu.Unlock()
	defer t.mu.Lock()
	select {
	case <-changed:
		return true
	case <-ctx.Done():
		return false
	}
}

func (t *spool) wake() {
	if t.changed != nil {
		close(t.changed)
		t.changed = nil
	}
}

// update applies a change, and closes the source if nobody can need it any more.
func (t *spool) update(change func()) error {
	t.mu.Lock()
	change()
	t.wake()
	spent := !t.closed && t.reader == nil && (t.final || t.err != nil)
	t.closed = t.closed || spent
	t.mu.Unlock()
	if spent {
		return t.source.Close()
	}
	return nil
}

// spoolReader is one pass over a spool. Close interrupts a Read.
type spoolReader struct {
	spool  *spool
	ctx    context.Context
	offset int
}

func (r *spoolReader) Read(p []byte) (int, error) {
	t := r.spool
	t.mu.Lock()
	defer t.mu.Unlock()
	for {
		switch {
		case t.reader != r:
			return 0, http.ErrBodyReadAfterClose
		case r.offset < len(t.recorded) || len(p) == 0:
			n := copy(p, t.recorded[r.offset:])
			r.offset += n
			return n, nil
		case t.err != nil:
			return 0, t.err
		case !t.final && len(t.recorded) < t.limit:
			t.fill(min(len(p), t.limit))
		case !t.filling && (t.final || !t.paused):
			t.final, t.recorded, r.offset = true, nil, 0
			return t.readPast(p)
		}
		if !t.await(r.ctx) {
			return 0, context.Cause(r.ctx)
		}
	}
}

// readPast reads the source without recording it. It releases mu meanwhile.
func (t *spool) readPast(p []byte) (n int, err error) {
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		t.noteEnd(err)
	}()
	return t.source.Read(p)
}

func (r *spoolReader) Close() error {
	return r.spool.update(func() {
		if r.spool.reader == r {
			r.spool.reader = nil
		}
	})
}
