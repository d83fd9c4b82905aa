package policy

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

var update = flag.Bool("update", false, "rewrite the rows in docs/services.md")

func TestTheManualListsEveryRow(t *testing.T) {
	const path = "../docs/services.md"
	var rows strings.Builder
	for i := range services {
		services[i].describe(&rows)
	}
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	before, _, _ := strings.Cut(string(page), "\n### ")
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(before+rows.String()), 0o600))
		return
	}
	require.Equal(t, before+rows.String(), string(page), "run this test with -update")
}

func TestNoTwoRowsClaimOneWord(t *testing.T) {
	words := 0
	for _, s := range signs {
		words += len(s.words)
	}
	require.Len(t, signsByWord(), words)
}

func (s *service) describe(page *strings.Builder) {
	fmt.Fprintf(page, "\n### %s%s\n\nSource: %s.\n", s.name, when(s.reported, " †"), s.source)
	heading := "\n| What is sent | What it means |\n|---|---|\n"
	row := func(sent, means string) {
		fmt.Fprintf(page, "%s| %s | %s |\n", heading, sent, means)
		heading = ""
	}
	for _, r := range s.posts {
		row("A POST to a path "+r.describe(), "A read")
	}
	for _, r := range s.rpcs {
		row("A method "+r.describe(), "A read")
	}
	for _, list := range []struct {
		items       []string
		sent, means string
	}{
		{s.tools, "The MCP tool ", "A read"},
		{s.methodHeaders, "A request with ", "It names the method, which may be a read's"},
		{s.codeHeaders, "", "The error's code"},
		{s.waitsInMs, "", "A wait in milliseconds"},
		{s.graphQLLimits, "A 200 from `/graphql` with ", "Its body may be a rate limit"},
	} {
		if list.items != nil {
			row(list.sent+anyOf(list.items), list.means)
		}
	}
	for _, sign := range s.signs {
		row(sign.describe(), sign.means.describe()+when(sign.reported, " †"))
	}
	for _, c := range slices.Concat(s.counters, s.buckets) {
		row(fmt.Sprintf("`%s`, `%s` and %s", c.remaining, c.limit, anyOf(c.resets)),
			when(c.kind == RequestWindow, "What is left of a window")+when(c.kind != RequestWindow, "What is left of a bucket of "+c.name))
	}
}

func (r *knownRead) describe() string {
	return when(r.within != "", "that has `"+r.within+"` and ") + when(r.within == "", "that ") + when(r.whole, "is ") + when(!r.whole, "ends in ") + anyOf(r.ends) +
		when(r.header != "", ", with `"+r.header+when(r.value != "", ": "+r.value+"*")+"`")
}

func (s *sign) describe() string {
	return sentence("; ",
		when(s.statuses != nil, strings.ReplaceAll(anyOf(strings.Fields(strings.Trim(fmt.Sprint(s.statuses), "[]"))), "`", "")),
		when(s.header != "", "`"+s.header+when(s.value != "", ": "+s.value)+"`"),
		when(s.without != "", "no `"+s.without+"`"),
		when(s.words != nil, "the code "+anyOf(s.words)),
		when(s.says != nil, "a body with "+anyOf(s.says)),
		when(s.opens != nil, "a body that starts with "+anyOf(s.opens)),
		s.about)
}

func (e effects) describe() string {
	shortages := map[shortage]string{
		throttled: "a rate limit", unspecified: "a spent quota, which in a 403 with no wait is final", allotmentSpent: "spent credit, which is final",
		dailySpent: "a daily quota, which is final", tooLarge: "the request can never fit, which is final", zeroQuota: "a quota of zero, which is final",
	}
	return sentence("; ",
		shortages[e.shortage],
		when(e.code != codes.OK && e.shortage == noShortage, Lookup(e.code).Name()),
		when(e.transient, "a retry can help"), when(e.final, "no retry can help"),
		when(e.refused, "the request did not run"), when(e.gateway, "the request may have run"),
		when(e.rolledBack, "`Do` redoes its function"), when(e.rpcFault, "not retried as other 500s are"),
		when(e.stockWait, "its `Retry-After` is a wait, but no reason to retry and no proof that the request did not run"),
		when(e.global, "the wait is for all calls with that credential"),
		when(e.wait > 0, fmt.Sprintf("it is %v s if none is stated", e.wait.Seconds())))
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

func anyOf(items []string) string {
	text := "`" + strings.Join(items, "`, `") + "`"
	if i := strings.LastIndex(text, "`, `"); i >= 0 {
		text = text[:i] + "` or " + text[i+3:]
	}
	return text
}

func sentence(separator string, parts ...string) (text string) {
	for _, part := range parts {
		text += when(text != "" && part != "", separator) + part
	}
	return strings.ToUpper(text[:1]) + text[1:]
}
