package otelretry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"weak"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/retry/retry/internal/option"
)

const scopeName = "github.com/retry/retry/contrib/otelretry"

// meter makes instruments and gathers their errors.
type meter struct {
	config
	meter       metric.Meter
	observables []metric.Observable
	err         error
}

func newMeter(opts []Option) *meter {
	m := new(meter)
	option.Apply(&m.config, opts)
	if m.maxTargets < 0 {
		m.err = fmt.Errorf("WithMaxTargets(%d): it must not be negative", m.maxTargets)
	}
	if m.provider == nil {
		m.provider = otel.GetMeterProvider()
	}
	m.maxTargets, m.meter = cmp.Or(m.maxTargets, defaultMaxTargets), m.provider.Meter(scopeName)
	return m
}

// with returns the user's attributes and the given ones.
func (m *meter) with(attributes ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(slices.Concat(m.attributes, attributes)...))
}

// instrument makes an instrument with create, which is a method of m.meter. It records any error in m.
func instrument[I, O any](m *meter, create func(string, ...O) (I, error), name, unit, description string, more ...O) I {
	i, err := create(name, append(more, metric.WithUnit(unit).(O), metric.WithDescription(description).(O))...)
	m.err = errors.Join(m.err, err)
	if observable, ok := any(i).(metric.Observable); ok {
		m.observables = append(m.observables, observable)
	}
	return i
}

// observe calls report at each collection, without keeping source alive.
func observe[T any](m *meter, source *T, report func(*T, metric.Observer)) error {
	if m.err != nil {
		return fmt.Errorf("otelretry: %w", m.err)
	}
	pointer := weak.Make(source)
	registration, err := m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		if source := pointer.Value(); source != nil {
			report(source, o)
		}
		return nil
	}, m.observables...)
	if err != nil {
		return fmt.Errorf("otelretry: %w", err)
	}
	runtime.AddCleanup(source, func(r metric.Registration) { _ = r.Unregister() }, registration)
	return nil
}
