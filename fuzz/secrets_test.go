package fuzz_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/redact"
	"github.com/retry/retry/statuspage"
)

const secret = "q7Zx9KfW2mVb4Rt8"

// secretURL has the secret in its password, its path and its query.
func secretURL(user, before, after, query string) string {
	return (&url.URL{
		Scheme: "https", User: url.UserPassword(user, secret), Host: "api.test",
		Path: "/" + before + "/" + secret + "/" + after, RawQuery: url.Values{query: {secret}}.Encode(),
	}).String()
}

func FuzzRedaction(f *testing.F) {
	f.Add("Get ", "me", "v1/hooks", "documents:batchGet", "key")
	f.Add(`a://b "`, "a@b", "?", "#", "")
	f.Add("\xff?", "", "", "", "é")
	f.Fuzz(func(t *testing.T, text, user, before, after, query string) {
		if strings.Contains(text+user+before+after+query, secret) {
			t.Skip()
		}
		require.NotContains(t, redact.Text(text+` "`+secretURL(user, before, after, query)+`": `+text), secret)
		if !strings.ContainsAny(text, "/?") {
			require.Equal(t, text, redact.Text(text), "text with no URL is left alone")
		}
		masked := redact.Path(before)
		require.Equal(t, strings.Count(before, "/"), strings.Count(masked, "/"))
		require.NotContains(t, redact.Path(before+"/token/"+after+"/s3"), "/token/"+after+"/s3")
	})
}

// statusPage returns the page's handler after a call under each key.
func statusPage(t *testing.T, keys ...string) func(query, accept string) *httptest.ResponseRecorder {
	r := neverWaiting(t)
	for _, key := range keys {
		require.NoError(t, r.Do(t.Context(), func(context.Context) error { return nil }, retry.Key(key)))
	}
	handler := statuspage.Handler(r)
	return func(query, accept string) *httptest.ResponseRecorder {
		req, page := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
		req.URL.RawQuery, req.Header["Accept"] = query, []string{accept}
		handler.ServeHTTP(page, req)
		return page
	}
}

func FuzzStatusPageName(f *testing.F) {
	for _, name := range []string{"orders", `<script>"&`, "a:b@c/d?e#f", "\u202e\xff\x00", "token=a", strings.Repeat("é", 200)} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if strings.Contains(name, secret) {
			t.Skip()
		}
		get := statusPage(t, "key "+name, secretURL(name, name, name, name))
		page, data := get("", "").Body.String(), get("format=json", "").Body.String()
		plain := statusPage(t, "one", "two")("", "").Body.String()
		require.Equal(t, strings.Count(plain, "<"), strings.Count(page, "<"), "a name adds no markup")
		require.True(t, utf8.ValidString(page) && json.Valid([]byte(data)))
		require.NotContains(t, page+data, secret)
		require.NotContains(t, page+data, "\u202e")
	})
}

func FuzzStatusPageRequest(f *testing.F) {
	f.Add("", "text/html, application/json;q=0.9")
	f.Add("all&format=json", "text/html")
	f.Add("format=%3Cb%3E;%", "application/json;q=NaN,,*/*")
	f.Add("", "Application/JSON")
	f.Fuzz(func(t *testing.T, query, accept string) {
		page := statusPage(t, "orders")(query, accept)
		values, _ := url.ParseQuery(query)
		format := values.Get("format")
		if format != "" && format != "json" && format != "html" {
			require.Equal(t, http.StatusBadRequest, page.Code)
			require.NotContains(t, page.Body.String(), "<")
			return
		}
		require.Equal(t, http.StatusOK, page.Code)
		require.Contains(t, page.Body.String(), "orders")
		isJSON := page.Header().Get("Content-Type") == "application/json"
		require.Equal(t, isJSON, json.Valid(page.Body.Bytes()))
		if format != "" || !strings.Contains(strings.ToLower(accept), "application/json") {
			require.Equal(t, format == "json", isJSON)
		}
	})
}
