package retry_test

import (
	"encoding/json"
	"fmt"
	"log"
	"log/slog"

	"github.com/retry/retry"
)

func ExampleConfig_UnmarshalJSON() {
	file := []byte(`{
		"preset": "interactive",
		"attemptTimeout": "1.5s",
		"actions": {"ABORTED": "retry"},
		"limits": [{"count": 600, "per": "1m"}]
	}`)

	cfg := retry.Config{Logger: slog.Default()} // What a file can't hold is kept.
	if err := json.Unmarshal(file, &cfg); err != nil {
		log.Fatal(err)
	}
	fmt.Println(cfg.MaxAttempts, "attempts of", cfg.AttemptTimeout, "and", cfg.Limits[0].Count, "calls in", cfg.Limits[0].Per)

	fmt.Println(json.Unmarshal([]byte(`{"rules": [{"methods": ["/v1/*"], "timeout": 30}]}`), &cfg))
	// Output:
	// 3 attempts of 1.5s and 600 calls in 1m0s
	// retry: rules[0].timeout is 30; it must be a duration with a unit, such as "250ms", "1.5s", "5m" or "24h"
}

func ExampleConfig_MarshalJSON() {
	text, err := json.MarshalIndent(retry.Interactive(), "", "  ")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(string(text))
	// Output:
	// {
	//   "backoff": {
	//     "initial": "20ms",
	//     "max": "250ms"
	//   },
	//   "budget": {
	//     "maxTokens": 100,
	//     "tokenRatio": 0.2
	//   },
	//   "maxAttempts": 3,
	//   "maxStatedWait": "2s"
	// }
}
