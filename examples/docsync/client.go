package main

import (
	"context"
	"net/http"
	"time"

	"google.golang.org/api/developerknowledge/v1"
	"google.golang.org/api/option"

	"github.com/retry/retry"
	"github.com/retry/retry/batch"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
)

const (
	requestsPerMinute = 100
	namesPerBatch     = 20
)

type document = developerknowledge.Document

// server says where the API is and how to reach it.
type server struct {
	url, apiKey string
	transport   http.RoundTripper
}

// RoundTrip adds the key, as Google's client ignores option.WithAPIKey once it
// is given an HTTP client.
func (s server) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("X-Goog-Api-Key", s.apiKey)
	return s.transport.RoundTrip(req)
}

// client reads documents one at a time, in as few requests as it can.
type client struct {
	get     func(ctx context.Context, name string) (*document, error)
	retrier *retry.Retrier
	cache   *cache.Cache[*document]
}

func newClient(ctx context.Context, s server, mask string) (*client, error) {
	retrier, err := retry.New(retry.Config{
		Limits:         []quota.Limit{{Count: requestsPerMinute, Per: time.Minute}},
		Rules:          []retry.Rule{{Methods: []string{"/v1/documents:batchGet"}, Fields: mask}},
		AttemptTimeout: time.Minute,
	})
	if err != nil {
		return nil, err
	}
	service, err := developerknowledge.NewService(ctx, option.WithEndpoint(s.url), option.WithHTTPClient(&http.Client{
		Transport: httptransport.New(s, httptransport.WithRetrier(retrier)),
		// A redirect would take the key to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}))
	if err != nil {
		return nil, err
	}

	batches := batch.New(namesPerBatch, func(ctx context.Context, names []string) ([]*document, error) {
		answer, err := service.Documents.BatchGet().Names(names...).Context(ctx).Do()
		if err != nil {
			return nil, err
		}
		return answer.Documents, nil
	})
	documents := cache.New[*document](time.Hour, cache.RememberNotFound(time.Hour),
		cache.WithSize(func(d *document) int64 { return int64(len(d.Name) + len(d.Content)) }))
	get := documents.Wrap(batches.Get)

	return &client{get, retrier, documents}, nil
}

// requests returns how much quota the client has used.
func (c *client) requests() (n int64) {
	for _, target := range c.retrier.Usage().Targets {
		n += target.Attempts
	}
	return n
}
