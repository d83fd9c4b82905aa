package retry_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

func TestNewNamesTheBadField(t *testing.T) {
	all := []string{"*"}
	rule := func(r retry.Rule) retry.Config { return retry.Config{Rules: []retry.Rule{{Methods: all}, r}} }
	limit := func(l ...quota.Limit) retry.Config { return retry.Config{Limits: l} }
	for _, tc := range []struct {
		field string
		cfg   retry.Config
	}{
		{"Backoff.Initial", retry.Config{Backoff: backoff.Exponential{Initial: -1}}},
		{"Backoff.Max", retry.Config{Backoff: backoff.Exponential{Initial: 2, Max: 1}}},
		{"Backoff.Multiplier", retry.Config{Backoff: backoff.Exponential{Multiplier: math.NaN()}}},
		{"MaxAttempts", retry.Config{MaxAttempts: -2}},
		{"MaxElapsed", retry.Config{MaxElapsed: -1}},
		{"MaxStatedWait", retry.Config{MaxStatedWait: -1}},
		{"AttemptTimeout", retry.Config{AttemptTimeout: -1}},
		{"MaxAttemptTimeout", retry.Config{AttemptTimeout: 2, MaxAttemptTimeout: 1}},
		{"HedgeAfter", retry.Config{HedgeAfter: -1}},
		{"Actions", retry.Config{Actions: map[codes.Code]policy.Action{429: policy.Retry}}},
		{"Actions", retry.Config{Actions: map[codes.Code]policy.Action{codes.Aborted: 9}}},
		{"Rules[1].Methods", rule(retry.Rule{})},
		{"Rules[1].Methods[1]", rule(retry.Rule{Methods: []string{"/a", "https://api.test/v1"}})},
		{"Rules[1].MaxHedges", rule(retry.Rule{Methods: all, MaxHedges: -1})},
		{"Rules[1].Timeout", rule(retry.Rule{Methods: all, Timeout: -1})},
		{"Rules[1].AtMostOnce", rule(retry.Rule{Methods: all, Idempotent: true, AtMostOnce: true})},
		{"Rules[1].Fields", rule(retry.Rule{Methods: all, Fields: "a,,b"})},
		{"Hold", retry.Config{Hold: 9}},
		{"Limits", limit(make([]quota.Limit, 65)...)},
		{"Limits[0].Count", limit(quota.Limit{})},
		{"Limits[0].Count", limit(quota.Limit{Per: time.Minute})},
		{"Limits[0].Per", limit(quota.Limit{Count: 1})},
		{"Limits[0].InFlight", limit(quota.Limit{InFlight: -1})},
		{"Limits[0].Methods[0]", limit(quota.Limit{InFlight: 1, Methods: []string{" "}})},
		{"Limits[1].Name", limit(quota.Limit{Name: "a", InFlight: 1}, quota.Limit{Name: "a", InFlight: 2})},
		{"Budget.MaxTokens", retry.Config{Budget: quota.Budget{TokenRatio: 1}}},
		{"Budget.TokenRatio", retry.Config{Budget: quota.Budget{MaxTokens: 10}}},
		{"MaxTargets", retry.Config{MaxTargets: -1}},
		{"MaxWaiters", retry.Config{MaxWaiters: -1}},
	} {
		r, err := retry.New(tc.cfg)
		require.Error(t, err, tc.field)
		assert.Regexp(t, `^retry: Config\.\Q`+tc.field+`\E[ :]`, err.Error())
		assert.Nil(t, r)
	}
}

func TestMethodPatterns(t *testing.T) {
	get := retry.Target{Verb: "GET", Host: "API.test", Method: "/v1/documents/a/b"}
	for pattern, want := range map[string]bool{
		"*":                           true,
		"/v1/documents/a/b":           true,
		"/v1/documents/*":             true,
		"/v1/*/b":                     true,
		"/*/doc*/*b":                  true,
		" get  /v1/* ":                true,
		"GET api.test/v1/documents/*": true,
		"*.test/*":                    true,
		"GET *":                       true,
		"/v1/documents":               false,
		"/v1/documents/a/b*b":         false,
		"POST /v1/*":                  false,
		"other.test/*":                false,
	} {
		r := newRetrier(t, retry.Config{Rules: []retry.Rule{{Methods: []string{pattern}, Idempotent: true}}})
		var call retry.Call
		call.Begin(t.Context(), r, &get)
		assert.Equal(t, want, call.Repeats(policy.FateUnknown), pattern)
		call.End()
	}
}

func TestFieldMaskSpellings(t *testing.T) {
	for _, mask := range []string{
		"results(parent,content),next",
		"results.parent,results.content,next",
		"results/parent, results/content,\n next",
		" results ( parent , content , parent ) , next.token, next ",
	} {
		var call retry.Call
		call.Begin(retry.With(t.Context(), retry.Fields(mask)), nil, &retry.Target{})
		nested, paths := call.FieldMask()
		assert.Equal(t, "results(parent,content),next", nested, mask)
		assert.Equal(t, "results.parent,results.content,next", paths, mask)
	}
}
