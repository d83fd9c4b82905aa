package httptransport_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

func TestAnswerThatBeginsAsTheAttemptTimesOutIsWholeOrRetried(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Messages: []string{"first ", "second"}, Interval: time.Millisecond})
		plain, late := server.Transport(), true
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := plain.RoundTrip(req)
			if late {
				late = false
				<-req.Context().Done()
			}
			return resp, err
		})
		client := newClient(t, base, retry.Config{AttemptTimeout: time.Microsecond, MaxAttemptTimeout: time.Second})
		require.Equal(t, "first second", text(t, get(t, client, server.URL)))
	})
}

func TestPanickingHookLosesNoResponse(t *testing.T) {
	on := func(kind retry.EventKind) retry.Config {
		return retry.Config{OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == kind {
				panic("hook")
			}
		}}
	}
	classify := retry.Config{Classify: func(policy.Failure) policy.Failure { panic("hook") }}
	hedged := classify
	hedged.HedgeAfter = time.Millisecond
	for name, c := range map[string]struct {
		cfg    retry.Config
		answer step
	}{
		"success":            {on(retry.EventSuccess), step{Status: 200, Body: "{", Stall: true}},
		"retry":              {on(retry.EventRetry), step{Status: 503, Body: "{", Stall: true}},
		"give up":            {on(retry.EventGiveUp), step{Status: 404, Body: "{", Stall: true}},
		"classify":           {classify, step{Status: 503, Body: "{", Stall: true}},
		"classify in a race": {hedged, step{Status: 503, Body: "{", Stall: true, Delay: time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(c.answer)
				base, open := countOpen(server.Transport())
				c.cfg.Limits = []quota.Limit{{InFlight: 2}}
				r, err := retry.New(c.cfg)
				require.NoError(t, err)
				client := &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}
				require.PanicsWithValue(t, "hook", func() { get(t, client, server.URL) })
				synctest.Wait()
				require.Zero(t, open.Load())
				require.Zero(t, r.Usage().Limits[0].InFlight)
			})
		})
	}
}

func TestTrailersOfASlowErrorBodyAreTheCallersAlone(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 403, Messages: []string{"no", ""}, Interval: 3 * time.Second, Trailer: header("Checksum", "7")})
		for _, client := range []*http.Client{clientOf(t, server), {Transport: server.Transport()}} {
			resp := get(t, client, server.URL)
			require.Error(t, httptransport.CheckResponse(resp))
			time.Sleep(5 * time.Second)
			require.Empty(t, resp.Trailer.Get("Checksum"), "it comes when the caller reads to the end")
			require.Equal(t, "no", text(t, resp))
			require.Equal(t, "7", resp.Trailer.Get("Checksum"))
		}
	})
}

func TestSecretsInPathsAreMasked(t *testing.T) {
	for path, secret := range map[string]string{
		"/services/T0001/B0002/Xq7LmN3pRt9VwZ2aBc4DeF6g":                "Xq7LmN3pRt9VwZ2aBc4DeF6g",
		"/services/T0001/B0002/XXXXXXXXXXXXXXXXXXXXXXXX":                "XXXXXXXXXXXX",
		"/bot123456:ABC-DEF1234ghIkl-zyx57W2v1u123ew11/sendMessage":     "DEF1234ghIkl",
		"/notify/xkqz-wprt-bnmv-jhgf":                                   "wprt",
		"/api/webhooks/1/short":                                         "short",
		"/hooks/catch/123456/abcdef/":                                   "abcdef",
		"/trigger/door/with/key/bAn4n4":                                 "bAn4n4",
		"/v3/9aa3d95b3bc440fa88ea12eaa4456161":                          "9aa3d95b",
		"/ping/5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278":                    "5bf66975",
		"/feeds/private-qwhzkxvbnrtplmdsfgjc/basic.ics":                 "qwhzkxvb",
		"/reset/eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl/done": "c2lnbmF0dXJl",
	} {
		over(t, func(t *testing.T, serve serveFunc) {
			server := serve(step{Status: 503})
			var emitted bytes.Buffer
			r, err := retry.New(retry.Config{
				MaxAttempts: 2,
				Logger:      slog.New(slog.NewTextHandler(&emitted, &slog.HandlerOptions{Level: slog.LevelDebug})),
				OnEvent:     func(_ context.Context, e retry.Event) { fmt.Fprintf(&emitted, "%+v\n", e) },
			})
			require.NoError(t, err)
			do(t, &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(r))}, post(t, server.URL+path))

			server.Stop()
			fmt.Fprintln(&emitted, r.Do(t.Context(), func(context.Context) error {
				return outcome(&http.Client{Transport: server.Transport()}, post(t, server.URL+path))
			}))
			require.Contains(t, emitted.String(), "method=/")
			require.Contains(t, emitted.String(), "connection refused")
			require.NotContains(t, emitted.String(), secret)
		})
	}
}

func TestOrdinaryPathsAreLoggedWhole(t *testing.T) {
	for _, path := range []string{
		"/", "/v1/documents:searchDocumentChunks", "/repos/golang/go/issues/12345/comments", "/acme.shop.v1alpha1.OrderService/ListOrders",
		"/v1beta/models/gemini-2.5-flash:generateContent", "/apis/networking.k8s.io/v1/ingresses", "/api/user_notification_settings",
	} {
		var logged string
		client := newClient(t, baseFunc(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(http.NoBody)}, nil
		}), retry.Config{OnEvent: func(_ context.Context, e retry.Event) { logged = e.Method }})
		get(t, client, "http://api.test"+path)
		require.Equal(t, path, logged)
	}
}
