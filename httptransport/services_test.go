package httptransport_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/retrytest"
)

func TestStatusesThatOnlyAnIdempotentCallRetries(t *testing.T) {
	const varnishPage = "<h1>Error 503 Backend fetch failed</h1>\n<h3>Guru Meditation:</h3>\n<p>XID: 3</p>"
	varnish := header("Server", "Varnish", "Retry-After", "5")
	for name, c := range map[string]struct {
		script      retrytest.Script
		read, write int
	}{
		"500":                   {retrytest.Script{{Status: 500}}, 3, 1},
		"500s after rate limit": {retrytest.Script{{Status: 429}, {Status: 429}, {Status: 500}}, 5, 3},
		"500 with a wait":       {retrytest.Script{{Status: 500, RetryAfter: time.Second}}, 7, 1},
		"an RPC's 500":          {retrytest.Script{{Status: 500, Body: `{"code":13,"message":"bug"}`}}, 1, 1},
		"520":                   {retrytest.Script{{Status: 520}}, 7, 1},
		"524":                   {retrytest.Script{{Status: 524}}, 7, 1},
		"409 with a wait":       {retrytest.Script{{Status: 409, RetryAfter: time.Second}}, 7, 1},
		"413 with a wait":       {retrytest.Script{{Status: 413, RetryAfter: time.Second}}, 7, 1},
		"404 with a bad wait":   {retrytest.Script{{Status: 404, Header: header("Retry-After", "soon")}}, 1, 1},
		"Varnish's 503":         {retrytest.Script{{Status: 503, Header: varnish}}, 7, 1},
		"Varnish behind nginx":  {retrytest.Script{{Status: 503, Header: header("Server", "nginx", "Retry-After", "5"), Body: varnishPage}}, 7, 1},
		"Varnish's 403":         {retrytest.Script{{Status: 403, Header: varnish}}, 1, 1},
		"Varnish's 404":         {retrytest.Script{{Status: 404, Header: varnish}}, 1, 1},
		"Varnish's 429":         {retrytest.Script{{Status: 429, Header: varnish}}, 7, 7},
		"invited":               {retrytest.Script{{Status: 500, Header: header("Stripe-Should-Retry", "true")}}, 7, 7},
		"forbidden":             {retrytest.Script{{Status: 500, RetryAfter: time.Second, Header: header("Stripe-Should-Retry", "false")}}, 1, 1},
	} {
		for method, want := range map[string]int{http.MethodGet: c.read, http.MethodPost: c.write} {
			t.Run(name+"/"+method, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server := retrytest.NewHTTP(t, c.script)
					req, err := http.NewRequestWithContext(t.Context(), method, server.URL, nil)
					require.NoError(t, err)
					resp, err := clientOf(t, server).Do(req)
					require.NoError(t, err)
					require.NoError(t, resp.Body.Close())
					assert.Equal(t, want, server.Count())
				})
			})
		}
	}
}

func TestGraphQLRateLimitInA200(t *testing.T) {
	const (
		query, mutation = `{"query":"{ viewer { login } }"}`, `{"query":"mutation { addStar }"}`
		limited         = `"errors":[{"type":"RATE_LIMITED","message":"API rate limit exceeded for user ID 1."}]`
		data            = `{"data":{"viewer":{}}}`
	)
	for name, c := range map[string]struct {
		request, first, remaining string
		wait                      time.Duration
	}{
		"query":                    {query, "{" + limited + "}", "0", 30 * time.Second},
		"mutation":                 {mutation, "{" + limited + "}", "0", 30 * time.Second},
		"secondary limit":          {query, `{"errors":[{"message":"You have exceeded a secondary rate limit."}]}`, "4000", time.Minute},
		"query that began":         {query, `{"data":null,` + limited + "}", "0", 30 * time.Second},
		"mutation that began":      {mutation, `{"data":null,` + limited + "}", "0", 0},
		"partial data":             {query, `{"data":{"a":1},` + limited + "}", "0", 0},
		"another error":            {query, `{"errors":[{"type":"NOT_FOUND"}]}`, "0", 0},
		"last call that was taken": {query, `{"data":{"a":"` + strings.Repeat("x", 100_000) + `"}}`, "0", 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := header("Content-Type", "application/json", "X-RateLimit-Resource", "graphql", "X-RateLimit-Remaining", c.remaining, "X-RateLimit-Reset", "30")
				server := retrytest.NewHTTP(t, retrytest.Script{{Status: 200, Header: h, Body: c.first}, {Status: 200, Body: data}})
				resp, err := clientOf(t, server).Post(server.URL+"/graphql", "application/json", strings.NewReader(c.request))
				require.NoError(t, err)
				body, err := io.ReadAll(resp.Body)
				require.NoError(t, err)
				require.NoError(t, resp.Body.Close())
				if c.wait == 0 {
					assert.Equal(t, c.first, string(body))
					return
				}
				require.JSONEq(t, data, string(body))
				assert.InDelta(t, c.wait.Seconds()+0.5, server.Gaps()[0].Seconds(), 0.5)
			})
		})
	}
}
