package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
)

type batch struct {
	url, key, model   string
	statusPort        string // empty for no status page
	workers           int
	base              http.RoundTripper // nil is the default
	answers, progress io.Writer
}

// result is one line of the output.
type result struct {
	Line   int    `json:"line"`
	Answer string `json:"answer,omitempty"`
	Error  string `json:"error,omitempty"`
	Tokens int64  `json:"tokens"`
}

// run asks for an answer to each line that is not blank, and prints those as they come.
func (b *batch) run(ctx context.Context, lines []string) error {
	r, err := retry.New(retry.Config{}) // It is here only for its Usage and the status page.
	if err != nil {
		return err
	}
	if b.statusPort != "" {
		server, err := serveStatus(r, b.statusPort, b.progress)
		if err != nil {
			return err
		}
		defer server.Close() //nolint:errcheck // The batch is over.
	}
	transport := httptransport.New(b.base, httptransport.WithRetrier(r))
	defer transport.CloseIdleConnections()
	client := openai.NewClient(option.WithHTTPClient(&http.Client{Transport: transport}), option.WithMaxRetries(0),
		option.WithBaseURL(b.url), option.WithAPIKey(b.key))

	jobs, results := make(chan int, len(lines)), make(chan result, len(lines))
	for i, line := range lines {
		if strings.TrimSpace(line) != "" {
			jobs <- i
		}
	}
	close(jobs)
	total := len(jobs)

	ctx, cancel := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer cancel()
	for range b.workers {
		workers.Go(func() {
			for i := range jobs {
				results <- b.ask(ctx, &client, i+1, lines[i])
			}
		})
	}
	return b.collect(results, total, r)
}

func (b *batch) ask(ctx context.Context, client *openai.Client, line int, prompt string) result {
	completion, err := client.Chat.Completions.New(ctx, openai.ChatCompletionNewParams{
		Model: b.model, Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
	})
	switch {
	case err != nil:
		return result{Line: line, Error: err.Error()}
	case len(completion.Choices) == 0:
		return result{Line: line, Error: "the completion has no choices"}
	}
	return result{Line: line, Answer: completion.Choices[0].Message.Content, Tokens: completion.Usage.TotalTokens}
}

func (b *batch) collect(results <-chan result, total int, r *retry.Retrier) error {
	var (
		done, failed int
		tokens       int64
		start, ticks = time.Now(), time.Tick(5 * time.Second)
	)
	for done < total {
		select {
		case <-ticks:
			fmt.Fprintf(b.progress, "%d of %d done, %d tokens, %d waiting for the limit\n", done, total, tokens, usage(r).waiting)
		case res := <-results:
			if done, tokens = done+1, tokens+res.Tokens; res.Error != "" {
				failed++
			}
			if err := json.NewEncoder(b.answers).Encode(res); err != nil {
				return err
			}
		}
	}
	u := usage(r)
	fmt.Fprintf(b.progress, "spent %d tokens and %d requests on %d prompts in %v; %d requests were refused, and %d met a server error\n",
		tokens, u.requests, total, time.Since(start).Round(time.Second), u.refused, u.faults)
	if failed > 0 {
		return fmt.Errorf("%d of %d prompts failed", failed, total)
	}
	return nil
}

type counts struct {
	requests, refused, faults int64
	waiting                   int
}

func usage(r *retry.Retrier) (c counts) {
	for _, target := range r.Usage().Targets {
		c.requests += target.Attempts
		c.refused += target.Failures[codes.ResourceExhausted]
		c.faults += target.Failures[codes.Internal] + target.Failures[codes.Unavailable]
		c.waiting += target.Waiting
	}
	return c
}
