package statuspage_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// assertShownAs uses name as a key and as a limit's name, with one call waiting for that limit.
func assertShownAs(t *testing.T, name, want string) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{Name: name, Count: 1, Per: time.Minute}}})
		leaveWaiting(t, 2, func() { call(t.Context(), r, name, codes.OK) })
		for _, key := range []string{"targets", "quotas", "waits"} {
			assert.Equal(t, []string{want}, names(t, r, key), key)
		}
		assert.Equal(t, 4, strings.Count(visible(r, ""), want), "the wait's target and limit, the quota and the target")
		assert.True(t, utf8.ValidString(get(r, "")))
	})
}

func TestNamesStayText(t *testing.T) {
	for _, name := range []string{
		`<script>alert(1)</script>`, `"><img src=x onerror=alert(1)>`, `</bdi></main>`, `&lt;b&gt; {{.}}`, "東京 café שלום \uFFFD",
		"127.0.0.1:43211", "[::1]:8080", "shard#3", "alice@example.com", "tokens/minute", "http://[::1]:8080/v1", "redis://a:6379,b:6379", "who?",
		"123e4567-e89b-12d3-a456-426614174000", "GenerateRequestsPerMinutePerProjectPerModel-FreeTier",
		"generativelanguage.googleapis.com/generate_content_requests", "https://registry.example.com/@scope/name",
		"GET /v1/documents/*, /pkg.Service/GetDocument*",
	} {
		t.Run(name, func(t *testing.T) { assertShownAs(t, name, name) })
	}
}

func TestHiddenCharactersAreSpelledOutAndLongNamesCut(t *testing.T) {
	for test, tc := range map[string]struct{ name, want string }{
		"invalid UTF-8": {"a\xff\xc3b", `a\xff\xc3b`},
		"bidi":          {"abc\u202efed\u2066", `abc\u202efed\u2066`},
		"control":       {"a\x00\x1b[2J\r\n\u0085", `a\x00\x1b[2J\r\n\u0085`},
		"zero width":    {"pay\u200bments", `pay\u200bments`},
		"long":          {strings.Repeat("é", 20_000), strings.Repeat("é", 120) + "…"},
	} {
		t.Run(test, func(t *testing.T) { assertShownAs(t, tc.name, tc.want) })
	}
}

func TestSecretsInNamesAreMasked(t *testing.T) {
	for name, want := range map[string]string{
		"https://ann:hunter2@example.com/v1?key=abc":     "https://…@example.com/v1?…",
		"https://hunter2@example.com":                    "https://…@example.com",
		"postgres://ann:hun@ter/2@db/orders":             "postgres://…@db/orders",
		"postgres://ann:hun?ter2@db/orders":              "postgres://…",
		"ann:hunter2@tcp(db:3306)/orders":                "…@tcp(db:3306)/orders",
		"host=db password=hunter2 user=ann":              "host=db password=… user=ann",
		"https://example.com/find?q=two words&sig=abc":   "https://example.com/find?…",
		"https://example.com?to=ann@example.com&sig=abc": "https://example.com?…",
		"example.com?sig=abc":                            "example.com?…",
		"https://example.com#sig=abc":                    "https://example.com#…",
		"example.com/back#sig=abc":                       "example.com/back#…",
		"https://example.com/hooks/T01/abc":              "https://example.com/hooks/…/…",
		"example.com/bot123456:AAH4dq7Tcv/sendMessage":   "example.com/…/sendMessage",
		"sk-test-0aB1cD2eF3gH4iJ5kL6mN7oP-8qR_9s":        "sk-test-…",
		"Bearer 0123456789abcdef0123456789abcdef":        "Bearer 01234567…",
	} {
		t.Run(want, func(t *testing.T) { assertShownAs(t, name, want) })
	}
}

func TestAPasswordIsMaskedInAKeyThatUsageCutsShort(t *testing.T) {
	r := newRetrier(t, retry.Config{})
	call(t.Context(), r, "postgres://ann:"+strings.Repeat("hunter2.", 100)+"@db/orders", codes.OK)
	assert.Equal(t, []string{"postgres://…"}, names(t, r, "targets"))
}

func TestNothingSecretInAHeldRequestShows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		fetch := fetcher(t, r, retrytest.NewHTTP(t, retrytest.ScriptFunc(func(int, retrytest.Request) retrytest.Step {
			return retrytest.Step{Status: http.StatusTooManyRequests, Body: "bad key hunter2"}
		})))
		leaveWaiting(t, 20, func() { fetch("http://ann:hunter2@api.test/hooks/hunter2/send?key=hunter2") })
		pass(5 * time.Second)
		assert.Contains(t, list(t, r, "holds"), "api.test")
		assert.NotContains(t, get(r, "")+get(r, "?format=json"), "hunter2")
	})
}

func TestAServersNameForItsQuotaStaysText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		fetch := fetcher(t, r, retrytest.NewHTTP(t, retrytest.ScriptFunc(func(int, retrytest.Request) retrytest.Step {
			return retrytest.Step{Status: http.StatusTooManyRequests, Body: `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","details":[
				{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[{"quotaId":"<u>/v1?key=hunter2","quotaValue":"10"}]}]}}`}
		})))
		leaveWaiting(t, 20, func() { fetch("http://api.test/v1/items") })
		pass(5 * time.Second)
		assert.Contains(t, visible(r, ""), `HTTP 429 quota <u>/v1?…`)
		assert.Contains(t, visible(r, ""), `<u>/v1?… stated by api.test`)
		assert.NotContains(t, get(r, "")+get(r, "?format=json"), "hunter2")
	})
}
