package scenarios_test

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
)

var (
	compare = flag.Bool("compare", false, "run the scenarios for every library and print the table")
	plots   = flag.String("plots", "", "with -compare, the directory to draw the plots in")
	rows    = flag.String("rows", "", "with -compare, a regular expression that selects scenarios")
	seed    = flag.Uint64("seed", 0, "seeds the servers and this library's jitter")
)

const loneCaller = "lone caller"

// outcome is how one library did in one scenario.
type outcome struct {
	library
	*scenario.Result
	figures []scenario.Figure
}

func simulate(t *testing.T, row scenario.Row) (outcomes []outcome) {
	t.Helper()
	run := func(lib library) (o outcome) {
		synctest.Test(t, func(*testing.T) {
			result := row.Run(*seed, lib.client(*seed, row.Limits))
			o = outcome{lib, result, row.Judge(result)}
		})
		return o
	}
	independent := run(ours("HoldOff", func(cfg retry.Config) scenario.Client {
		cfg.Hold = quota.HoldOff
		return scenario.HTTP(cfg)
	}))
	for _, lib := range libraries() {
		o := run(lib)
		for i, figure := range o.figures {
			o.figures[i] = figure.Beside(independent.figures[i])
		}
		outcomes = append(outcomes, o)
	}
	return outcomes
}

// comparedRows are those with fixed bounds, and those of blips, rivals and fleets.
func comparedRows() []scenario.Row {
	wanted := regexp.MustCompile(`^(blip-200ms|blip-1s|flap-2s-of-5s|bucket-2x|mixed-sizes|rival-.*|fleet-(8|50)-(bucket|window)|fleet-restart)$`)
	return append(scenario.Rows(), slices.DeleteFunc(scenario.BesideRows(), func(row scenario.Row) bool { return !wanted.MatchString(row.Name) })...)
}

// loneWaits returns the waits of one call to a server that refuses at once.
func loneWaits(t *testing.T, lib library, refusal scenario.Reply) (waits []time.Duration) {
	t.Helper()
	synctest.Test(t, func(*testing.T) {
		server := func(context.Context, *scenario.Run, scenario.Request) (scenario.Reply, error) { return refusal, nil }
		oneCall := scenario.Stream{PerSecond: 1, To: time.Nanosecond}
		requests := scenario.Start(*seed, server, lib.client(*seed, nil)).Arrivals(oneCall).Wait().Requests
		for i, request := range requests[1:] {
			waits = append(waits, request.At-requests[i].At)
		}
	})
	return waits
}

// formulaWaits is min(max, initial·2^n + jitter) for the seed's draws.
func formulaWaits() (waits []time.Duration) {
	draw := scenario.Jitter(*seed)
	for n := range attempts - 1 {
		waits = append(waits, min(maxWait, firstWait<<n+time.Duration(draw()*float64(time.Second))))
	}
	return waits
}

func TestCompare(t *testing.T) {
	if !*compare {
		t.Skip("needs -compare")
	}
	selected, err := regexp.Compile(*rows)
	require.NoError(t, err, "-rows")
	chosen := slices.DeleteFunc(comparedRows(), func(row scenario.Row) bool { return !selected.MatchString(row.Name) })
	require.True(t, len(chosen) > 0 || selected.MatchString(loneCaller), "-rows matches no scenario")
	if *plots != "" {
		require.NoError(t, os.MkdirAll(*plots, 0o755))
	}

	fmt.Print(tableHead())
	for _, row := range chosen {
		outcomes := simulate(t, row)
		fmt.Print(tableRows(row.Name, outcomes))
		if chart, ok := charts()[row.Name]; ok && *plots != "" {
			svg, err := chart.draw(outcomes)
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(*plots, row.Name+".svg"), svg, 0o644))
		}
	}
	if selected.MatchString(loneCaller) {
		cells := []string{loneCaller, "waits, s", seconds(formulaWaits())}
		for _, lib := range libraries() {
			cells = append(cells, seconds(loneWaits(t, lib, scenario.Reply{Status: http.StatusServiceUnavailable})))
		}
		fmt.Print(tableLine(cells))
	}
	fmt.Print(tableLegend)
}

func TestEveryLibraryGetsTheSameAttemptsAndWaits(t *testing.T) {
	for _, lib := range libraries() {
		t.Run(lib.name, func(t *testing.T) {
			waits := loneWaits(t, lib, scenario.Reply{Status: http.StatusServiceUnavailable})
			require.Len(t, waits, attempts-1)
			if lib.ours {
				assert.Equal(t, formulaWaits(), waits)
				return
			}
			for n, wait := range waits {
				assert.LessOrEqual(t, wait, firstWait<<n*3/2)
			}
		})
	}
}

func TestEveryLibraryHonorsRetryAfter(t *testing.T) {
	for _, lib := range libraries() {
		t.Run(lib.name, func(t *testing.T) {
			waits := loneWaits(t, lib, scenario.Reply{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"50"}}})
			require.Len(t, waits, attempts-1)
			assert.InDelta(t, 50, waits[0].Seconds(), 1)
		})
	}
}

func TestOneScenarioMakesATableAndAPlot(t *testing.T) {
	all := scenario.Rows()
	row := all[slices.IndexFunc(all, func(row scenario.Row) bool { return row.Name == "window" })]
	outcomes := simulate(t, row)
	table := tableRows(row.Name, outcomes)
	svg, err := charts()[row.Name].draw(outcomes)
	require.NoError(t, err)
	for _, o := range outcomes {
		assert.Equal(t, 2000, len(o.Requests)-o.Refusals(), "%s finishes every job once", o.name)
		assert.Contains(t, table, fmt.Sprint(o.Refusals()))
	}
	assert.Contains(t, string(svg), fmt.Sprintf("%d refused", outcomes[0].Refusals()))
}
