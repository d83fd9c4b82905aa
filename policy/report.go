package policy

import (
	"cmp"
	"net/http"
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

// shortage is how badly a quota is spent. If a response names several, the highest counts.
type shortage uint8

const (
	noShortage  shortage = iota
	unspecified          // a quota is spent, with no word on when it refills
	throttled
	allotmentSpent
	dailySpent
	tooLarge
	zeroQuota
)

// report is what a server said about its error, as JSON or as gRPC details.
type report struct {
	effects
	// status is the response's HTTP status, and httpStatus is one that its body names.
	status, httpStatus int
	message, topCode   string
	stated             time.Duration
	quota              Quota
	unretryable        bool // a field says not to retry
}

// apply adds the wait and the quota to f, whose Code is settled.
func (r *report) apply(f *Failure) {
	f.Wait = max(f.Wait, r.stated)
	if r.quota != (Quota{}) {
		f.Quota = r.quota
	}
	if f.Code != codes.ResourceExhausted {
		return
	}
	switch r.shortage {
	case allotmentSpent:
		f.stop("The plan's quota or credit is spent", "Check the plan and billing, or raise the quota")
	case dailySpent:
		f.stop("The daily quota is spent", "Wait for the next day, use another method, or raise the quota")
	case tooLarge:
		f.stop("The request alone is over the limit", "Send or ask for fewer tokens, or raise the limit")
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
	// Without the clone, the name would keep the whole body in memory.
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
		case "", "errors", "extensions":
			r.addJSON(field)
		case "error":
			r.addSymbol(field.text)
			r.addJSON(field)
		case "data": // Only in a JSON-RPC error does this field describe the error.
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
		case "retryable", "isretryable":
			r.unretryable = r.unretryable || field.text == "false"
		default:
			r.stated = max(r.stated, waitInField(field))
		}
	}
	r.message = cmp.Or(r.message, n.get("error").text)
}

func waitInField(field node) time.Duration {
	if unit := waitUnit(field.key); unit != 0 {
		return parseWait(field.text, unit)
	}
	return 0
}

// waitUnit returns the unit of the field with this folded key, or 0 if it holds no wait.
func waitUnit(key string) time.Duration {
	switch key {
	case "retryafter", "retryafterseconds", "retrydelay":
		return time.Second
	case "retryafterms":
		return time.Millisecond
	}
	return 0
}

// nestedWait returns the longest wait at any depth, outside Google's typed details.
func nestedWait(n node) time.Duration {
	if n.get("@type").text != "" {
		return 0
	}
	longest := waitInField(n)
	for _, child := range n.children {
		longest = max(longest, nestedWait(child))
	}
	return longest
}

// addResponse reads all that a response says outside JSON.
func (r *report) addResponse(header http.Header, body string) {
	r.addXML(body)
	for _, key := range codeHeaders {
		if code := first(header[key]); code != "" {
			r.addSymbol(code[:strings.IndexAny(code+";", ":;")])
		}
	}
	r.addSigns(header, body)
}

// addXML reads the error code in a body such as S3's or Azure Storage's.
func (r *report) addXML(body string) {
	if strings.HasPrefix(skipSpace(body), "<") && strings.Contains(body, "<Error") {
		_, rest, _ := strings.Cut(body, "<Code>")
		code, _, _ := strings.Cut(rest, "</Code>")
		r.addSymbol(code)
	}
}

// addSymbol reads a machine-readable word: a status, a code's name or a reason.
func (r *report) addSymbol(symbol string) {
	if symbol == "" {
		return
	}
	if n, ok := parseCount(symbol); ok && n >= 400 && n <= 599 {
		r.httpStatus = cmp.Or(r.httpStatus, int(n))
		return
	}
	r.add(r.meaningOf(fold(symbol)))
}

// meaningOf looks up a folded word.
func (r *report) meaningOf(word string) effects {
	if s := signsByWord()[word]; s != nil && s.fitsStatus(r.status) {
		return s.means
	}
	code := codeNamed(word)
	return effects{code: code, rolledBack: code == codes.Aborted}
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
	case "serviceunavailable", "overloaded":
		return codes.Unavailable
	case "timeout":
		return codes.DeadlineExceeded
	case "cancelled":
		return codes.Canceled
	}
	for i := range table {
		if code := table[i].Code; isSameName(word, code.String()) {
			return code
		}
	}
	return codes.OK
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}
