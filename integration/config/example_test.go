package config_test

import (
	"fmt"
	"log"
	"log/slog"

	"go.yaml.in/yaml/v3"

	"github.com/retry/retry"
)

func Example() {
	file := []byte(`
listen: ":8080"
retry:
  preset: interactive
  attemptTimeout: 1.5s
  actions:
    ABORTED: retry
  rules:
    - methods: ["POST /v1/search"]
      idempotent: true
  limits:
    - {name: search, count: 600, per: 1m}
`)

	var settings struct {
		Listen string       `yaml:"listen"`
		Retry  retry.Config `yaml:"retry"`
	}
	settings.Retry.Logger = slog.Default() // What a file can't hold is kept.
	if err := yaml.Unmarshal(file, &settings); err != nil {
		log.Fatal(err)
	}
	retrier, err := retry.New(settings.Retry)
	if err != nil {
		log.Fatal(err)
	}

	limit := retrier.Usage().Limits[0]
	fmt.Println(settings.Retry.MaxAttempts, limit.Name, limit.Count, limit.Per)
	// Output: 3 search 600 1m0s
}
