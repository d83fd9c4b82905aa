package recipes

import (
	"context"
	"net/http"
	"sync"

	"golang.org/x/oauth2"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
)

// tokenCache keeps a token until it expires or a server rejects it.
type tokenCache struct {
	fetch func(context.Context) (*oauth2.Token, error)

	mu    sync.Mutex
	token *oauth2.Token
}

func (c *tokenCache) Token() (_ *oauth2.Token, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.token.Valid() {
		c.token, err = c.fetch(context.Background())
	}
	return c.token, err
}

func (c *tokenCache) refresh(ctx context.Context) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.token, err = c.fetch(ctx)
	return err
}

// OAuth2Client sends each attempt with a valid token, and gets a new one after a 401.
// fetch must ask the token endpoint every time, as clientcredentials.Config.Token does.
func OAuth2Client(base http.RoundTripper, fetch func(context.Context) (*oauth2.Token, error)) (*http.Client, error) {
	tokens := &tokenCache{fetch: fetch}
	r, err := retry.New(retry.Config{Refresh: tokens.refresh})
	if err != nil {
		return nil, err
	}
	authorized := &oauth2.Transport{Base: base, Source: tokens}
	return &http.Client{Transport: httptransport.New(authorized, httptransport.WithRetrier(r))}, nil
}
