// Llmbatch runs a file of prompts, one a line, through OpenAI's own client. It
// declares no limits: the transport learns them from the responses. While it runs
// it serves a status page on loopback, at a URL that it prints.
//
// By default it makes up its prompts, and sends them to a stand-in on loopback that
// limits requests and tokens and fails now and then:
//
//	go run ./llmbatch
//
// To use a real endpoint, which costs money, set OPENAI_API_KEY and run:
//
//	go run ./llmbatch -url https://api.openai.com/v1 -model MODEL -prompts prompts.txt > answers.jsonl
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"net/http/httptest"
	"os"
	"os/signal"
	"strings"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string) error {
	b := batch{answers: os.Stdout, progress: os.Stderr}
	flags := flag.NewFlagSet("llmbatch", flag.ExitOnError)
	flags.StringVar(&b.url, "url", "", "an API that is like OpenAI's (default a local stand-in)")
	flags.StringVar(&b.model, "model", "stand-in", "the model to ask")
	flags.IntVar(&b.workers, "workers", 40, "prompts to work on at once")
	flags.StringVar(&b.statusPort, "port", "0", "the status page's port on loopback: 0 for any, or empty for no page")
	file := flags.String("prompts", "", "a file with one prompt a line (default made-up ones)")
	jobs := flags.Int("jobs", 30, "how many prompts to make up")
	tokens := flags.Int("tpm", 60_000, "the stand-in's limit on tokens a minute")
	requests := flags.Int("rpm", 500, "the stand-in's limit on requests a minute")
	_ = flags.Parse(args) // It exits on an error.

	switch b.key = os.Getenv("OPENAI_API_KEY"); {
	case min(b.workers, *jobs, *tokens, *requests) < 1:
		return errors.New("-workers, -jobs, -tpm and -rpm must be positive")
	case b.url == "":
		server := httptest.NewServer(newStandIn(1, *requests, *tokens))
		defer server.Close()
		b.url, b.key = server.URL+"/v1", "dummy"
	case *file == "" || b.key == "":
		return errors.New("-url needs -prompts, and a key in OPENAI_API_KEY")
	}
	if *file == "" {
		return b.run(ctx, madeUpPrompts(1, *jobs))
	}
	text, err := os.ReadFile(*file)
	if err != nil {
		return err
	}
	return b.run(ctx, strings.Split(string(text), "\n"))
}
