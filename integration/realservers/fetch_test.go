package realservers_test

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/retry/retry/httptransport"
)

func fetch(ctx context.Context, client *http.Client, verb, url string) (string, error) {
	var body io.Reader
	if verb != http.MethodGet {
		body = strings.NewReader("payload")
	}
	req, err := http.NewRequestWithContext(ctx, verb, url, body)
	if err != nil {
		return "", err
	}
	resp, err := client.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if err = httptransport.CheckResponse(resp); err != nil {
		return "", err
	}
	got, err := io.ReadAll(resp.Body)
	return string(got), err
}
