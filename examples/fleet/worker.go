package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/contrib/otelretry"
	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/statuspage"
)

const readers = 16

// work reads documents, faster than the quota allows, until ctx ends.
func work(ctx context.Context, s settings, out io.Writer) error {
	provider, metrics, err := newMetrics()
	if err != nil {
		return err
	}
	client := redis.NewClient(&redis.Options{Addr: s.redis})
	defer client.Close() //nolint:errcheck // The process is ending.
	docs, err := newLibrary(s, client, otelretry.WithMeterProvider(provider))
	if err != nil {
		return err
	}

	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(s.port))
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", metrics)
	mux.Handle("/debug/retry", statuspage.Handler(docs.retrier))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	defer server.Close()      //nolint:errcheck // The process is ending.
	fmt.Fprintf(out, "metrics at http://%s/metrics\n", listener.Addr())
	log.Printf("status page at http://%s/debug/retry", listener.Addr())

	var running sync.WaitGroup
	for range readers {
		running.Go(func() {
			for ctx.Err() == nil {
				// Low numbers are popular, and the tail is endless.
				name := strconv.Itoa(int(1 / (1 - rand.Float64()) / (1 - rand.Float64()) * 10))
				if _, err := docs.read(ctx, name); err != nil && ctx.Err() == nil {
					log.Print(err)
				}
				time.Sleep(20 * time.Millisecond)
			}
		})
	}
	running.Wait()
	return nil
}

func newMetrics() (*sdkmetric.MeterProvider, http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return nil, nil, err
	}
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	return provider, promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), nil
}

// library reads documents through the fleet's cache and under its quota.
type library struct {
	api     string
	retrier *retry.Retrier
	client  *http.Client
	pages   *cache.Cache[[]byte]
}

func newLibrary(s settings, client *redis.Client, metrics otelretry.Option) (*library, error) {
	limits, limitsErr := redisstore.NewLimits(client, "fleet", redisstore.WithTimeout(s.timeout))
	store, storeErr := redisstore.NewCache(client, "fleet", redisstore.WithTimeout(s.timeout))
	if err := errors.Join(limitsErr, storeErr); err != nil {
		return nil, err
	}
	r, err := otelretry.New(retry.Config{
		Limits:     []quota.Limit{{Name: "documents", Count: int64(s.limit), Per: s.per}, {Name: "connections", InFlight: readers}},
		LimitStore: limits,
	}, metrics)
	if err != nil {
		return nil, err
	}
	l := &library{
		api:     s.api,
		retrier: r,
		client:  &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))},
		pages:   cache.New[[]byte](time.Minute, cache.WithStore(store, "pages")),
	}
	return l, otelretry.ObserveCache("pages", l.pages, metrics)
}

func (l *library) read(ctx context.Context, name string) ([]byte, error) {
	return l.pages.Get(ctx, name, func(ctx context.Context) ([]byte, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, l.api+"/v1/documents/"+name, nil)
		if err != nil {
			return nil, err
		}
		resp, err := l.client.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close() //nolint:errcheck // It is only read.
		if err := httptransport.CheckResponse(resp); err != nil {
			return nil, err
		}
		return io.ReadAll(resp.Body)
	})
}
