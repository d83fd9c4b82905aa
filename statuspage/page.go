package statuspage

import (
	"crypto/sha256"
	_ "embed" // The page is one response, with its style and script inside.
	"encoding/base64"
	"html/template"
	"strings"

	"github.com/retry/retry"
)

var (
	//go:embed page.html
	markup string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// shortList is how many rows of each table show until the reader asks for all.
const shortList = 20

func newHandler(r *retry.Retrier) *handler {
	// A browser hashes the text after it drops the carriage returns that Git may add.
	css, js := strings.ReplaceAll(style, "\r", ""), strings.ReplaceAll(script, "\r", "")
	return &handler{
		retrier: r,
		template: template.Must(template.New("page").Funcs(template.FuncMap{
			"style":  func() template.CSS { return template.CSS(css) }, //nolint:gosec // It is embedded.
			"script": func() template.JS { return template.JS(js) },    //nolint:gosec // It is embedded.
			"count":  withCommas,
		}).Parse(markup)),
		// The one image is an empty icon, which keeps browsers from asking for /favicon.ico.
		securityPolicy: "default-src 'none'; style-src " + hashSource(css) + "; script-src " + hashSource(js) +
			"; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
	}
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// view is what the template reads.
type view struct {
	report
	All, NoRetrier bool
}

// table is the rows of a list that are shown, and how many it has in all.
type table[R any] struct {
	Rows  []R
	Total int64
}

func newTable[R any](rows []R, all bool) table[R] {
	t := table[R]{Rows: rows, Total: int64(len(rows))}
	if !all {
		t.Rows = rows[:min(len(rows), shortList)]
	}
	return t
}

func (t table[R]) Shortened() bool { return int64(len(t.Rows)) < t.Total }

func (v view) WaitTable() table[waitRow]     { return newTable(v.Waits, v.All) }
func (v view) HoldTable() table[holdRow]     { return newTable(v.Holds, v.All) }
func (v view) QuotaTable() table[quotaRow]   { return newTable(v.Quotas, v.All) }
func (v view) TargetTable() table[targetRow] { return newTable(v.Targets, v.All) }

func (v view) FullQuotas() (n int64) {
	for _, q := range v.Quotas {
		if q.urgency() >= 1 {
			n++
		}
	}
	return n
}
