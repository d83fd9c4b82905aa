package policy

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/services.md")

func TestTheManualListsEveryService(t *testing.T) {
	const path, heading = "../docs/services.md", "| Service | The library recognizes | Source |\n"
	var table strings.Builder
	table.WriteString(heading + "|---|---|---|\n")
	for i := range services {
		s := &services[i]
		// Any further sentence is a note for maintainers.
		source, _, _ := strings.Cut(s.source, ". ")
		fmt.Fprintf(&table, "| %s%s | %s | %s |\n", s.name, dagger(s.reported), s.summary(), source)
	}
	table.WriteString("\n## Calls that count as reads\n\nThese calls are [safe to repeat](repeating.md), although their verbs and names do not say so.\n\n")
	table.WriteString("| Service | Call |\n|---|---|\n")
	for i := range services {
		for _, call := range services[i].reads() {
			fmt.Fprintf(&table, "| %s | %s |\n", services[i].name, call)
		}
	}
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	before, _, _ := strings.Cut(string(page), heading)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(before+table.String()), 0o600))
		return
	}
	require.Equal(t, before+table.String(), string(page), "run this test with -update")
}

func TestNoTwoRowsClaimOneWord(t *testing.T) {
	words := 0
	for _, s := range signs {
		words += len(s.words)
	}
	require.Len(t, signsByWord(), words)
}

// summary lists the kinds of rows that s has. A kind gets a dagger if any of its rows rests on reports.
func (s *service) summary() string {
	var kinds []string
	add := func(has bool, kind string) {
		if has && !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
		}
	}
	add(s.posts != nil || s.rpcs != nil || s.tools != nil || s.methodHeaders != nil, "reads")
	add(s.counters != nil || s.buckets != nil, "what is left of a quota")
	add(s.waitsInMs != nil, "waits in milliseconds")
	add(s.codeHeaders != nil, "error codes in headers")
	add(s.graphQLLimits != nil, "GraphQL rate limits in a 200")
	for _, row := range s.signs {
		kind := row.means.summary()
		reported := slices.ContainsFunc(s.signs, func(other sign) bool { return other.reported && other.means.summary() == kind })
		add(true, kind+dagger(reported))
	}
	add(kinds == nil, "the waits that it asks for")
	return strings.Join(kinds, ", ")
}

func (e effects) summary() string {
	switch {
	case e.global:
		return "waits that cover a whole token"
	case e.shortage == throttled:
		return "rate limits"
	case e.shortage != noShortage:
		return "quotas that a retry cannot outlast"
	case e.final, e.rpcFault:
		return "errors not to retry"
	case e.rolledBack:
		return "conflicts that `Do` retries"
	case e.stockWait:
		return "a `Retry-After` that does not invite a retry"
	case e.refused:
		return "requests that did not run"
	}
	return "errors to retry"
}

func (s *service) reads() (calls []string) {
	for _, r := range s.posts {
		calls = append(calls, "A POST whose path "+r.describe())
	}
	for _, r := range s.rpcs {
		calls = append(calls, "A method whose name "+r.describe())
	}
	if s.tools != nil {
		calls = append(calls, "The MCP tool "+anyOf(s.tools))
	}
	return calls
}

func (r *knownRead) describe() string {
	text := "ends in " + anyOf(r.ends)
	if r.whole {
		text = "is " + anyOf(r.ends)
	}
	if r.within != "" {
		text = "contains `" + r.within + "` and " + text
	}
	if r.header != "" {
		text += ", if it has the header `" + r.header + "`"
	}
	if r.value != "" {
		text += " starting with `" + r.value + "`"
	}
	return text
}

func anyOf(items []string) string {
	text := "`" + strings.Join(items, "`, `") + "`"
	if i := strings.LastIndex(text, "`, `"); i >= 0 {
		text = text[:i] + "` or " + text[i+3:]
	}
	return text
}

func dagger(reported bool) string {
	if reported {
		return " †"
	}
	return ""
}
