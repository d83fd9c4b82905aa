//go:build long

package scenarios_test

import (
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/internal/scenario"
)

func TestTheREADMEsFiguresAreWhatTheScenariosGive(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	require.NoError(t, err)
	rows, all := comparedRows(), libraries()
	for _, claim := range []struct{ opening, row, figure string }{
		{"429s while 50 workers", "window", "429s"},
		{"429s in 5 minutes", "fleet-8-bucket", "refusals"},
		{"Calls done beside another client", "rival-polite", "done"},
		{"Calls that succeed when a server restarts", "restart", "succeed"},
		{"Healthy calls that succeed", "hot-path", "healthy"},
	} {
		cells := regexp.MustCompile(`(?m)^\| ` + claim.opening + `[^|]*` + strings.Repeat(`\| ([\d,]+)%? `, 3)).FindStringSubmatch(string(readme))
		require.NotNil(t, cells, "the README has no row %q", claim.opening)
		row := rows[slices.IndexFunc(rows, func(r scenario.Row) bool { return r.Name == claim.row })]
		for column, name := range []string{"retry, HTTP", "go-retryablehttp", "AWS adaptive"} {
			lib := all[slices.IndexFunc(all, func(l library) bool { return l.name == name })]
			stated, err := strconv.ParseFloat(strings.ReplaceAll(cells[1+column], ",", ""), 64)
			require.NoError(t, err)
			leeway, runs := max(0.5, 0.02*stated), uint64(1)
			switch {
			case name == "AWS adaptive":
				leeway, runs = max(5, 0.3*stated), 5 // Its jitter takes no seed.
			case row.Chaotic && column == 0:
				leeway, runs = 0.15*stated, 9
			case column == 0 && claim.figure == "429s":
				leeway = 0.05 * stated // Workers that start together go in any order.
			}
			var got []float64
			for seed := range runs {
				synctest.Test(t, func(*testing.T) {
					figures := row.Judge(row.Run(seed, lib.client(seed, row.Limits)))
					got = append(got, figures[slices.IndexFunc(figures, func(f scenario.Figure) bool { return f.Name == claim.figure })].Value)
				})
			}
			slices.Sort(got)
			t.Logf("%s, %s: %.1f", claim.row, name, got)
			assert.InDelta(t, stated, got[runs/2], leeway, "%s, %s", claim.row, name)
		}
	}
}
