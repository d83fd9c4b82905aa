package sdks_test

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

var update = flag.Bool("update", false, "rewrite the table in docs/sdks.md")

type outcome struct {
	requests int
	// wait is the first, in whole seconds. It is 0 for any SDK's first backoff.
	wait int
}

func (o outcome) String() string {
	if o.wait == 0 {
		return fmt.Sprint(o.requests)
	}
	return fmt.Sprintf("%d, after %d s", o.requests, o.wait)
}

type layers struct{ transport, do bool }

var (
	ownRetries = layers{}
	ours       = map[string]layers{"transport": {transport: true}, "Do": {do: true}, "both": {transport: true, do: true}}
)

func (l layers) setUp(t *testing.T, sdk newClient, server *retrytest.Server) call {
	client := &http.Client{Transport: server.Transport()}
	if l.transport {
		client.Transport = httptransport.New(client.Transport)
	}
	send := sdk(t, server.URL, client, l == ownRetries)
	if !l.do {
		return send
	}
	return func(ctx context.Context) error { return retry.Do(ctx, send) }
}

func observe(t *testing.T, l layers, sdk newClient, step retrytest.Step) (got outcome) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t, step)
		require.Error(t, l.setUp(t, sdk, server)(t.Context()))
		if got.requests = server.Count(); got.requests > 1 && server.Gaps()[0].Seconds() >= 3 {
			got.wait = int(server.Gaps()[0].Seconds())
		}
	})
	return got
}

func TestEachAnswerThroughEachLayer(t *testing.T) {
	for _, sdk := range sdks {
		for _, a := range sdk.answers {
			for name, l := range ours {
				t.Run(sdk.name+"/"+a.name+"/"+name, func(t *testing.T) {
					want := a.want
					if !l.transport {
						want = cmp.Or(a.underDo, want)
					}
					assert.Equal(t, want, observe(t, l, sdk.client, a.step))
				})
			}
		}
	}
}

func TestTheManualComparesEachSDKWithItsOwnRetries(t *testing.T) {
	const path, heading = "../../docs/sdks.md", "| SDK | Answer | Its own retries | This library | Why |\n"
	table := heading + "|---|---|---|---|---|\n"
	for _, sdk := range sdks {
		for _, a := range sdk.answers {
			own := observe(t, ownRetries, sdk.client, a.step)
			if differs := own.wait != a.want.wait || (own.requests > 1) != (a.want.requests > 1); differs {
				assert.NotEmpty(t, a.why, "%s, %s: its own retries give %v", sdk.name, a.name, own)
			}
			if a.why != "" {
				table += fmt.Sprintf("| %s | %s | %v | %v | %s |\n", sdk.name, a.name, own, a.want, a.why)
			}
		}
	}
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	before, _, _ := strings.Cut(string(page), heading)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(before+table), 0o600))
		return
	}
	assert.Equal(t, before+table, string(page), "run this test with -update")
}

func TestEachSDKOutlastsARestart(t *testing.T) {
	for _, sdk := range sdks {
		for name, l := range ours {
			t.Run(sdk.name+"/"+name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					server := retrytest.NewHTTP(t, reply(http.StatusBadRequest, `{"error":{"code":400}}`))
					server.Stop()
					defer time.AfterFunc(10*time.Second, func() { assert.NoError(t, server.Restart()) }).Stop()
					require.Error(t, l.setUp(t, sdk.client, server)(t.Context()))
					assert.Equal(t, 1, server.Count(), "the refused connections were retried, and the 400 was not")
				})
			})
		}
	}
}
