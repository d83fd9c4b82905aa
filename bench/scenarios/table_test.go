package scenarios_test

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/retry/retry/internal/scenario"
)

const tableLegend = "\nBold: a peer does better than this library does over both protocols. ✗: this library misses its target.\n"

func tableLine(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

func tableHead() string {
	cells := []string{"Scenario", "Figure", "Target"}
	for _, lib := range libraries() {
		cells = append(cells, lib.name)
	}
	return tableLine(cells) + "|---|---|" + strings.Repeat("--:|", len(cells)-2) + "\n"
}

// tableRows has a line for each of a scenario's figures.
func tableRows(name string, outcomes []outcome) string {
	var lines strings.Builder
	for i, target := range outcomes[0].figures {
		relation := "≤ "
		if target.AtLeast {
			relation = "≥ "
		}
		cells := []string{name, target.Name, relation + strconv.FormatFloat(math.Round(100*target.Bound)/100, 'f', -1, 64)}
		for _, o := range outcomes {
			figure := o.figures[i]
			cell := printed(figure)
			unbeaten := func(other outcome) bool { return other.ours && !beats(figure, other.figures[i]) }
			switch {
			case o.ours && !figure.Met():
				cell += " ✗"
			case !slices.ContainsFunc(outcomes, unbeaten):
				cell = "**" + cell + "**"
			}
			cells = append(cells, cell)
		}
		lines.WriteString(tableLine(cells))
		name = ""
	}
	return lines.String()
}

func printed(f scenario.Figure) string { return fmt.Sprintf(f.Format, f.Value) }

// beats ignores a difference too small to print.
func beats(a, b scenario.Figure) bool {
	return printed(a) != printed(b) && a.AtLeast == (a.Value > b.Value)
}

func seconds(waits []time.Duration) string {
	var texts []string
	for _, wait := range waits {
		texts = append(texts, fmt.Sprintf("%.1f", wait.Seconds()))
	}
	return strings.Join(texts, " ")
}
