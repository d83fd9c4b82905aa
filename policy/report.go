package policy

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
)

const (
	maxQuotaName = 128
	day          = 24 * time.Hour
)

// shortage is how badly a quota is spent. Of several, the worst counts.
type shortage uint8

const (
	noShortage  shortage = iota
	unspecified          // a quota is spent, with no word on when it refills
	throttled
	allotmentSpent
	dailySpent
	zeroQuota
)

// report is what a server said about its error, as JSON or as gRPC details.
type report struct {
	code       codes.Code // OK if the server named none
	httpStatus int
	message    string
	wait       time.Duration
	quota      Quota
	shortage   shortage
	final      bool // the server said not to retry
}

// apply adds the wait and the quota to f, whose Code is settled.
func (r *report) apply(f *Failure) {
	f.Wait = max(f.Wait, r.wait)
	if r.quota != (Quota{}) {
		f.Quota = r.quota
	}
	if f.Code != codes.ResourceExhausted {
		return
	}
	// Gemini omits a quotaValue of 0, as proto3 does, and says so only in its message.
	if r.quota.Name != "" && r.quota.Limit == 0 && containsAny(r.message+"\n", ", limit: 0\n", ", limit: 0,") {
		r.shortage = zeroQuota
	}
	switch r.shortage {
	case allotmentSpent:
		f.stop("The plan's quota or credit is spent", "Check the plan and billing, or raise the quota")
	case dailySpent:
		f.stop("The daily quota is spent", "Wait for the next day, use another method, or raise the quota")
	case zeroQuota:
		f.stop("The quota is zero", "Enable billing or ask for quota; waiting won't help")
	}
}

func (f *Failure) stop(cause, advice string) { f.Final, f.Cause, f.Advice = true, cause, advice }

// addQuota records a violated quota. The unit is Google's, such as "1/min/{project}".
func (r *report) addQuota(name, unit, limit string) {
	quota := Quota{Name: cleanName(name), Period: cmp.Or(periodOfUnit(unit), periodOfName(name))}
	var stated bool
	quota.Limit, stated = parseCount(limit)
	level := throttled
	switch {
	case stated && quota.Limit == 0:
		level = zeroQuota
	case quota.Period == day:
		level = dailySpent
	}
	switch {
	case level > r.shortage || r.quota == (Quota{}):
		r.quota = quota
	case quota.Name == r.quota.Name: // QuotaFailure and ErrorInfo may each know a part.
		r.quota.Limit = cmp.Or(r.quota.Limit, quota.Limit)
		r.quota.Period = cmp.Or(r.quota.Period, quota.Period)
	}
	r.shortage = max(r.shortage, level)
}

func periodOfUnit(unit string) time.Duration {
	_, rest, _ := strings.Cut(unit, "/")
	period, _, _ := strings.Cut(rest, "/")
	switch period {
	case "d":
		return day
	case "h":
		return time.Hour
	case "min":
		return time.Minute
	case "s":
		return time.Second
	case "100s":
		return 100 * time.Second
	}
	return 0
}

func periodOfName(name string) time.Duration {
	switch name = fold(name); {
	case strings.Contains(name, "perday"):
		return day
	case strings.Contains(name, "perhour"):
		return time.Hour
	case strings.Contains(name, "perminute"):
		return time.Minute
	case strings.Contains(name, "persecond"):
		return time.Second
	case strings.Contains(name, "per100seconds"):
		return 100 * time.Second
	}
	return 0
}

// cleanName makes a server's text fit for a log line or a map key.
func cleanName(name string) string {
	name = strings.ToValidUTF8(name[:min(len(name), maxQuotaName)], "")
	// The clone lets go of the body that the name was cut from.
	return strings.Clone(strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, name))
}

// addJSON reads an error object, one under "error", or an array of them.
func (r *report) addJSON(n node) {
	relayed := strings.HasPrefix(n.get("code").text, "-32")
	for _, field := range n.children {
		switch field.key {
		case "", "errors":
			r.addJSON(field)
		case "error":
			r.addSymbol(field.text)
			r.addJSON(field)
		case "data": // Outside a JSON-RPC error, it may be anybody's.
			if relayed {
				r.addJSON(field)
			}
		case "details":
			for _, detail := range field.children {
				r.addDetail(detail)
			}
		case "status", "code", "statuscode", "httpstatus", "errorcode", "type", "reason":
			// AWS's __type has a namespace before a #.
			r.addSymbol(field.text[strings.LastIndexByte(field.text, '#')+1:])
		case "message":
			r.message = cmp.Or(r.message, field.text)
		case "retryafter", "retryafterseconds", "retrydelay":
			r.wait = max(r.wait, parseWait(field.text, time.Second))
		case "retryafterms":
			r.wait = max(r.wait, parseWait(field.text, time.Millisecond))
		case "retryable", "isretryable":
			r.final = r.final || field.text == "false"
		}
	}
	r.message = cmp.Or(r.message, n.get("error").text)
}

// addSymbol reads a machine-readable word: a status, a code's name or a reason.
func (r *report) addSymbol(symbol string) {
	if n, ok := parseCount(symbol); ok && n >= 400 && n <= 599 {
		r.httpStatus = cmp.Or(r.httpStatus, int(n))
		return
	}
	code, level := codes.ResourceExhausted, noShortage
	switch word := fold(symbol); word {
	case "ratelimitexceeded", "userratelimitexceeded", "ratelimited", "ratelimit", "ratelimiterror",
		"toomanyrequests", "throttled", "throttlingexception":
		level = throttled
	case "quotaexceeded", "quotaexhausted":
		level = unspecified
	case "dailylimitexceeded", "dailyquotaexceeded":
		level = dailySpent
	case "insufficientquota":
		level = allotmentSpent
	default:
		code = codeNamed(word)
	}
	r.code, r.shortage = cmp.Or(r.code, code), max(r.shortage, level)
}

// codeNamed returns the code that a folded word names, or OK.
func codeNamed(word string) codes.Code {
	switch word {
	case "invalidparams", "invalidarguments", "invalidinput", "validationerror", "badrequest":
		return codes.InvalidArgument
	case "unauthorized", "authenticationerror", "invalidapikey", "invalidtoken":
		return codes.Unauthenticated
	case "forbidden", "accessdenied", "permissionerror", "insufficientscope":
		return codes.PermissionDenied
	case "serviceunavailable", "overloaded", "overloadederror":
		return codes.Unavailable
	case "timeout":
		return codes.DeadlineExceeded
	case "cancelled":
		return codes.Canceled
	}
	for i := range table {
		if code := table[i].Code; strings.EqualFold(word, code.String()) {
			return code
		}
	}
	return codes.OK
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
