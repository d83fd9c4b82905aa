package statuspage

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// report is the data behind both the page and the JSON. Its names are safe to display, and each
// list starts with what most needs attention. Users' scripts rely on the JSON keys.
type report struct {
	Time    time.Time   `json:"time"`
	Totals  totals      `json:"totals"`
	Waits   []waitRow   `json:"waits"`
	Holds   []holdRow   `json:"holds"`
	Quotas  []quotaRow  `json:"quotas"`
	Targets []targetRow `json:"targets"`
}

type totals struct {
	Calls    int64 `json:"calls"`
	Attempts int64 `json:"attempts"`
	Failed   int64 `json:"failedAttempts"`
	Waiting  int64 `json:"waiting"`
}

type waitRow struct {
	Target string           `json:"target"`
	Calls  int64            `json:"calls"`
	Reason quota.WaitReason `json:"reason"`
	Name   string           `json:"name,omitempty"`
	Left   duration         `json:"left,omitempty"`
}

type holdRow struct {
	Target     string   `json:"target"`
	Name       string   `json:"name,omitempty"`
	Code       string   `json:"code"`
	HTTPStatus int      `json:"httpStatus,omitempty"`
	Quota      string   `json:"quota,omitempty"`
	Lasted     duration `json:"lasted"`
}

type quotaRow struct {
	Name     string   `json:"name"`
	Declared bool     `json:"declared"`
	Target   string   `json:"target,omitempty"`
	Per      duration `json:"per,omitempty"`
	Window   gauge    `json:"window,omitzero"`
	InFlight gauge    `json:"inFlight,omitzero"`
}

type targetRow struct {
	Name string `json:"name"`
	totals
	Failures map[string]int64 `json:"failures"`
	Waited   duration         `json:"waited"`
	Holds    int64            `json:"holds"`
}

func newReport(u quota.Usage, now time.Time) report {
	r := report{
		Time:    now.UTC().Truncate(time.Second),
		Waits:   []waitRow{},
		Holds:   rows(u.Holds, newHoldRow),
		Quotas:  rows(u.Limits, newQuotaRow),
		Targets: rows(u.Targets, newTargetRow),
	}
	for i, t := range r.Targets {
		r.Totals.Calls += t.Calls
		r.Totals.Attempts += t.Attempts
		r.Totals.Failed += t.Failed
		r.Totals.Waiting += t.Waiting
		for _, w := range u.Targets[i].Waits {
			r.Waits = append(r.Waits, waitRow{
				Target: t.Name, Calls: int64(w.Calls), Reason: w.Reason, Name: display(w.Name), Left: duration(w.Left),
			})
		}
	}

	// The sorts are stable, so that equal rows keep their places when the page updates.
	slices.SortStableFunc(r.Waits, func(a, b waitRow) int { return cmp.Or(cmp.Compare(b.Calls, a.Calls), cmp.Compare(b.Left, a.Left)) })
	slices.SortStableFunc(r.Holds, func(a, b holdRow) int { return cmp.Compare(b.Lasted, a.Lasted) })
	slices.SortStableFunc(r.Quotas, func(a, b quotaRow) int { return cmp.Compare(b.urgency(), a.urgency()) })
	slices.SortStableFunc(r.Targets, func(a, b targetRow) int {
		return cmp.Or(cmp.Compare(b.Holds, a.Holds), cmp.Compare(b.Waiting, a.Waiting), cmp.Compare(b.Failed, a.Failed), cmp.Compare(b.Calls, a.Calls))
	})
	return r
}

// rows never returns nil, which JSON would show as null.
func rows[U, R any](usage []U, row func(*U) R) []R {
	all := make([]R, len(usage))
	for i := range usage {
		all[i] = row(&usage[i])
	}
	return all
}

func newHoldRow(h *quota.HoldUsage) holdRow {
	return holdRow{
		Target: display(h.Target), Name: display(h.Name), Lasted: duration(h.Lasted),
		Code: policy.Lookup(h.Last.Code).Name(), HTTPStatus: h.Last.HTTPStatus, Quota: display(h.Last.Quota.Name),
	}
}

func newQuotaRow(l *quota.LimitUsage) quotaRow {
	row := quotaRow{Name: display(l.Name), Declared: l.Declared, Target: display(l.Target), Per: duration(l.Per)}
	if l.Count > 0 {
		row.Window = gauge{Used: l.Used, Limit: l.Count}
	}
	if l.MaxInFlight > 0 {
		row.InFlight = gauge{Used: int64(l.InFlight), Limit: int64(l.MaxInFlight)}
	}
	return row
}

func newTargetRow(t *quota.TargetUsage) targetRow {
	row := targetRow{
		Name: display(t.Name), Failures: map[string]int64{}, Waited: duration(t.Waited), Holds: int64(t.Holds),
		totals: totals{Calls: t.Calls, Attempts: t.Attempts, Waiting: int64(t.Waiting)},
	}
	for code := range codes.Code(quota.CodeCount) {
		if n := t.Failures[code]; n > 0 {
			row.Failures[policy.Lookup(code).Name()] = n
			row.Failed += n
		}
	}
	return row
}

// urgency orders the quotas. It is the share that is used, but at least nearlyFull for a declared
// limit, so that those come before stated limits with plenty of room.
func (q quotaRow) urgency() float64 {
	share := max(q.Window.share(), q.InFlight.share())
	if q.Declared {
		return max(share, nearlyFull)
	}
	return share
}

// gauge is the use of a limit. It is zero if there is no such limit.
type gauge struct {
	Used  int64 `json:"used"`
	Limit int64 `json:"limit"`
}

const nearlyFull = 0.8

func (g gauge) share() float64 { return float64(g.Used) / float64(max(g.Limit, 1)) }

// Percent rounds down, so that 100 means full.
func (g gauge) Percent() int { return int(float64(g.Used) * 100 / float64(max(g.Limit, 1))) }

// Level is the bar's class in the style sheet.
func (g gauge) Level() string {
	switch share := g.share(); {
	case share >= 1:
		return "bad"
	case share >= nearlyFull:
		return "warn"
	}
	return "good"
}
