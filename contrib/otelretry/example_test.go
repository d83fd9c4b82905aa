package otelretry_test

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/contrib/otelretry"
	"github.com/retry/retry/quota"
)

func Example_measureAQuotaAndACache() {
	reader := sdkmetric.NewManualReader()
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	r, err := otelretry.New(retry.Config{
		Limits: []quota.Limit{{Name: "documents", Count: 100, Per: time.Minute}},
	}, otelretry.WithMeterProvider(provider))
	if err != nil {
		log.Fatal(err)
	}
	pages := cache.New[string](time.Hour)
	if err := otelretry.ObserveCache("pages", pages, otelretry.WithMeterProvider(provider)); err != nil {
		log.Fatal(err)
	}

	for _, name := range []string{"intro", "faq", "intro"} {
		_, _ = pages.Get(context.Background(), name, func(ctx context.Context) (string, error) {
			return "text", r.Do(ctx, succeed)
		})
	}
	metrics := sdk{reader: reader}.collect()
	fmt.Println("quota used:", metrics.sum("retry.quota.utilization"))
	fmt.Println("cache hits:", metrics.sum("retry.cache.requests", "retry.cache.result=hit"))
	runtime.KeepAlive(r)
	runtime.KeepAlive(pages)
	// Output:
	// quota used: 0.02
	// cache hits: 1
}
