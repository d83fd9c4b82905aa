package otelretry_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/otelretry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// sdk is an OpenTelemetry SDK that is read on demand.
type sdk struct {
	reader *sdkmetric.ManualReader
	option otelretry.Option
}

func newSDK() sdk {
	reader := sdkmetric.NewManualReader()
	return sdk{reader, otelretry.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))}
}

func (s sdk) retrier(t testing.TB, cfg retry.Config, opts ...otelretry.Option) *retry.Retrier {
	r, err := otelretry.New(cfg, append(opts, s.option)...)
	require.NoError(t, err)
	t.Cleanup(func() { r.Usage() }) // Keeps it from being collected.
	return r
}

// point is a number, or a histogram's sum. Its count is under the name plus ":count".
type point struct {
	name   string
	labels []string
	value  float64
}

type points []point

func (s sdk) collect() (all points) {
	var collected metricdata.ResourceMetrics
	if err := s.reader.Collect(context.Background(), &collected); err != nil {
		panic(err)
	}
	add := func(name string, set attribute.Set, value float64) {
		p := point{name: name, value: value}
		for _, kv := range set.ToSlice() {
			p.labels = append(p.labels, string(kv.Key)+"="+kv.Value.AsString())
		}
		all = append(all, p)
	}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			var whole []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				whole = data.DataPoints
			case metricdata.Gauge[int64]:
				whole = data.DataPoints
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					add(m.Name, p.Attributes, p.Sum)
					add(m.Name+":count", p.Attributes, float64(p.Count))
				}
			}
			for _, p := range whole {
				add(m.Name, p.Attributes, float64(p.Value))
			}
		}
	}
	return all
}

// named returns a metric's points that have all the labels, each "key=value".
func (ps points) named(name string, labels ...string) points {
	return slices.DeleteFunc(slices.Clone(ps), func(p point) bool {
		return p.name != name || slices.ContainsFunc(labels, func(l string) bool { return !slices.Contains(p.labels, l) })
	})
}

func (ps points) sum(name string, labels ...string) (sum float64) {
	for _, p := range ps.named(name, labels...) {
		sum += p.value
	}
	return sum
}

// expect fails if there is no such point, even when want is 0.
func (ps points) expect(t *testing.T, want float64, name string, labels ...string) {
	t.Helper()
	require.NotEmpty(t, ps.named(name, labels...), "%s %v", name, labels)
	require.InDelta(t, want, ps.sum(name, labels...), 1e-6, "%s %v", name, labels)
}

// getter returns a function that gets a path and returns the status, or 0.
func getter(r *retry.Retrier, server *retrytest.Server) func(ctx context.Context, path string) int {
	transport := httptransport.New(server.Transport(), httptransport.WithRetrier(r))
	return func(ctx context.Context, path string) int {
		req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
		resp, err := transport.RoundTrip(req)
		if err != nil {
			return 0
		}
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
		return resp.StatusCode
	}
}

func succeed(context.Context) error { return nil }
