package quota_test

import (
	"flag"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
)

var seeds = flag.Uint64("seeds", 1, "how many seeds to run each scenario with")

// simulate runs a scenario in virtual time.
func simulate(t *testing.T, run func() *scenario.Result) (result *scenario.Result) {
	t.Helper()
	synctest.Test(t, func(*testing.T) { result = run() })
	return result
}

func TestQuotaScenariosReachTheirTargets(t *testing.T) { reachTargets(t, scenario.QuotaRows()) }

func reachTargets(t *testing.T, rows []scenario.Row) {
	t.Helper()
	clients := map[string]func(retry.Config) scenario.Client{"http": scenario.HTTP, "grpc": scenario.GRPC}
	for _, row := range rows {
		for protocol, client := range clients {
			t.Run(row.Name+"/"+protocol, func(t *testing.T) {
				for seed := range *seeds {
					figures := row.Judge(simulate(t, func() *scenario.Result {
						return row.Run(seed, client(retry.Config{Limits: row.Limits, Rand: scenario.Jitter(seed)}))
					}))
					t.Log(figures)
					for _, f := range figures {
						assert.True(t, f.Met(), "seed %d: %v, against a bound of %v", seed, f, f.Bound)
					}
				}
			})
		}
	}
}
