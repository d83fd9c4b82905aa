// Fleet runs several worker processes that share one quota and one cache through
// Redis. Each serves Prometheus metrics and a status page, at URLs that it prints.
//
// It starts its own Redis and a stand-in API, both on loopback:
//
//	go run ./fleet -workers 8 -for 1m
//
// Give the API a smaller quota than the workers believe in to see throttling:
//
//	go run ./fleet -limit 100 -quota 60 -for 1m
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/retry/retry/contrib/redisstore/redistest"
)

type settings struct {
	workers, limit, quota  int
	port                   int
	per, duration, timeout time.Duration
	// redis and api are set for a worker.
	redis, api string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	var s settings
	flags := flag.NewFlagSet("fleet", flag.ExitOnError)
	flags.IntVar(&s.workers, "workers", 4, "worker processes")
	flags.IntVar(&s.limit, "limit", 100, "requests in a window that the workers keep to, together")
	flags.IntVar(&s.quota, "quota", 0, "requests in a window that the API allows (default the limit)")
	flags.DurationVar(&s.per, "per", 5*time.Second, "the length of a window")
	flags.DurationVar(&s.duration, "for", 15*time.Second, "how long to run")
	flags.DurationVar(&s.timeout, "redis-timeout", 0, "how long a call waits for Redis (default the stores' own)")
	flags.IntVar(&s.port, "port", 0, "the first worker's port on loopback; the others take those after it (default any)")
	flags.StringVar(&s.redis, "worker-redis", "", "run as one worker, with Redis at this address")
	flags.StringVar(&s.api, "worker-api", "", "that worker's API")
	_ = flags.Parse(args) // It exits on an error.
	if s.workers < 1 || s.limit < 1 || s.quota < 0 || s.per <= 0 || s.duration <= 0 {
		return errors.New("-workers, -limit, -quota, -per and -for must be positive")
	}
	if s.redis != "" {
		ctx, cancel := context.WithCancel(ctx)
		defer time.AfterFunc(s.duration, cancel).Stop()
		return work(ctx, s, out)
	}
	return supervise(ctx, s, args, out)
}

// supervise starts the servers, and runs this program again for each worker.
func supervise(ctx context.Context, s settings, args []string, out io.Writer) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	redis, err := redistest.Start()
	if err != nil {
		return err
	}
	defer redis.Kill()
	api := startAPI(cmp.Or(s.quota, s.limit), s.per)
	defer api.Close()

	args = append([]string{"-worker-redis", redis.Addr, "-worker-api", api.URL}, args...)
	errs := make([]error, s.workers)
	var workers sync.WaitGroup
	for i := range s.workers {
		worker := exec.CommandContext(ctx, self, args...) //nolint:gosec // It is this program.
		if s.port != 0 {
			worker.Args = append(worker.Args, "-port", strconv.Itoa(s.port+i))
		}
		worker.Stdout, worker.Stderr = out, os.Stderr
		workers.Go(func() { errs[i] = worker.Run() })
	}
	workers.Wait()
	served, refused := api.counts()
	fmt.Fprintf(out, "the API served %d requests and refused %d\n", served, refused)
	if ctx.Err() != nil {
		return nil // Interrupted.
	}
	return errors.Join(errs...)
}
