package statuspage_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/statuspage"
)

func send(t *testing.T, method, url, accept string) (*http.Response, string) {
	req, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	req.Header.Set("Accept", accept)
	resp, err := http.DefaultTransport.RoundTrip(req)
	require.NoError(t, err)
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp, string(body)
}

func serve(t *testing.T, h http.Handler) string {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func TestWorksAtAnyPath(t *testing.T) {
	r := newRetrier(t, retry.Config{})
	for i := range 30 {
		call(t.Context(), r, "tenant-"+strconv.Itoa(i), codes.OK)
	}
	h, mux := statuspage.Handler(r), http.NewServeMux()
	mux.Handle("/{$}", h)
	mux.Handle("/debug/retry", h)
	mux.Handle("GET /a/b/", h)
	mux.Handle("/stripped", http.StripPrefix("/stripped", h))
	url := serve(t, mux)

	for _, path := range []string{"/", "/debug/retry", "/a/b/", "/stripped"} {
		resp, page := send(t, http.MethodGet, url+path, "")
		require.Equal(t, http.StatusOK, resp.StatusCode)
		links := regexp.MustCompile(`<a href="([^"]*)"`).FindAllStringSubmatch(page, -1)
		require.Len(t, links, 2)
		for _, link := range links {
			next, err := resp.Request.URL.Parse(link[1])
			require.NoError(t, err)
			assert.Equal(t, path, next.Path)
			_, body := send(t, http.MethodGet, next.String(), "")
			assert.Contains(t, body, "tenant-9", "it sorts last, and both links show all")
		}
	}
}

func TestRegistersNothing(t *testing.T) {
	statuspage.Handler(nil)
	resp, _ := send(t, http.MethodGet, serve(t, http.DefaultServeMux)+"/debug/retry", "")
	assert.Equal(t, http.StatusNotFound, resp.StatusCode)
}

func TestAnswersOnlyGetAndHead(t *testing.T) {
	url := serve(t, statuspage.Handler(nil))
	_, page := send(t, http.MethodGet, url, "")
	resp, _ := send(t, http.MethodHead, url, "")
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	assert.EqualValues(t, len(page), resp.ContentLength)

	for _, method := range []string{http.MethodPost, http.MethodPut, http.MethodDelete, http.MethodOptions} {
		resp, _ := send(t, method, url, "")
		assert.Equal(t, http.StatusMethodNotAllowed, resp.StatusCode)
		assert.Equal(t, "GET, HEAD", resp.Header.Get("Allow"))
	}
}

func TestChoosesTheForm(t *testing.T) {
	const page, json = "text/html; charset=utf-8", "application/json"
	url := serve(t, statuspage.Handler(nil))
	for _, tc := range []struct{ query, accept, want string }{
		{"", "", page},
		{"", "*/*", page},
		{"", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", page},
		{"", "application/json", json},
		{"", "Application/JSON; charset=utf-8", json},
		{"", "application/json, text/plain, */*", json},
		{"", "text/html;q=0.5, application/json", json},
		{"", "application/json;q=0.5, text/html", page},
		{"", "application/json;q=0", page},
		{"", ";;,=", page},
		{"?format=json", "text/html", json},
		{"?format=html", "application/json", page},
	} {
		resp, _ := send(t, http.MethodGet, url+tc.query, tc.accept)
		assert.Equal(t, tc.want, resp.Header.Get("Content-Type"), "%+v", tc)
		assert.Equal(t, "no-store", resp.Header.Get("Cache-Control"))
		assert.Equal(t, "nosniff", resp.Header.Get("X-Content-Type-Options"))
		assert.Equal(t, "Accept", resp.Header.Get("Vary"))
	}

	resp, body := send(t, http.MethodGet, url+"?format=xml", "")
	assert.Equal(t, http.StatusBadRequest, resp.StatusCode)
	assert.Contains(t, body, "format must be html or json")
}

func TestAllowsOnlyItsOwnStyleAndScript(t *testing.T) {
	resp, page := send(t, http.MethodGet, serve(t, statuspage.Handler(nil)), "")
	hash := func(tag string) string {
		found := regexp.MustCompile("(?s)<"+tag+">(.+?)</"+tag+">").FindAllStringSubmatch(page, -1)
		require.Len(t, found, 1)
		sum := sha256.Sum256([]byte(found[0][1]))
		return base64.StdEncoding.EncodeToString(sum[:])
	}
	assert.Equal(t, fmt.Sprintf("default-src 'none'; style-src 'sha256-%s'; script-src 'sha256-%s'; connect-src 'self'; "+
		"img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'", hash("style"), hash("script")),
		resp.Header.Get("Content-Security-Policy"))
	assert.Contains(t, page, `<link rel="icon" href="data:,">`)
	assert.NotRegexp(t, `src=|url\(|@import|https?:`, page)
}

func BenchmarkHandler(b *testing.B) {
	for _, targets := range []int{0, 1000} {
		r := newRetrier(b, retry.Config{})
		for i := range targets {
			call(b.Context(), r, fmt.Sprintf("tenant-%d.storage.example.com", i), codes.NotFound)
		}
		h := statuspage.Handler(r)
		for _, form := range []struct{ name, url string }{{"page", "/"}, {"all", "/?all"}, {"json", "/?format=json"}} {
			b.Run(fmt.Sprintf("targets=%d/%s", targets, form.name), func(b *testing.B) {
				req := httptest.NewRequest(http.MethodGet, form.url, nil)
				b.ReportAllocs()
				var w *httptest.ResponseRecorder
				for b.Loop() {
					w = httptest.NewRecorder()
					h.ServeHTTP(w, req)
				}
				b.ReportMetric(float64(w.Body.Len()), "body-B")
			})
		}
	}
}
