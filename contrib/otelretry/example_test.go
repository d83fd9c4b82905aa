package otelretry_test

import (
	"context"
	"fmt"
	"log"
	"runtime"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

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
			return "text", r.Do(ctx, func(context.Context) error { return nil })
		})
	}

	// A program would give the provider an exporter instead.
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		switch m.Name {
		case "retry.quota.utilization":
			fmt.Println("share of the quota used:", m.Data.(metricdata.Gauge[float64]).DataPoints[0].Value)
		case "retry.cache.loads":
			fmt.Println("loads for three reads:", m.Data.(metricdata.Sum[int64]).DataPoints[0].Value)
		}
	}
	runtime.KeepAlive(r)
	runtime.KeepAlive(pages)
	// Unordered output:
	// share of the quota used: 0.02
	// loads for three reads: 2
}
