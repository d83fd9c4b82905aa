package serviceconfig_test

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
	"github.com/retry/retry/serviceconfig"
)

func parse(t *testing.T, text string) retry.Config {
	t.Helper()
	cfg, err := serviceconfig.Parse([]byte(text))
	require.NoError(t, err)
	_, err = retry.New(cfg)
	require.NoError(t, err)
	return cfg
}

// edited returns the sample with each old text replaced by the new one after it.
func edited(t *testing.T, oldNew ...string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/library.json")
	require.NoError(t, err)
	text := string(data)
	for i := 0; i < len(oldNew); i += 2 {
		require.Contains(t, text, oldNew[i])
		text = strings.Replace(text, oldNew[i], oldNew[i+1], 1)
	}
	return text
}

func retried(rule retry.Rule) (list []codes.Code) {
	for _, row := range policy.Table()[1:] {
		if action, ok := rule.Actions[row.Code]; !ok || action != policy.Stop {
			list = append(list, row.Code)
		}
	}
	return list
}

func TestRulesGoFromSpecificToGeneral(t *testing.T) {
	cfg := parse(t, edited(t))
	require.Equal(t, quota.Budget{MaxTokens: 10, TokenRatio: 0.1}, cfg.Budget)
	var listed [][]codes.Code
	for i := range cfg.Rules {
		listed = append(listed, retried(cfg.Rules[i]))
		cfg.Rules[i].Actions, cfg.Rules[i].Protocol = nil, ""
	}
	require.Equal(t, [][]codes.Code{nil, {codes.Unavailable}, {codes.Aborted, codes.Unavailable}, nil}, listed)
	require.Equal(t, []retry.Rule{
		{Methods: []string{"/books.v1.Library/Borrow"}, MaxAttempts: 1, Timeout: 20 * time.Second},
		{
			Methods: []string{"/books.v1.Library/Find"}, MaxAttempts: 3, Idempotent: true, HedgeAfter: 50 * time.Millisecond, MaxHedges: 2,
			Backoff: backoff.Exponential{Initial: 1, Max: 1, Spread: backoff.None},
		},
		{
			Methods: []string{"/books.v1.Library/*"}, MaxAttempts: 4, Idempotent: true, Timeout: time.Minute,
			Backoff: backoff.Exponential{Initial: 100 * time.Millisecond, Max: 10 * time.Second, Multiplier: 1.3, Spread: backoff.Proportional},
		},
		{Methods: []string{"*"}, MaxAttempts: 1},
	}, cfg.Rules)
}

func TestEverySpellingMeansTheSame(t *testing.T) {
	want := parse(t, edited(t))
	for name, edits := range map[string][]string{
		"proto names":       {"methodConfig", "method_config", "retryPolicy", "retry_policy", "maxAttempts", "max_attempts", "tokenRatio", "token_ratio"},
		"Go names":          {"methodConfig", "MethodConfig", "service", "Service", "maxBackoff", "MaxBackoff", `"UNAVAILABLE"`, `"Unavailable"`},
		"quoted numbers":    {": 4", `: "4"`, "1.3", `"1.3"`, ": 10,", `: "1e1",`},
		"whole floats":      {": 4", ": 4.0"},
		"numbered codes":    {`"UNAVAILABLE"`, "14", `"ABORTED"`, `"10"`},
		"lower-case codes":  {"ABORTED", "aborted"},
		"repeated codes":    {`"ABORTED"`, `"ABORTED", "ABORTED", "OK"`},
		"durations":         {"0.100s", ".1s", "60s", "60.s", "20s", "20.000000000s"},
		"empty method":      {`Library"}`, `Library", "method": ""}`},
		"nulls":             {`Library"}`, `Library", "method": null}`, `"20s"`, `"20s", "retryPolicy": null`},
		"padded names":      {`"Borrow"`, `" Borrow"`, `"Find"`, `"Find\t"`, `"books.v1.Library"`, `" books.v1.Library "`},
		"padded codes":      {`"ABORTED"`, `" ABORTED"`},
		"byte order mark":   {"{", "\ufeff{"},
		"other fields":      {`"20s"`, `"20s", "waitForReady": true, "maxRequestMessageBytes": "1024"`, `: 4`, `: 4, "perAttemptRecvTimeout": "1s", "//": "note"`},
		"entry with no use": {`"methodConfig": [`, `"methodConfig": [{"timeout": "1s"}, {"name": []},`},
	} {
		got := parse(t, edited(t, edits...))
		require.Equal(t, want.Rules, got.Rules, name)
		require.Equal(t, want.Budget, got.Budget, name)
	}
}

func TestFormsInPublishedFiles(t *testing.T) {
	serviceRule := func(edits ...string) retry.Rule { return parse(t, edited(t, edits...)).Rules[2] }
	require.Equal(t, retry.Unlimited, serviceRule(`"maxAttempts": 4,`, "").MaxAttempts, "the timeout ends it")
	require.Equal(t, 5, serviceRule(`"maxAttempts": 4,`, "", `"timeout": "60s",`, "").MaxAttempts)
	require.Equal(t, 5, serviceRule(": 4", ": 100").MaxAttempts)
	require.Zero(t, serviceRule("60s", "0s").Timeout)
	require.Equal(t, time.Duration(math.MaxInt64), serviceRule("60s", "315576000000s").Timeout)
	require.Equal(t, 10*time.Second, serviceRule("0.100s", "30s").Backoff.Initial)
	require.Equal(t, []codes.Code{codes.Canceled, codes.Unavailable}, retried(serviceRule("ABORTED", "CANCELLED")))

	write := serviceRule(`"UNAVAILABLE", "ABORTED"`, "")
	require.Equal(t, 1, write.MaxAttempts)
	require.False(t, write.Idempotent)
}

func TestAnExactNameWinsOverAPaddedOne(t *testing.T) {
	for attempts, edits := range map[int][]string{
		1: {`"Find"`, `" Borrow"`},
		3: {`"Borrow"`, `" Borrow"`, `"Find"`, `"Borrow"`},
	} {
		rules := parse(t, edited(t, edits...)).Rules
		require.Len(t, rules, 3)
		require.Equal(t, []string{"/books.v1.Library/Borrow"}, rules[0].Methods)
		require.Equal(t, attempts, rules[0].MaxAttempts)
	}
}

func TestMistakeIsNamedByItsPlace(t *testing.T) {
	for want, edits := range map[string][]string{
		"line 8, column 26: not valid JSON":                                       {": 4,", ": 4,,"},
		"methodConfig[0].retryPolicy.maxAttempts is 1; it must be a whole":        {": 4", ": 1"},
		"methodConfig[0].retryPolicy.maxAttempts is 2.5;":                         {": 4", ": 2.5"},
		`methodConfig[0].retryPolicy.maxAttempts is "Infinity";`:                  {": 4", `: "Infinity"`},
		"methodConfig[0].retryPolicy.maxAttempts is given twice":                  {": 4", `: 4, "max_attempts": 3`},
		`methodConfig[0].retryPolicy has the unknown field "maxAttempt"`:          {"maxAttempts", "maxAttempt"},
		`methodConfig[0] has the unknown field "retyrPolicy"`:                     {"retryPolicy", "retyrPolicy"},
		`methodConfig[0] has the unknown field "names"; did you mean "name"?`:     {`"name"`, `"names"`},
		`the config has the unknown field "methodConfigs"`:                        {"methodConfig", "methodConfigs"},
		`methodConfig[0].name[0] has the unknown field "serviceName"`:             {`"service"`, `"serviceName"`},
		`methodConfig[0].retryPolicy.initialBackoff is "100ms"; it must be a num`: {"0.100s", "100ms"},
		`methodConfig[0].retryPolicy.initialBackoff is "0s"; it must be above 0`:  {"0.100s", "0s"},
		"methodConfig[0].retryPolicy.maxBackoff is missing":                       {`"maxBackoff": "10s",`, ""},
		"methodConfig[0].retryPolicy.backoffMultiplier is -1;":                    {"1.3", "-1"},
		"methodConfig[0].retryPolicy.retryableStatusCodes is missing":             {"retryableStatusCodes", "codes"},
		"methodConfig[0].retryPolicy.retryableStatusCodes[1] is 503;":             {`"ABORTED"`, "503"},
		"methodConfig[0].retryPolicy.retryableStatusCodes[1] is empty":            {`"ABORTED"`, "null"},
		"methodConfig[0].timeout is 60;":                                          {`"60s"`, "60"},
		`methodConfig[1].timeout is "-20s";`:                                      {"20s", "-20s"},
		`methodConfig[1].name[0].method is "*";`:                                  {"Borrow", "*"},
		`methodConfig[0].name[0].service is "/books.v1.Library";`:                 {"books", "/books"},
		`methodConfig[1].name[0].method is " ";`:                                  {"Borrow", " "},
		`methodConfig[1].name[0].method is "Bor row";`:                            {"Borrow", "Bor row"},
		"methodConfig[1].name[0] has a method but no service":                     {`"service": "books.v1.Library", `, ""},
		"methodConfig[2].name[0] is also named by methodConfig[1]":                {"Find", "Borrow"},
		"methodConfig[0].name is an object; it must be a list":                    {`[{"service": "books.v1.Library"}]`, "{}"},
		"methodConfig[0].hedgingPolicy can't be set beside retryPolicy":           {`"60s"`, `"60s", "hedgingPolicy": {}`},
		"methodConfig[2].hedgingPolicy.maxAttempts is missing":                    {`"maxAttempts": 3,`, ""},
		"retryThrottling.maxTokens is 1001;":                                      {": 10,", ": 1001,"},
		"retryThrottling.tokenRatio is 0;":                                        {"0.1}", "0}"},
	} {
		_, err := serviceconfig.Parse([]byte(edited(t, edits...)))
		require.ErrorContains(t, err, "serviceconfig: "+want)
	}
	for text, want := range map[string]string{"": "line 1, column 1", "null": "the config is missing", "[]": "must be an object", "{} {}": "column 4"} {
		_, err := serviceconfig.Parse([]byte(text))
		require.ErrorContains(t, err, want)
	}
}

func TestPolicyForEveryMethodLeavesHTTPAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, err := retry.New(parse(t, edited(t, `{"service": "books.v1.Library"}`, "{}")))
		require.NoError(t, err)
		server := retrytest.NewHTTP(t, retrytest.Step{Status: 429}, retrytest.Step{Status: 502})
		client := &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(r))}
		response, err := client.Post(server.URL, "text/plain", strings.NewReader("order"))
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, 2, server.Count(), "a 429 is retried, and a write of unknown fate is not")
	})
}

func BenchmarkParse(b *testing.B) {
	for _, methods := range []int{10, 1000, 10000} {
		entries := make([]string, methods)
		for i := range entries {
			entries[i] = fmt.Sprintf(`{"name": [{"service": "pkg.Service", "method": "Method%d"}], "retryPolicy": %s}`, i, fourAttempts)
		}
		data := []byte(`{"methodConfig": [` + strings.Join(entries, ",") + "]}")
		b.Run(fmt.Sprint(methods, " methods"), func(b *testing.B) {
			for b.Loop() {
				if _, err := serviceconfig.Parse(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
