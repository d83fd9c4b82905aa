package fuzz_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/serviceconfig"
)

func FuzzServiceConfig(f *testing.F) {
	sample, err := os.ReadFile("../serviceconfig/testdata/library.json")
	require.NoError(f, err)
	f.Add(sample)
	f.Add([]byte(`{"method_config":[{"name":[{}],"timeout":"315576000000s","retry_policy":{"initial_backoff":"9.s",` +
		`"max_backoff":".1s","backoff_multiplier":"1e308","retryable_status_codes":[14,"ok"]}}]}`))
	f.Add([]byte(`{"methodConfig":[{"name":[{"service":"s"}],"hedgingPolicy":{"maxAttempts":1e99}}]}`))
	f.Add([]byte(`{"methodConfig":[{"name":[{"service":"s ","method":" m"}]},{"name":[{"service":"s","method":"m"}]}]}`))
	f.Add([]byte(`{"retryThrottling":{"maxTokens":1e-9,"tokenRatio":1e-9}}`))
	f.Add([]byte(`{"methodConfig":[null,{"name":[{"method":1}]}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := serviceconfig.Parse(data)
		if err != nil {
			require.Zero(t, cfg)
			return
		}
		_, err = retry.New(cfg)
		require.NoError(t, err, "whatever Parse accepts is a valid Config")
		for _, rule := range cfg.Rules {
			require.LessOrEqual(t, rule.MaxAttempts, 5)
			require.True(t, rule.MaxAttempts > 0 || rule.Timeout > 0, "something ends the retries")
			require.Equal(t, rule.MaxAttempts != 1, rule.Idempotent, "only a policy marks a method")
		}
		require.Equal(t, []string{"*"}, cfg.Rules[len(cfg.Rules)-1].Methods)
	})
}
