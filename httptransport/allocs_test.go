package httptransport_test

import (
	"bytes"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
)

// overhead returns what a round trip allocates over a base that allocates nothing.
func overhead(t *testing.T, req *http.Request, status int, answer http.Header) (count, size uint64) {
	t.Helper()
	const runs = 100
	resp, body, buf := &http.Response{}, io.NopCloser(iotest.ErrReader(io.EOF)), make([]byte, 32<<10)
	transport := httptransport.New(baseFunc(func(req *http.Request) (*http.Response, error) {
		for req.GetBody == nil && req.Body != nil {
			if _, err := req.Body.Read(buf); err != nil {
				break
			}
		}
		*resp = http.Response{StatusCode: status, Header: answer, Body: body, Request: req}
		return resp, nil
	}))
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	allocs := testing.AllocsPerRun(runs, func() {
		if _, err := transport.RoundTrip(req); err != nil {
			t.Error(err)
		}
	})
	runtime.ReadMemStats(&after)
	return uint64(allocs), (after.TotalAlloc - before.TotalAlloc) / (runs + 1)
}

func TestAllocationsOfASuccess(t *testing.T) {
	const url = "https://api.test/v1/documents/1?key=1"
	typical := header("Content-Type", "application/json", "ETag", `"1"`)
	large := bytes.NewReader(make([]byte, 8*mebibyte))
	for name, c := range map[string]struct {
		method string
		body   io.Reader
		answer http.Header
		allocs uint64
	}{
		"GET":           {http.MethodGet, nil, typical, 0},
		"resumable GET": {http.MethodGet, nil, header("Accept-Ranges", "bytes", "ETag", `"1"`), 1},
		"PUT":           {http.MethodPut, large, typical, 0},
		"POST":          {http.MethodPost, large, typical, 4},
	} {
		count, size := overhead(t, newRequest(t.Context(), t, c.method, url, c.body), http.StatusOK, c.answer)
		require.LessOrEqual(t, count, c.allocs, name)
		require.Less(t, size, uint64(2<<10), name)
	}
}

func TestAResumableGetTakesLittleMemoryUntilItBreaks(t *testing.T) {
	_, size := overhead(t, newRequest(t.Context(), t, http.MethodGet, "https://api.test", nil), http.StatusOK, header("Accept-Ranges", "bytes", "ETag", `"1"`))
	require.Less(t, size, uint64(512))
}

func TestAllocationsOfAFailureThatIsNotRetried(t *testing.T) {
	for _, status := range []int{http.StatusNotFound, http.StatusUnauthorized, http.StatusUnprocessableEntity} {
		count, _ := overhead(t, newRequest(t.Context(), t, http.MethodGet, "https://api.test", nil), status, header("Server", "test", "ETag", `"1"`))
		require.LessOrEqual(t, count, uint64(1), status)
	}
}

func TestAFailedMutationIsReadOnce(t *testing.T) {
	req := newRequest(t.Context(), t, http.MethodPost, "https://api.test/graphql", strings.NewReader(`{"query": "mutation { pay }"}`))
	reads, getBody := 0, req.GetBody
	req.GetBody = func() (io.ReadCloser, error) {
		reads++
		return getBody()
	}
	resp := do(t, newClient(t, answering(http.StatusBadGateway), retry.Config{}), req)
	require.Equal(t, retry.Unsafe, verdict(t, resp).Reason)
	require.Equal(t, 1, reads)
}

// zeros is a stream that starts again after each end.
type zeros struct{ size, read int64 }

func (z *zeros) Read(p []byte) (int, error) {
	if z.read >= z.size {
		z.read = 0
		return 0, io.EOF
	}
	z.read += int64(len(p))
	return len(p), nil
}

func TestStreamedUploadTakesBoundedMemory(t *testing.T) {
	_, size := overhead(t, newRequest(t.Context(), t, http.MethodPut, "https://api.test", &zeros{size: 1 << 30}), http.StatusOK, nil)
	require.Less(t, size, uint64(2*mebibyte))
}
