package otelretry

import (
	"strings"
	"sync"
	"unicode/utf8"

	"go.opentelemetry.io/otel/attribute"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

const (
	targetKey      = attribute.Key("retry.target")
	protocolKey    = attribute.Key("retry.protocol")
	attemptTypeKey = attribute.Key("retry.attempt.type")
	reasonKey      = attribute.Key("retry.give_up.reason")
	waitTypeKey    = attribute.Key("retry.wait.type")
	quotaKey       = attribute.Key("retry.quota.name")
	cacheKey       = attribute.Key("retry.cache.name")
	resultKey      = attribute.Key("retry.cache.result")

	attemptNumberKey = attribute.Key("retry.attempt.number")
	waitKey          = attribute.Key("retry.wait.duration")

	// These and other are from OpenTelemetry's semantic conventions.
	errorTypeKey  = attribute.Key("error.type")
	httpStatusKey = attribute.Key("http.response.status_code")
	other         = "_OTHER"

	// maxLabelBytes fits any host name and port.
	maxLabelBytes = 260
)

func errorType(code codes.Code) attribute.KeyValue {
	return errorTypeKey.String(policy.Lookup(code).Name())
}

// labels bounds how many values an attribute has. The first limit values keep their names, and the
// rest become other.
type labels struct {
	limit int
	mu    sync.RWMutex
	known map[string]string
}

func newLabels(limit int) *labels { return &labels{limit: limit, known: map[string]string{}} }

func (l *labels) label(value string) string {
	if value == "" {
		return ""
	}
	l.mu.RLock()
	label, ok := l.known[value]
	full := len(l.known) >= l.limit
	l.mu.RUnlock()
	switch {
	case ok:
		return label
	// One string that is not UTF-8 makes an exporter reject a whole batch.
	case full || len(value) > maxLabelBytes || !utf8.ValidString(value) || value == quota.OtherTargets:
		return other
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, ok := l.known[value]; !ok && len(l.known) >= l.limit {
		return other
	}
	label = strings.Clone(value) // It may be part of a long URL.
	l.known[label] = label
	return label
}

// appendIfSet leaves out an attribute that has no value.
func appendIfSet(attributes []attribute.KeyValue, key attribute.Key, value string) []attribute.KeyValue {
	if value == "" {
		return attributes
	}
	return append(attributes, key.String(value))
}
