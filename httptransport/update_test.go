package httptransport_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
)

// afterASuccess returns a client whose host has answered once. Its next first
// attempt therefore takes the shortest way through the transport.
func afterASuccess(t *testing.T, r *retry.Retrier, base baseFunc) *http.Client {
	t.Helper()
	client := &http.Client{Transport: httptransport.New(baseFunc(func(req *http.Request) (*http.Response, error) {
		if req.URL.Path == "/first" {
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
		}
		return base(req)
	}), httptransport.WithRetrier(r))}
	require.Empty(t, text(t, get(t, client, "http://api.test/first")))
	return client
}

func TestARequestKeepsItsPolicyThroughAnUpdate(t *testing.T) {
	for name, first := range map[string]*http.Response{
		"the first attempt fails": {StatusCode: http.StatusServiceUnavailable, Body: http.NoBody},
		"the download breaks": {
			StatusCode: http.StatusOK, Header: header("Accept-Ranges", "bytes", "ETag", `"1"`), ContentLength: 4,
			Body: io.NopCloser(io.MultiReader(strings.NewReader("ab"), iotest.ErrReader(io.ErrUnexpectedEOF))),
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, err := retry.New(retry.Config{})
				require.NoError(t, err)
				sent := 0
				client := afterASuccess(t, r, func(req *http.Request) (*http.Response, error) {
					if sent++; sent == 1 {
						return first, r.Update(retry.Config{MaxAttempts: 1})
					}
					if req.Header.Get("Range") == "" {
						return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("abcd"))}, nil
					}
					return &http.Response{
						StatusCode: http.StatusPartialContent, Header: header("Content-Range", "bytes 2-3/4", "ETag", `"1"`),
						Body: io.NopCloser(strings.NewReader("cd")),
					}, nil
				})
				require.Equal(t, "abcd", text(t, get(t, client, "http://api.test/file")))
				require.EqualValues(t, 2, r.Usage().Targets[0].Calls)
			})
		})
	}
}

func TestEachExpiryOfACredentialGetsARefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		valid, refreshes := false, 0
		r, err := retry.New(retry.Config{Refresh: func(context.Context) error {
			valid, refreshes = true, refreshes+1
			return nil
		}})
		require.NoError(t, err)
		client := afterASuccess(t, r, func(*http.Request) (*http.Response, error) {
			if !valid {
				return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
			}
			return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("ok"))}, nil
		})
		for expiry := 1; expiry <= 3; expiry++ {
			valid = false
			require.Equal(t, "ok", text(t, get(t, client, "http://api.test/file")))
			require.Equal(t, expiry, refreshes)
		}
	})
}
