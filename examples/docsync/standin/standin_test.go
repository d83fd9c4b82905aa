package standin_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/examples/docsync/standin"
)

func get(s *standin.Service, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	s.ServeHTTP(w, httptest.NewRequest(http.MethodGet, target, nil))
	return w
}

func TestEnforcesThePublishedRules(t *testing.T) {
	const batch = "/v1/documents:batchGet?key=k"
	var s standin.Service
	for target, want := range map[string]int{
		"/v1/documents/a":                                      http.StatusUnauthorized,
		"/v1/documents/a?key=k&fields=content":                 http.StatusOK,
		"/v1/documents/a?key=k&fields=documents(content)":      http.StatusBadRequest,
		batch + strings.Repeat("&names=documents/a", 20):       http.StatusOK,
		batch + strings.Repeat("&names=documents/a", 21):       http.StatusBadRequest,
		batch + "&names=documents/" + strings.Repeat("a", 491): http.StatusBadRequest,
		batch + "&names=documents/a&names=documents/missing":   http.StatusNotFound,
	} {
		assert.Equal(t, want, get(&s, target).Code, target)
	}
	assert.JSONEq(t, `{"documents":[{"name":"documents/b"},{"name":"documents/a"}]}`,
		get(&s, batch+"&names=documents/b&names=documents/a&fields=documents(name)").Body.String())
}

func TestAdmitsAHundredRequestsInAnyMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s standin.Service
		for range 100 {
			assert.Equal(t, http.StatusNotFound, get(&s, "/v1/documents/missing?key=k").Code)
		}
		time.Sleep(time.Minute - 1)
		assert.Equal(t, http.StatusTooManyRequests, get(&s, "/v1/documents/a?key=k").Code)
		time.Sleep(time.Nanosecond)
		assert.Equal(t, http.StatusOK, get(&s, "/v1/documents/a?key=k").Code)
		assert.Equal(t, 1, s.Counts().Throttled)
	})
}
