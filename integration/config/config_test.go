package config_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	goccy "github.com/goccy/go-yaml"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	yaml3 "go.yaml.in/yaml/v3"
	yaml4 "go.yaml.in/yaml/v4"
	"google.golang.org/grpc/codes"
	gopkg2 "gopkg.in/yaml.v2"
	gopkg3 "gopkg.in/yaml.v3"
	k8s "sigs.k8s.io/yaml"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

type library struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

func eachLibrary(t *testing.T, test func(*testing.T, library)) {
	for name, lib := range map[string]library{
		"gopkg.in v2":   {gopkg2.Marshal, gopkg2.Unmarshal},
		"gopkg.in v3":   {gopkg3.Marshal, gopkg3.Unmarshal},
		"go.yaml.in v3": {yaml3.Marshal, yaml3.Unmarshal},
		"go.yaml.in v4": {yaml4.Marshal, yaml4.Unmarshal},
		"goccy":         {goccy.Marshal, goccy.Unmarshal},
		"sigs.k8s.io":   {k8s.Marshal, func(text []byte, into any) error { return k8s.Unmarshal(text, into) }},
	} {
		t.Run(name, func(t *testing.T) { test(t, lib) })
	}
}

// sample is what each file in testdata says.
func sample() retry.Config {
	cfg := retry.Interactive()
	cfg.MaxAttempts, cfg.AttemptTimeout, cfg.Hold = 4, 1500*time.Millisecond, quota.HoldOff
	cfg.Backoff.Multiplier, cfg.Backoff.Spread = 1.5, backoff.Full
	cfg.Actions = map[codes.Code]policy.Action{codes.Aborted: policy.Retry, codes.Unavailable: policy.RetryLonger}
	cfg.Rules = []retry.Rule{
		{Methods: []string{"POST /v1/search", "/v1/café/*"}, Protocol: retry.HTTP, Idempotent: true},
		{Methods: []string{"sync-*"}, MaxAttempts: retry.Unlimited, MaxElapsed: 10 * time.Minute},
	}
	cfg.Limits = []quota.Limit{{Name: "tokens", Key: "007", Count: 2e6, Per: time.Minute, Weighted: true}}
	return cfg
}

func TestEveryLibraryReadsTheSamePolicy(t *testing.T) {
	eachLibrary(t, func(t *testing.T, lib library) {
		for _, name := range []string{"policy.yaml", "loose.yaml", "policy.json"} {
			text, err := os.ReadFile("testdata/" + name)
			require.NoError(t, err)
			for _, text := range []string{string(text), strings.ReplaceAll(string(text), "\n", "\r\n")} {
				var cfg retry.Config
				require.NoError(t, lib.unmarshal([]byte(text), &cfg), name)
				assert.Equal(t, sample(), cfg, name)
			}
		}
	})
}

func TestAByteOrderMarkIsNotPartOfTheFirstKey(t *testing.T) {
	eachLibrary(t, func(t *testing.T, lib library) {
		var cfg retry.Config
		require.NoError(t, lib.unmarshal([]byte("\ufeffmaxAttempts: 2\n"), &cfg))
		assert.Equal(t, retry.Config{MaxAttempts: 2}, cfg)
	})
}

type settings struct {
	Listen   string        `json:"listen" yaml:"listen"`
	Retry    retry.Config  `json:"retry" yaml:"retry"`
	Optional *retry.Config `json:"optional" yaml:"optional"`
}

func TestWhatOneLibraryWritesEveryOtherReads(t *testing.T) {
	awkward := retry.Config{HedgeAfter: time.Microsecond, Budget: quota.Budget{MaxTokens: 1e6, TokenRatio: 0.001}}
	awkward.Rules = []retry.Rule{{Methods: []string{"*", "no", "1.5", "null", "a: b", "#", "2001-01-01"}}}
	awkward.Limits = []quota.Limit{{Count: 1 << 52, Per: time.Hour}}
	want := settings{Listen: "here", Retry: sample(), Optional: &awkward}
	readByAll := func(t *testing.T, writer library) {
		text, err := writer.marshal(want)
		require.NoError(t, err)
		eachLibrary(t, func(t *testing.T, reader library) {
			var got settings
			require.NoError(t, reader.unmarshal(text, &got), string(text))
			assert.Equal(t, want, got, string(text))
		})
	}
	eachLibrary(t, readByAll)
	readByAll(t, library{marshal: json.Marshal})
}

func TestAFieldKeepsWhatTheFileDoesNotMention(t *testing.T) {
	eachLibrary(t, func(t *testing.T, lib library) {
		got, want := settings{Retry: sample()}, settings{Listen: "here", Retry: sample()}
		got.Retry.Logger, want.Retry.Logger, want.Retry.Backoff.Max = slog.Default(), slog.Default(), time.Second
		text := "shared: &waits {max: 1s}\nlisten: here\nretry:\n  backoff: *waits\n"
		require.NoError(t, lib.unmarshal([]byte(text), &got))
		assert.Equal(t, want, got)
	})
}

func TestABadFileNamesThePlaceAndChangesNothing(t *testing.T) {
	eachLibrary(t, func(t *testing.T, lib library) {
		for line, want := range map[string]string{
			"rules: [{methods: a}, {methods: b, attempt_timeout: 1.5}]": "rules[1].attemptTimeout is 1.5; it must be a duration",
			"rules: [{methods: a, timeout: -1s}]":                       "rules[0].timeout is -1s",
			"backoff: {first: 1s}":                                      `backoff has the unknown key "first"`,
			"maxAttempts: 1\n  max_attempts: 2":                         "maxAttempts is given twice",
			"actions: {ABORTED: stop, 503: retry}":                      `actions has the unknown key "503"`,
			"limits: [{key: 007, inFlight: 1}]":                         "limits[0].key is 7; it must be a string in quotes",
			"maxWaiters: 18446744073709551615":                          "maxWaiters is 18446744073709551615",
			"maxElapsed: 2001-01-01":                                    "maxElapsed is ",
		} {
			got := settings{Retry: sample()}
			require.ErrorContains(t, lib.unmarshal([]byte("retry:\n  hold: wait\n  "+line), &got), "retry: "+want)
			assert.Equal(t, sample(), got.Retry, line)
		}
	})
}
