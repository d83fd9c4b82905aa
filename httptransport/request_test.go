package httptransport_test

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func TestFieldMask(t *testing.T) {
	const mask = "fields=results%28parent%2Ccontent%29"
	over(t, func(t *testing.T, serve serveFunc) {
		for _, c := range []struct {
			query, want string
			header      http.Header
		}{
			{"", mask, nil},
			{"z=1&a=%7e+b;c&flag&subfields=x", "z=1&a=%7e+b;c&flag&subfields=x&" + mask, nil},
			{"q=fields&", "q=fields&" + mask, nil},
			{"a=1&fields=name", "a=1&fields=name", nil},
			{"%24fields=name", "%24fields=name", nil},
			{"a=1", "a=1", header("X-Goog-FieldMask", "name")},
			{"a=1", "a=1", http.Header{"x-goog-fieldmask": {"name"}}},
		} {
			server := serve(step{Status: 429}, step{})
			req := post(t, server.URL+"/?"+c.query, retry.Fields("results.parent,results.content"))
			req.Header = c.header
			require.NoError(t, outcome(clientOf(t, server), req))
			require.Equal(t, c.want, server.Requests()[0].Query)
			require.Equal(t, c.want, server.Requests()[1].Query)
			require.Equal(t, c.query, req.URL.RawQuery)
		}
	})
}

func TestFieldMaskByRuleStaysOffRedirects(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 302, Header: header("Location", "/docs/signed?signature=1")}, step{})
		client := newClient(t, server.Transport(), retry.Config{Rules: []retry.Rule{{Methods: []string{"GET /docs/*"}, Fields: "name"}}})
		text(t, get(t, client, server.URL+"/docs/a"))
		require.Equal(t, "fields=name", server.Requests()[0].Query)
		require.Equal(t, "signature=1", server.Requests()[1].Query)
	})
}

func TestMalformedFieldMaskSendsNothing(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve()
		err := outcome(clientOf(t, server), post(t, server.URL, retry.Fields("results(parent")))
		require.Equal(t, retry.BadOption, stopped(t, err).Reason)
		require.Zero(t, server.Count())
	})
}

func TestTargetIsTheHostWithoutItsUsualPort(t *testing.T) {
	var got retry.Event
	client := newClient(t, answering(200), retry.Config{OnEvent: func(_ context.Context, e retry.Event) { got = e }})
	for address, want := range map[string]string{
		"https://me:secret@API.test:443": "api.test", "http://api.test:80": "api.test",
		"http://api.test:8080": "api.test:8080", "https://[::1]:443": "[::1]", "http://[::80]": "[::80]",
	} {
		get(t, client, address)
		require.Equal(t, []string{want, "GET", "/"}, []string{got.Target, got.Verb, got.Method})
	}
}

// Each form holds a tenant's name and, where real ones change, a request's number.
func TestHoldsFollowTheCredential(t *testing.T) {
	for _, form := range []string{
		"Authorization: Bearer TENANT",
		"Authorization: token TENANT",
		"Authorization: AWS4-HMAC-SHA256 Credential=TENANT/20000101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=NONCE",
		"Authorization: SharedKey TENANT:NONCE",
		`Authorization: OAuth oauth_consumer_key="app", oauth_nonce="NONCE", oauth_token="TENANT"`,
		`Authorization: Digest username="TENANT", nc=NONCE`,
		"X-Goog-Api-Key: TENANT\nCookie: seen=NONCE\nProxy-Authorization: NONCE",
		"x-api-key: TENANT",
		"Authorization: Bearer shared\nX-Goog-User-Project: TENANT",
		"Cookie: session=TENANT",
		"http://api.test/docs?page=NONCE&key=TENANT",
		"http://api.test/docs?api_key=TENANT",
		"http://api.test/docs?access_token=TENANT",
		"http://api.test/docs?X-Amz-Credential=TENANT&X-Amz-Signature=NONCE",
		"http://TENANT:secret@api.test/docs",
	} {
		synctest.Test(t, func(t *testing.T) {
			transport := newClient(t, answering(429), retry.Config{MaxAttempts: 1, Hold: quota.HoldFailFast}).Transport
			held := func(tenant string, n int) bool {
				req := newRequest(t.Context(), t, http.MethodGet, "http://api.test/docs", nil)
				for line := range strings.Lines(strings.NewReplacer("TENANT", tenant, "NONCE", strconv.Itoa(n)).Replace(form)) {
					if name, value, ok := strings.Cut(strings.TrimSpace(line), ": "); ok {
						req.Header[name] = []string{value}
					} else {
						req.URL, _ = url.Parse(line)
					}
				}
				_, err := transport.RoundTrip(req)
				return err != nil && stopped(t, err).Reason == retry.Held
			}
			for n := range 50 {
				held("hot", n)
			}
			require.True(t, held("hot", 50), form)
			require.False(t, held("calm", 51), form)
		})
	}
}

// answering is a base whose responses have nothing but a status: the last repeats.
func answering(statuses ...int) baseFunc {
	return func(*http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: statuses[0]}
		if len(statuses) > 1 {
			statuses = statuses[1:]
		}
		return resp, nil
	}
}

// oddContext can't be compared with ==.
type oddContext struct {
	context.Context
	_ []int
}

func TestOddBasesAndRequests(t *testing.T) {
	bare := (&http.Request{URL: &url.URL{Scheme: "http", Host: "api.test"}}).WithContext(oddContext{Context: t.Context()})
	roundTrip := func(base http.RoundTripper, req *http.Request) (*http.Response, error) {
		return newClient(t, base, retrytest.Config()).Transport.RoundTrip(req)
	}

	resp, err := roundTrip(answering(503, 429, 200), bare)
	require.NoError(t, err)
	require.Equal(t, 200, resp.StatusCode)

	resp, err = roundTrip(answering(503), bare)
	require.NoError(t, err)
	require.Equal(t, 7, verdict(t, resp).Attempts)

	_, err = roundTrip(baseFunc(func(*http.Request) (*http.Response, error) { return nil, nil }), bare)
	require.ErrorContains(t, err, "neither a response nor an error")

	body := &source{Reader: http.NoBody}
	resp, err = roundTrip(baseFunc(func(*http.Request) (*http.Response, error) { return &http.Response{Body: body}, assert.AnError }), bare)
	require.Nil(t, resp)
	require.ErrorIs(t, err, assert.AnError)
	require.EqualValues(t, 1, body.closes.Load())

	_, err = roundTrip(&http.Transport{}, &http.Request{})
	require.ErrorContains(t, err, "nil Request.URL")
}

func TestMockThatRepeatsOneResponseIsRetriedEachTime(t *testing.T) {
	canned, calls := &http.Response{StatusCode: http.StatusServiceUnavailable, Body: io.NopCloser(strings.NewReader("busy"))}, 0
	client := newClient(t, baseFunc(func(*http.Request) (*http.Response, error) { calls++; return canned, nil }), retrytest.Config())
	get(t, client, "http://api.test")
	get(t, client, "http://api.test")
	require.Equal(t, 14, calls)
}

func TestCloseIdleConnectionsReachesTheBase(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve()
		client := clientOf(t, server)
		text(t, get(t, client, server.URL))
		synctest.Wait()
		client.CloseIdleConnections()
		text(t, get(t, client, server.URL))
		require.NotEqual(t, server.Requests()[0].RemoteAddr, server.Requests()[1].RemoteAddr)
	})
}

func TestMayReplaceTheDefaultTransport(t *testing.T) {
	defer func(old http.RoundTripper) { http.DefaultTransport = old }(http.DefaultTransport)
	http.DefaultTransport = answering(204)
	http.DefaultTransport = httptransport.New(nil, nil, httptransport.WithRetrier(nil))
	require.Equal(t, 204, get(t, http.DefaultClient, "http://api.test").StatusCode)
}
