// This program checks that otelretry can be installed and used.
package main

import (
	"context"
	"fmt"
	"log"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/otelretry"
)

func main() {
	ctx, reader := context.Background(), metric.NewManualReader()
	r, err := otelretry.New(retry.Config{}, otelretry.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader))))
	if err != nil {
		log.Fatal(err)
	}
	if err := r.Do(ctx, func(context.Context) error { return nil }); err != nil {
		log.Fatal(err)
	}
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil || len(collected.ScopeMetrics) == 0 {
		log.Fatal("no metrics: ", err)
	}
	fmt.Println("ok")
}
