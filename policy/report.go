package policy

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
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
	// Gemini omits a quotaValue of 0, as proto3 does, and says so only in prose.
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

// addDetail reads one google.rpc detail. Unknown types are skipped.
func (r *report) addDetail(detail node) {
	typeURL := detail.get("@type").text
	switch typeURL[strings.LastIndexByte(typeURL, '/')+1:] {
	case "google.rpc.RetryInfo":
		delay := detail.get("retrydelay")
		r.wait = max(r.wait, parseWait(cmp.Or(delay.text, delay.get("seconds").text), time.Second))
	case "google.rpc.QuotaFailure":
		// The subject is no name: it often holds a project or an address.
		for _, v := range detail.get("violations").children {
			r.addQuota(cmp.Or(v.get("quotaid").text, v.get("quotametric").text), "", v.get("quotavalue").text)
		}
	case "google.rpc.ErrorInfo":
		r.addSymbol(detail.get("reason").text)
		m := detail.get("metadata")
		name := cmp.Or(m.get("quotalimit").text, m.get("quotametric").text)
		if unit, limit := m.get("quotaunit").text, m.get("quotalimitvalue").text; name+unit+limit != "" {
			r.addQuota(name, unit, limit)
		}
	}
}

// readStatus reads a gRPC status by giving its details the shape of their JSON.
func readStatus(st *status.Status) report {
	r := report{message: clip(st.Message())}
	for _, detail := range st.Details() {
		switch d := detail.(type) {
		case *errdetails.RetryInfo:
			r.addDetail(object("google.rpc.RetryInfo", node{key: "retrydelay", text: d.GetRetryDelay().AsDuration().String()}))
		case *errdetails.QuotaFailure:
			violations := node{key: "violations"}
			for _, v := range d.GetViolations() {
				fields := []node{{key: "quotaid", text: v.GetQuotaId()}, {key: "quotametric", text: v.GetQuotaMetric()}}
				if v.GetQuotaValue() != 0 { // On the wire, 0 and absent look the same.
					fields = append(fields, node{key: "quotavalue", text: strconv.FormatInt(v.GetQuotaValue(), 10)})
				}
				violations.children = append(violations.children, node{children: fields})
			}
			r.addDetail(object("google.rpc.QuotaFailure", violations))
		case *errdetails.ErrorInfo:
			metadata := node{key: "metadata"}
			for key, value := range d.GetMetadata() {
				metadata.children = append(metadata.children, node{key: fold(key), text: value})
			}
			r.addDetail(object("google.rpc.ErrorInfo", node{key: "reason", text: d.GetReason()}, metadata))
		}
	}
	return r
}

func object(typeName string, fields ...node) node {
	return node{children: append(fields, node{key: "@type", text: typeName})}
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
			r.addSymbol(field.text)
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
