package fuzz_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// FuzzConfigFile checks that a file either changes nothing, or gives a Config
// that New takes and that reads back the same once written.
func FuzzConfigFile(f *testing.F) {
	for _, seed := range []string{
		`{"preset":"interactive","max_attempts":"unlimited","backoff":{"max":"1 min","multiplier":1.5,"spread":"full"}}`,
		`{"rules":[{"methods":"/a","protocol":"http","idempotent":"yes","fields":"a(b)","actions":{"14":"stop"}}]}`,
		`{"limits":[{"name":"é","methods":[],"count":1e3,"per":"1h"}],"hold":false,"actions":{"ABORTED":"retryLonger"}}`,
		`{"actions":{"ABORTED":"stop"},"maxElapsed":5}`, `{"hold":"off","hold":"wait"}`, `{"backoff":{"multiplier":-0}}`,
		"\ufeff{}", `null`, `[[{}]]`, `{"a":1e999}`, `{`, ``,
	} {
		f.Add([]byte(seed))
	}
	base := func() retry.Config {
		return retry.Config{
			Actions: map[codes.Code]policy.Action{codes.Aborted: policy.Retry},
			Rules:   []retry.Rule{{Methods: []string{"*"}}},
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		cfg := base()
		if err := cfg.UnmarshalJSON(file); err != nil {
			require.Equal(t, base(), cfg)
			return
		}
		_, err := retry.New(cfg)
		require.NoError(t, err)
		written, err := json.Marshal(cfg)
		require.NoError(t, err)
		var again retry.Config
		require.NoError(t, json.Unmarshal(written, &again))
		require.Equal(t, cfg, again)
	})
}
