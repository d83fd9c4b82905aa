package otelretry_test

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func TestNoPathReachesAMetricOrASpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const path = "/hooks/SECRET/send"
		s, spans := newSDK(), tracetest.NewSpanRecorder()
		r := s.retrier(t, retry.Config{Limits: []quota.Limit{
			{Name: "named", Methods: []string{path}, Count: 70, Per: time.Hour},
			{Methods: []string{path}, Count: 90, Per: time.Hour, InFlight: 2},
		}})
		server := retrytest.NewHTTP(t, retrytest.ScriptFunc(func(int, retrytest.Request) retrytest.Step {
			return retrytest.Step{Status: http.StatusServiceUnavailable}
		}))
		ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "call")
		getter(r, server)(ctx, path+"?key=SECRET")
		span.End()

		got, events := s.collect(), spans.Ended()[0].Events()
		require.NotEmpty(t, events)
		require.NotContains(t, fmt.Sprint(got, events), "SECRET")
		got.expect(t, 70, "retry.quota.limit", "retry.quota.name=named")
		got.expect(t, 90, "retry.quota.limit", "retry.quota.name=90 per 1h0m0s 2 in flight /hooks/…/…")
		got.expect(t, 0, "retry.quota.in_flight", "retry.quota.name=90 per 1h0m0s 2 in flight /hooks/…/…")
	})
}
