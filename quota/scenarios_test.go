package quota_test

import (
	"flag"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
)

var seeds = flag.Uint64("seeds", 1, "how many seeds to run each scenario with")

// simulate runs a scenario in virtual time.
func simulate(t *testing.T, run func() *scenario.Result) (result *scenario.Result) {
	t.Helper()
	synctest.Test(t, func(*testing.T) { result = run() })
	return result
}

func TestScenariosReachTheirTargets(t *testing.T) {
	clients := map[string]func(retry.Config) scenario.Client{"http": scenario.HTTP, "grpc": scenario.GRPC}
	for _, row := range scenario.Rows() {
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

// beside runs a row under cfg and with holds off, and returns the medians over the seeds.
func beside(t *testing.T, row scenario.Row, cfg retry.Config, seeds uint64) (ours, independent []scenario.Figure) {
	t.Helper()
	medians := func(cfg retry.Config) (figures []scenario.Figure) {
		values := map[int][]float64{}
		for seed := range seeds {
			cfg.Rand = scenario.Jitter(seed)
			figures = row.Judge(simulate(t, func() *scenario.Result { return row.Run(seed, scenario.HTTP(cfg)) }))
			for i, f := range figures {
				values[i] = append(values[i], f.Value)
			}
		}
		for i := range figures {
			slices.Sort(values[i])
			figures[i].Value = values[i][seeds/2]
		}
		return figures
	}
	ours = medians(cfg)
	cfg.Hold = quota.HoldOff
	independent = medians(cfg)
	for i := range ours {
		ours[i] = ours[i].Beside(independent[i])
	}
	return ours, independent
}

func TestHoldsDoNoHarmBesideIndependentBackoff(t *testing.T) {
	for _, row := range scenario.BesideRows() {
		presets := map[string]retry.Config{"default": {}}
		if row.Interactive {
			presets["interactive"] = retry.Interactive()
		}
		for preset, cfg := range presets {
			t.Run(row.Name+"/"+preset, func(t *testing.T) {
				t.Parallel()
				missed := func(f scenario.Figure) bool { return !f.Met() && (f.Failures || preset == "default") }
				ours, independent := beside(t, row, cfg, *seeds)
				if slices.ContainsFunc(ours, missed) {
					// The bounds are on medians. One run of a fleet is chaotic, down to the order of goroutines.
					ours, independent = beside(t, row, cfg, *seeds+10)
				}
				t.Log(ours, "against", independent)
				for _, f := range ours {
					assert.False(t, missed(f), "%v, against a bound of %v", f, f.Bound)
				}
			})
		}
	}
}
