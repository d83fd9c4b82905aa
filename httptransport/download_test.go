package httptransport_test

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// cutWriter breaks the response off after so many bytes.
type cutWriter struct {
	http.ResponseWriter
	left int
}

func (w *cutWriter) Write(p []byte) (int, error) {
	if len(p) <= w.left {
		w.left -= len(p)
		return w.ResponseWriter.Write(p)
	}
	_, _ = w.ResponseWriter.Write(p[:w.left])
	_ = http.NewResponseController(w.ResponseWriter).Flush()
	time.Sleep(time.Millisecond) // Lets those bytes arrive.
	panic(http.ErrAbortHandler)
}

// file serves content with net/http's own ranges, at most chunk bytes a request.
func file(content *io.SectionReader, chunk int) retrytest.Option {
	return retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(&cutWriter{w, chunk}, r, "file.bin", time.Time{}, io.NewSectionReader(content, 0, content.Size()))
	}))
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// looped repeats its bytes for ever.
type looped []byte

func (l looped) ReadAt(p []byte, offset int64) (int, error) {
	for n := 0; n < len(p); {
		n += copy(p[n:], l[(offset+int64(n))%int64(len(l)):])
	}
	return len(p), nil
}

// heapWatcher notes the largest live heap as a stream passes.
type heapWatcher struct{ sinceLook, peak uint64 }

func (w *heapWatcher) Write(p []byte) (int, error) {
	if w.sinceLook += uint64(len(p)); w.sinceLook > 10e6 {
		w.sinceLook, w.peak = 0, max(w.peak, liveHeap())
	}
	return len(p), nil
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestLargeDownloadSurvivesManyCuts(t *testing.T) {
	const size, cuts = 100_000_000, 20
	content := looped(noise(65_521))
	want := crc32.NewIEEE()
	_, err := io.Copy(want, io.NewSectionReader(content, 0, size))
	require.NoError(t, err)

	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(file(io.NewSectionReader(content, 0, size), size/(cuts+1)+1))
		base, open := countOpen(server.Transport())
		got, before := crc32.NewIEEE(), liveHeap()
		heap := &heapWatcher{peak: before}
		resp := get(t, newClient(t, base, retry.Config{}), server.URL)
		n, err := io.Copy(io.MultiWriter(got, heap), resp.Body)
		require.NoError(t, err)
		require.EqualValues(t, size, n)
		require.Equal(t, want.Sum32(), got.Sum32())
		require.Equal(t, cuts+1, server.Count())
		require.NoError(t, resp.Body.Close())
		require.Zero(t, open.Load())
		t.Logf("live heap grew by %d KiB, the server's included", (heap.peak-before)>>10)
		require.Less(t, heap.peak-before, uint64(8*mebibyte)) // HTTP/2's window is 4 MiB.
	})
}

func TestResumingBehavesLikeOneReader(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		data := noise(1000)
		server := serve(retrytest.ScriptFunc(func(n int, _ retrytest.Request) step {
			return []step{{}, {Status: 503}, {Drop: true}, {Stall: true}}[n%4]
		}), file(section(data), 99))
		client := newClient(t, server.Transport(), retry.Config{AttemptTimeout: time.Second, HedgeAfter: time.Minute})
		req := newRequest(retry.With(t.Context(), retry.Fields("name")), t, http.MethodGet, server.URL, nil)
		req.Header.Set("Authorization", "Bearer token")
		require.NoError(t, iotest.TestReader(do(t, client, req).Body, data))

		last := server.Requests()[server.Count()-1]
		require.Equal(t, "bytes=990-", last.Header.Get("Range"))
		require.Equal(t, `"1"`, last.Header.Get("If-Range"))
		require.Equal(t, "Bearer token", last.Header.Get("Authorization"))
		require.Equal(t, "fields=name", last.Query)
		require.Equal(t, header("Authorization", "Bearer token"), req.Header)
	})
}

// firstHalf is a 200 for "0123456789" that breaks off in the middle.
func firstHalf(pairs ...string) step {
	return step{Header: header(append(pairs, "Accept-Ranges", "bytes")...), Body: "01234", Drop: true}
}

func part(span, body string, pairs ...string) step {
	return step{Status: 206, Header: header(append(pairs, "Content-Range", "bytes "+span)...), Body: body}
}

func TestDownloadIsRightOrFails(t *testing.T) {
	tagged, old, recent := firstHalf("ETag", `"1"`, "Content-Length", "10"), httpDate(-time.Hour), httpDate(0)
	rest := part("5-9/10", "56789", "ETag", `"1"`)
	for name, c := range map[string]struct {
		script retrytest.Script
		// failure is empty if the download must succeed.
		failure string
	}{
		"unknown length":      {retrytest.Script{firstHalf("ETag", `"1"`), rest}, ""},
		"old date":            {retrytest.Script{firstHalf("Last-Modified", old), part("5-9/10", "56789", "Last-Modified", old)}, ""},
		"rest in two parts":   {retrytest.Script{tagged, part("5-6/10", "56", "ETag", `"1"`), part("7-9/10", "789", "ETag", `"1"`)}, ""},
		"no date on the part": {retrytest.Script{firstHalf("Last-Modified", old), part("5-9/10", "56789")}, ""},
		"no total":            {retrytest.Script{tagged, part("5-9/*", "56789", "ETag", `"1"`)}, ""},
		"never a total": {retrytest.Script{
			firstHalf("ETag", `"1"`), part("5-7/*", "567", "ETag", `"1"`), part("8-9/*", "89", "ETag", `"1"`), {Status: 416},
		}, ""},
		"cut after the last byte": {retrytest.Script{
			{Header: header("Accept-Ranges", "bytes", "ETag", `"1"`), Body: "0123456789", Drop: true},
			{Status: 416, Header: header("Content-Range", "bytes */10")},
		}, ""},
		"no encoding on the part": {retrytest.Script{firstHalf("ETag", `"1"`, "Content-Length", "10", "Content-Encoding", "gzip"), rest}, ""},
		"stored gzip": {retrytest.Script{
			firstHalf("ETag", `"1"`, "Content-Length", "10", "Content-Encoding", "gzip"),
			part("5-9/10", "56789", "ETag", `"1"`, "Content-Encoding", "gzip"),
		}, ""},

		"changed":                     {retrytest.Script{tagged, {Header: header("ETag", `"2"`), Body: "abcdefghij"}}, "has changed"},
		"If-Range ignored":            {retrytest.Script{tagged, part("5-9/10", "fghij", "ETag", `"2"`)}, "has changed"},
		"no tag on a part":            {retrytest.Script{tagged, part("5-9/10", "fghij")}, "has changed"},
		"another date":                {retrytest.Script{firstHalf("Last-Modified", old), part("5-9/10", "fghij", "Last-Modified", recent)}, "has changed"},
		"another size":                {retrytest.Script{tagged, part("5-10/11", "fghijk", "ETag", `"1"`)}, "has changed"},
		"Range ignored":               {retrytest.Script{tagged, {Header: header("ETag", `"1"`), Body: "0123456789"}}, "ignored the range"},
		"another range":               {retrytest.Script{tagged, part("4-9/10", "456789", "ETag", `"1"`)}, "another range"},
		"mislabelled range":           {retrytest.Script{tagged, part("5-9/10", "0123456789", "ETag", `"1"`)}, "another range"},
		"past the end":                {retrytest.Script{tagged, part("5-10/*", "fghijk", "ETag", `"1"`)}, "another range"},
		"unsatisfiable, and shorter":  {retrytest.Script{firstHalf("ETag", `"1"`), {Status: 416, Header: header("Content-Range", "bytes */3")}}, "HTTP 416"},
		"unsatisfiable for no reason": {retrytest.Script{firstHalf("ETag", `"1"`), {Status: 416}}, "HTTP 416"},
		"another encoding":            {retrytest.Script{tagged, part("5-9/10", "fghij", "ETag", `"1"`, "Content-Encoding", "gzip")}, "another encoding"},
		"redirect":                    {retrytest.Script{tagged, {Status: 302, Header: header("Location", "/other")}}, "status 302"},
		"gone":                        {retrytest.Script{tagged, {Status: 404}}, "HTTP 404"},
		"always down":                 {retrytest.Script{tagged, {Status: 503}}, "no attempts left"},
		"always dropped":              {retrytest.Script{tagged, {Drop: true}}, "no attempts left"},
		"no progress":                 {retrytest.Script{tagged, {Status: 206, Header: rest.Header, Drop: true}}, "no attempts left"},
		"empty parts":                 {retrytest.Script{tagged, {Status: 206, Header: rest.Header}}, "no attempts left"},
		"too much":                    {retrytest.Script{tagged, {Status: 206, Header: rest.Header, Messages: []string{"0123456789"}}}, "longer than the server said"},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(c.script)
				base, open := countOpen(server.Transport())
				req := newRequest(t.Context(), t, http.MethodGet, server.URL, nil)
				req.Header.Set("Accept-Encoding", "gzip")
				resp := do(t, newClient(t, base, retry.Config{}), req)
				got, err := io.ReadAll(resp.Body)
				if c.failure == "" {
					require.NoError(t, err)
					require.Equal(t, "0123456789", string(got))
				} else {
					require.ErrorContains(t, err, c.failure)
					require.NotErrorIs(t, err, io.EOF)
					require.Equal(t, "01234", string(got))
					require.LessOrEqual(t, server.Count(), 7)
					_, again := resp.Body.Read(make([]byte, 1))
					require.Equal(t, err, again)
				}
				require.NoError(t, resp.Body.Close())
				require.Zero(t, open.Load())
			})
		})
	}
}

func TestDownloadIsLeftAloneIfResumingIsNotSound(t *testing.T) {
	tagged := firstHalf("ETag", `"1"`)
	packed := firstHalf("ETag", `"1"`, "Content-Encoding", "gzip")
	packed.Body = gzipped(string(noise(1000)))[:500]
	for name, c := range map[string]struct {
		answer step
		method string
		header http.Header
		option retry.Option
	}{
		"no validator":       {answer: firstHalf()},
		"weak tag":           {answer: firstHalf("ETag", `W/"1"`, "Last-Modified", httpDate(-time.Hour))},
		"recent date":        {answer: firstHalf("Last-Modified", httpDate(0))},
		"malformed date":     {answer: firstHalf("Last-Modified", "yesterday")},
		"no ranges":          {answer: step{Header: header("ETag", `"1"`, "Accept-Ranges", "none"), Body: "01234", Drop: true}},
		"trailers":           {answer: firstHalf("ETag", `"1"`, "Trailer", "Checksum")},
		"transparent gzip":   {answer: packed},
		"gzip as it goes":    {answer: packed, header: header("Accept-Encoding", "gzip")},
		"caller's own range": {answer: tagged, header: header("Range", "bytes=0-")},
		"not a GET":          {answer: tagged, method: http.MethodPut},
		"at most once":       {answer: tagged, option: retry.AtMostOnce()},
		"retries off":        {answer: tagged, option: retry.Off()},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(c.answer)
				req := newRequest(retry.With(t.Context(), c.option), t, c.method, server.URL, nil)
				req.Header = c.header
				_, err := io.ReadAll(do(t, clientOf(t, server), req).Body)
				require.ErrorIs(t, err, io.ErrUnexpectedEOF)
				require.Equal(t, 1, server.Count())
			})
		})
	}
}

func TestWaitingReadIsInterrupted(t *testing.T) {
	tagged := firstHalf("ETag", `"1"`)
	for name, script := range map[string]retrytest.Script{
		"in the first body":  {{Header: tagged.Header, Body: "01234", Stall: true}},
		"in a wait":          {tagged, {Status: 503, RetryAfter: time.Minute}},
		"in a request":       {tagged, {Stall: true}},
		"in the second body": {tagged, {Status: 206, Header: part("5-9/10", "", "ETag", `"1"`).Header, Stall: true}},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				for _, byClose := range []bool{true, false} {
					server := serve(script)
					base, open := countOpen(server.Transport())
					ctx, cancel := context.WithCancel(t.Context())
					resp := do(t, newClient(t, base, retry.Config{}), newRequest(ctx, t, http.MethodGet, server.URL, nil))
					interrupt, start := cancel, time.Now()
					if byClose {
						interrupt = func() { _ = resp.Body.Close() }
					}
					time.AfterFunc(10*time.Second, interrupt)
					got, err := io.ReadAll(resp.Body)
					require.Error(t, err)
					require.Equal(t, "01234", string(got))
					require.Equal(t, 10*time.Second, time.Since(start))
					require.Equal(t, len(script), server.Count())
					require.NoError(t, resp.Body.Close())
					require.Zero(t, open.Load())
					cancel()
				}
			})
		})
	}
}

func TestErrorThatComesWithTheLastBytes(t *testing.T) {
	checksum := errors.New("the checksum is wrong")
	for cause, want := range map[error]error{io.ErrUnexpectedEOF: nil, checksum: checksum} {
		var requests atomic.Int64
		client := newClient(t, baseFunc(func(*http.Request) (*http.Response, error) {
			requests.Add(1)
			body := iotest.DataErrReader(io.MultiReader(strings.NewReader("01234"), iotest.ErrReader(cause)))
			return &http.Response{StatusCode: http.StatusOK, Header: firstHalf("ETag", `"1"`).Header, ContentLength: 5, Body: io.NopCloser(body)}, nil
		}), retrytest.Config())
		got, err := io.ReadAll(get(t, client, "http://api.test").Body)
		require.ErrorIs(t, err, want)
		require.Equal(t, "01234", string(got))
		require.EqualValues(t, 1, requests.Load())
	}
}
