package retry_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// everySetting sets each field that a file can hold.
func everySetting() retry.Config {
	waits := backoff.Exponential{Initial: 1500 * time.Microsecond, Max: time.Minute, Multiplier: 1.3, Jitter: 1, Spread: backoff.Equal}
	return retry.Config{
		Backoff: waits, MaxAttempts: retry.Unlimited, MaxElapsed: math.MaxInt64, MaxStatedWait: time.Hour,
		AttemptTimeout: time.Second, MaxAttemptTimeout: 2 * time.Second, HedgeAfter: time.Microsecond, LogErrors: true,
		Actions: map[codes.Code]policy.Action{codes.Canceled: policy.Retry, codes.Unavailable: policy.Stop},
		Rules: []retry.Rule{{
			Methods: []string{"GET /a,b", "*"}, Protocol: retry.HTTP, Backoff: waits, MaxAttempts: 2, MaxElapsed: 3,
			AttemptTimeout: 4, MaxAttemptTimeout: 5, HedgeAfter: 6, MaxHedges: 7, Timeout: 8, Idempotent: true, Fields: "a(b,c)",
			Actions: map[codes.Code]policy.Action{codes.Internal: policy.RetryLonger},
		}, {Methods: []string{"é"}, AtMostOnce: true}},
		Hold:   quota.HoldOff,
		Limits: []quota.Limit{{Name: "n", Methods: []string{"/b"}, Key: " 007", Count: 1 << 52, Per: time.Hour, Weighted: true, InFlight: 9}},
		Budget: quota.Budget{MaxTokens: 10, TokenRatio: 0.1}, MaxTargets: 11, MaxWaiters: 12,
	}
}

func fromJSON(t *testing.T, cfg retry.Config, text string) retry.Config {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(text), &cfg), text)
	return cfg
}

func requireReadsBack(t *testing.T, cfg retry.Config) {
	t.Helper()
	text, err := json.Marshal(cfg)
	require.NoError(t, err)
	require.Equal(t, cfg, fromJSON(t, retry.Config{}, string(text)))
}

func TestEveryFieldReadsBackFromAFileOrIsKnownToBeCode(t *testing.T) {
	isSet := map[string]bool{"Config.LimitStore": true, "Config.Logger": true, "Config.Clock": true}
	var visit func(reflect.Value)
	visit = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Struct:
			for field, value := range v.Fields() {
				name := v.Type().Name() + "." + field.Name
				isSet[name] = isSet[name] || !value.IsZero() || value.Kind() == reflect.Func
				visit(value)
			}
		case reflect.Slice:
			for _, item := range v.Seq2() {
				visit(item)
			}
		}
	}
	visit(reflect.ValueOf(everySetting()))
	for name, set := range isSet {
		assert.True(t, set, "set %s in everySetting", name)
	}
	for _, cfg := range []retry.Config{everySetting(), retry.Interactive(), {}} {
		requireReadsBack(t, cfg)
	}
}

func TestEveryConstantThatNewTakesHasANameInFiles(t *testing.T) {
	for n := range uint8(32) {
		for _, cfg := range []retry.Config{
			{Hold: quota.HoldMode(n)},
			{Backoff: backoff.Exponential{Spread: backoff.Spread(n)}},
			{Actions: map[codes.Code]policy.Action{codes.Internal: policy.Action(n)}},
			{Actions: map[codes.Code]policy.Action{codes.Code(n): policy.Retry}},
		} {
			if _, err := retry.New(cfg); err == nil {
				requireReadsBack(t, cfg)
			} else {
				_, err = json.Marshal(cfg)
				require.Error(t, err, "%+v", cfg)
			}
		}
	}
	for _, protocol := range []retry.Protocol{retry.Func, retry.HTTP, retry.GRPC, retry.MCP} {
		requireReadsBack(t, retry.Config{Rules: []retry.Rule{{Methods: []string{"*"}, Protocol: protocol}}})
	}
}

func TestAConfigThatWouldNotReadBackIsNotWritten(t *testing.T) {
	for place, cfg := range map[string]retry.Config{
		"rules[0].protocol":  {Rules: []retry.Rule{{Methods: []string{"*"}, Protocol: "HTTP"}}},
		"limits[0].key":      {Limits: []quota.Limit{{Key: "caf\xe9", InFlight: 1}}},
		"backoff.multiplier": {Backoff: backoff.Exponential{Multiplier: math.NaN()}},
		"maxElapsed":         {MaxElapsed: -1},
	} {
		_, err := json.Marshal(cfg)
		assert.ErrorContains(t, err, "retry: "+place+" is ")
	}
}

func TestLooseSpellingsInAFileMeanTheSame(t *testing.T) {
	for clean, spellings := range map[string][]string{
		`{"maxAttempts":3}`: {
			`{"max_attempts":3}`, `{"MaxAttempts":"3"}`, `{"MAX_ATTEMPTS":3.0}`, `{" max-attempts ":" 3 "}`, `{"maxAttempts":3,"rules":null}`,
		},
		`{"maxAttempts":"unlimited"}`:       {`{"maxAttempts":"Unlimited"}`, `{"maxAttempts":-1}`},
		`{"maxWaiters":1000000}`:            {`{"maxWaiters":1e6}`},
		`{"maxElapsed":"90s"}`:              {`{"maxElapsed":"1m 30s"}`, `{"maxElapsed":" 1.5 Minutes"}`, `{"maxElapsed":"90000\u00a0MS"}`},
		`{"hold":"failFast"}`:               {`{"hold":"FAIL_FAST"}`, `{"hold":"fail fast"}`},
		`{"hold":"off"}`:                    {`{"hold":false}`},
		`{"actions":{"CANCELLED":"retry"}}`: {`{"actions":{"Canceled":"Retry"}}`, `{"actions":{"1":"retry","internal":null}}`},
		`{"rules":[{"methods":["/a"],"protocol":"grpc","idempotent":true}]}`: {
			`{"rules":[{"methods":"/a","protocol":"gRPC","idempotent":"Yes","at_most_once":"off"}]}`,
		},
	} {
		want := fromJSON(t, retry.Config{}, clean)
		require.NotZero(t, want)
		for _, text := range spellings {
			assert.Equal(t, want, fromJSON(t, retry.Config{}, text), text)
		}
	}
}

func TestAFileChangesOnlyWhatItMentions(t *testing.T) {
	base := everySetting()
	base.Logger, base.Clock, base.LimitStore = slog.Default(), clock.Real{}, struct{ quota.Store }{}
	heard := false
	base.OnEvent = func(context.Context, retry.Event) { heard = true }

	got := fromJSON(t, base, `{"backoff": {"max": "5s"}, "actions": {"ABORTED": "retry"}, "hedgeAfter": "0s",
		"maxAttempts": null, "rules": [{"methods": ["/new"]}], "limits": []}`)

	got.OnEvent(t.Context(), retry.Event{})
	assert.True(t, heard)
	got.OnEvent = nil
	want := everySetting()
	want.Logger, want.Clock, want.LimitStore = base.Logger, base.Clock, base.LimitStore
	want.Backoff.Max, want.Actions[codes.Aborted], want.HedgeAfter = 5*time.Second, policy.Retry, 0
	want.Rules, want.Limits = []retry.Rule{{Methods: []string{"/new"}}}, []quota.Limit{}
	assert.Equal(t, want, got)
	assert.Equal(t, everySetting().Actions, base.Actions, "a copy of the Config shares this map")
	assert.Equal(t, everySetting().Rules, base.Rules)
}

func TestAPresetGoesUnderTheFileAndOverTheConfig(t *testing.T) {
	want := retry.Interactive()
	want.Backoff.Max, want.MaxWaiters = time.Second, 5
	assert.Equal(t, want, fromJSON(t, retry.Config{MaxAttempts: 9, MaxWaiters: 5}, `{"backoff": {"max": "1s"}, "preset": "interactive"}`))
}

func TestABadFileNamesThePlaceAndChangesNothing(t *testing.T) {
	const rules = `"rules":[{"methods":["a"]},{"methods":["b"]},`
	for members, want := range map[string]string{
		rules + `{"methods":["c"],"attempt_timeout":5}]`:   `rules[2].attemptTimeout is 5; it must be a duration with a unit`,
		rules + `{"methods":["c"],"timeout":"-1s"}]`:       `rules[2].timeout is -1s; it must not be negative`,
		rules + `{"methods":["c"],"timeot":null}]`:         `rules[2] has the unknown key "timeot"; it takes actions, `,
		rules + `{"methods":["c"],"protocol":"htp"}]`:      `rules[2].protocol is "htp"; it must be one of: func, grpc, http, mcp`,
		rules + `{"methods":["c"],"idempotent":"maybe"}]`:  `rules[2].idempotent is "maybe"; it must be true or false`,
		rules + `{"methods":["c"],"fields":"a("}]`:         `rules[2].fields: `,
		rules + `{"methods":["c","https://example.com"]}]`: `rules[2].methods[1] must be`,
		rules + `{"methods":"/a, /b"}]`:                    `rules[2].methods is "/a, /b"; it must be a list`,
		rules + `{}]`:                                      `rules[2].methods is empty`,
		rules + `null]`:                                    `rules[2] is empty`,

		`"rules":{}`:                                  `rules is an object; it must be a list`,
		`"backoff":"1s"`:                              `backoff is "1s"; it must be an object`,
		`"backoff":{"multiplier":"1,5"}`:              `backoff.multiplier is "1,5"; it must be a number`,
		`"backoff":{"initial":"2m"}`:                  `backoff.max is 1m0s; it must be at least`,
		`"logger":"debug"`:                            `the config has the unknown key "logger"`,
		`"preset":"fast"`:                             `preset is "fast"; it must be one of: interactive`,
		`"maxAttempts":2,"max_attempts":2`:            `maxAttempts is given twice, as "maxAttempts" and "max_attempts"`,
		`"hold":null,"hold":"wait"`:                   `hold is given twice`,
		`"hold":1`:                                    `hold is 1; it must be one of: failFast, off, wait`,
		`"maxAttempts":2.5`:                           `maxAttempts is 2.5; it must be a number of attempts or "unlimited"`,
		`"maxAttempts":-2`:                            `maxAttempts is -2; it must be a number of attempts`,
		`"maxWaiters":1e30`:                           `maxWaiters is 1e30; it must be a whole number`,
		`"maxElapsed":0`:                              `maxElapsed is 0; it must be a duration`,
		`"maxElapsed":"30"`:                           `maxElapsed is "30"; it must be a duration`,
		`"maxElapsed":"1M"`:                           `maxElapsed is "1M"; it must be a duration`,
		`"maxElapsed":"1 5s"`:                         `maxElapsed is "1 5s"; it must be a duration`,
		`"budget":{"tokenRatio":-1}`:                  `budget.tokenRatio is -1`,
		`"limits":[{"count":5}]`:                      `limits[0].per is 0s`,
		`"limits":[{"key":7,"inFlight":1}]`:           `limits[0].key is 7; it must be a string`,
		"\"limits\":[{\"key\":\"\xe9\"}]":             "limits[0].key is \"\ufffd\"; it must be valid UTF-8",
		`"actions":{"ABORTED":"retry","503":"stop"}`:  `actions has the unknown key "503"`,
		`"actions":{"ABORTED":"again"}`:               `actions.ABORTED is "again"; it must be one of: retry, retryLonger, stop`,
		`"actions":{"NotFound":"retry","5":"stop"}`:   `actions.NOT_FOUND is given twice`,
		`"actions":{"ABORTED":"retry","OK":"retry"}`:  `actions: OK is not`,
		`"actions":{"ABORTED":"retry"},"rules":[[1]]`: `rules[0] is a list`,
	} {
		cfg := everySetting()
		err := json.Unmarshal([]byte(`{"maxTargets":1,`+members+`}`), &cfg)
		require.ErrorContains(t, err, "retry: "+want)
		assert.Equal(t, everySetting(), cfg, members)
	}
}

func TestUnmarshalJSONTakesAByteOrderMarkAndLocatesBadSyntax(t *testing.T) {
	var cfg retry.Config
	require.NoError(t, cfg.UnmarshalJSON([]byte("\ufeff{\"maxAttempts\": 2}")))
	require.ErrorContains(t, cfg.UnmarshalJSON([]byte("{\n  \"maxAttempts\": 3,\n}")), "line 3, column 1")
	require.Error(t, cfg.UnmarshalJSON(nil))
	assert.Equal(t, retry.Config{MaxAttempts: 2}, cfg)
}
