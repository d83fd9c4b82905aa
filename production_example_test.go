package retry_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
)

func ExampleRetrier_Update() {
	r, err := retry.New(retry.Config{Limits: []quota.Limit{{Name: "search", Count: 100, Per: time.Minute}}})
	if err != nil {
		log.Fatal(err)
	}
	_ = r.Do(context.Background(), func(context.Context) error { return nil })

	reload := func(file []byte) error {
		var cfg retry.Config
		if err := json.Unmarshal(file, &cfg); err != nil {
			return err
		}
		return r.Update(cfg)
	}
	if err := reload([]byte(`{"limits": [{"name": "search", "count": 600, "per": "1m"}]}`)); err != nil {
		log.Fatal(err)
	}

	search := r.Usage().Limits[0]
	fmt.Println("used", search.Used, "of", search.Count)
	// Output: used 1 of 600
}

// bearer puts the current token on each attempt.
type bearer struct{ token atomic.Pointer[string] }

func (b *bearer) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer "+*b.token.Load())
	return http.DefaultTransport.RoundTrip(req)
}

func ExampleConfig_refresh() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		fmt.Println("got", req.Header.Get("Authorization"))
		if req.Header.Get("Authorization") != "Bearer new" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()
	logIn := func(context.Context) (string, error) { return "new", nil }
	auth := &bearer{}
	auth.token.Store(new("expired"))

	r, err := retry.New(retry.Config{Refresh: func(ctx context.Context) error {
		token, err := logIn(ctx)
		if err == nil {
			auth.token.Store(&token)
		}
		return err
	}})
	if err != nil {
		panic(err)
	}
	client := &http.Client{Transport: httptransport.New(auth, httptransport.WithRetrier(r))}

	if resp, err := client.Post(server.URL, "", nil); err == nil {
		_ = resp.Body.Close()
		fmt.Println(resp.Status)
	}
	// Output:
	// got Bearer expired
	// got Bearer new
	// 200 OK
}

func ExampleProgress_reconnect() {
	r, err := retry.New(retry.Config{MaxAttempts: 2, Backoff: backoff.Exponential{Initial: time.Millisecond}})
	if err != nil {
		log.Fatal(err)
	}
	// The feed drops the connection after each of its three messages.
	ctx, reads := context.Background(), 0
	receive := func(context.Context) (int, error) {
		switch reads++; {
		case reads > 6:
			return 0, retry.Permanent(io.EOF)
		case reads%2 == 0:
			return 0, io.ErrUnexpectedEOF
		}
		return reads/2 + 1, nil
	}

	err = r.Do(ctx, func(ctx context.Context) error {
		for {
			message, err := receive(ctx)
			if err != nil {
				return err
			}
			retry.Progress(ctx)
			fmt.Println("message", message)
		}
	})
	if errors.Is(err, io.EOF) {
		fmt.Println("the feed has ended")
	}
	// Output:
	// message 1
	// message 2
	// message 3
	// the feed has ended
}

func ExampleProgress_poll() {
	const interval = time.Millisecond
	ctx, polls := context.Background(), 0
	isDone := func(ctx context.Context) (bool, error) { polls++; return polls == 20, ctx.Err() }

	err := retry.Do(ctx, func(ctx context.Context) error {
		done, err := isDone(ctx)
		if err != nil || done {
			return err
		}
		retry.Progress(ctx)
		return retry.After(interval, errors.New("the export is still running"))
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("done after", polls, "polls")
	// Output: done after 20 polls
}

func ExampleConfig_logErrors() {
	onlyErrors := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key != slog.MessageKey && a.Key != "error" {
			return slog.Attr{}
		}
		return a
	}
	r, err := retry.New(retry.Config{
		MaxAttempts: 2,
		Backoff:     backoff.Exponential{Initial: time.Millisecond},
		Logger:      slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: onlyErrors})),
		LogErrors:   true,
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = r.Do(context.Background(), func(context.Context) error { return errors.New("the disk is full") })
	// Output:
	// msg="retry: retry" error="the disk is full"
	// msg="retry: give_up" error="the disk is full"
}
