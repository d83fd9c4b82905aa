//go:build long

package quota_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
)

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
			figures[i].Value = median(values[i])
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

func median(values []float64) float64 {
	slices.Sort(values)
	return values[len(values)/2]
}

func TestHoldsDoNoHarmBesideIndependentBackoff(t *testing.T) {
	for _, row := range scenario.BesideRows() {
		presets, runs := map[string]retry.Config{"default": {}}, *seeds
		if row.Interactive {
			presets["interactive"] = retry.Interactive()
		}
		if row.Chaotic {
			runs = max(runs, 11)
		}
		for preset, cfg := range presets {
			t.Run(row.Name+"/"+preset, func(t *testing.T) {
				t.Parallel()
				ours, independent := beside(t, row, cfg, runs)
				t.Log(ours, "against", independent)
				for _, f := range ours {
					if f.Failures || preset == "default" {
						assert.True(t, f.Met(), "%v, against a bound of %v", f, f.Bound)
					}
				}
			})
		}
	}
}

// Who is refused is chance, so this bounds how often a short run is unfair.
func TestFleetLevelsOutWithinAHundredSeconds(t *testing.T) {
	const processes, end, runs = 8, 100 * sec, 60
	unfair := 0
	for seed := range uint64(runs) {
		r := simulate(t, func() *scenario.Result {
			time.Sleep(time.Duration(seed) * 7919 * time.Millisecond) // Rests end at round times.
			client := scenario.HTTP(retry.Config{Rand: scenario.Jitter(seed)})
			run := scenario.Start(seed, scenario.Limited(scenario.Latency, scenario.Bucket(50, 50)), client)
			for range processes {
				run.Process(client).Pool(scenario.Pool{Workers: 16, To: end})
			}
			return run.Wait()
		})
		for p := 1; p <= processes; p++ {
			if 2*processes*r.Done(end, func(c scenario.Call) bool { return c.Process == p }) < r.Done(end, nil) {
				unfair++
				break
			}
		}
	}
	t.Logf("%d of %d runs left a process under half of an equal part", unfair, runs)
	assert.LessOrEqual(t, unfair, runs/10)
}
