package policy

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
)

const (
	// A statement must come early: deep in a long text it is likely a quotation.
	maxMessage     = 2 << 10
	maxClauses     = 6
	maxLeadInWords = 8
)

type statement struct {
	code    codes.Code
	pattern *regexp.Regexp
}

type grammar struct {
	statements                                  []statement
	status, grpcCode, boundary, label, ordinary *regexp.Regexp
	wait, period, work                          *regexp.Regexp
}

// patterns are compiled on first use, as most programs never need them.
var patterns = sync.OnceValue(func() *grammar {
	// A statement opens its clause, after these words at most.
	const opening = `(?i)^(?:(?:the|a|your|you|you've|you're|have|has|are|is|was|been|being|\w+ api|api|user|client|server|` +
		`service|upstream|request|requests|operation|tool|call|context|read|write|secondary|global|daily|monthly|hourly|` +
		`per.(?:second|minute|hour|day)|http|error|\d{3}) '?)*(?:`
	const spent = `(?: was| is| has been)?[ _](?:exceeded|reached|exhausted|hit)`
	says := func(code codes.Code, phrases string) statement {
		return statement{code, regexp.MustCompile(opening + phrases + `)\b`)}
	}
	return &grammar{
		statements: []statement{
			says(codes.ResourceExhausted, `(?:rate[ _-]?limits?|quota(?: limit)?|(?:daily|monthly|hourly)(?: \w+)? (?:limit|quota))`+spent+
				`|rate[ _-]?limited|throttled|too many requests|resource`+spent+`|insufficient_quota`+
				`|(?:exceeded|reached|hit|exhausted) (?:your|the|a) (?:(?:current|daily|monthly|secondary|api) )*(?:rate[ -]?limit|quota)`),
			says(codes.InvalidArgument, `invalid[ _](?:arguments?|param(?:eter)?s?|input)|(?:input )?validation (?:error|failed)|`+
				`missing required|required (?:argument|parameter)|validating "arguments|bad request`),
			says(codes.Unauthenticated, `unauthenticated|unauthorized|authentication (?:required|failed)|`+
				`(?:invalid|missing|expired) (?:api key|credentials|(?:access|bearer) token)|key not valid|token (?:has )?expired`),
			says(codes.PermissionDenied, `permission[ _]denied|access denied|forbidden|insufficient[ _](?:permissions?|scopes?)|`+
				`(?:caller does|do) not have permission`),
			says(codes.DeadlineExceeded, `timed out|(?:request|gateway) timeout|deadline[ _]exceeded`),
			says(codes.Unavailable, `(?:service|server) (?:is )?(?:temporarily |currently )?(?:unavailable|overloaded|closing|shutting down)|`+
				`temporarily unavailable|bad gateway|connection (?:closed|reset|refused|lost)|upstream connect error`),
		},
		status:   regexp.MustCompile(`(?i)^(?:(?:request failed with|unexpected|api|http|error|status|code) )+\(?([45]\d\d)\b`),
		grpcCode: regexp.MustCompile(`^code = (\w+) desc = `),
		boundary: regexp.MustCompile(`[:.;,]\s+| - |\n\s*|\{`),
		label:    regexp.MustCompile(`(?i)^(?:(?:mcp |tool |api )?error(?: -?\d+)?|\[?)$`),
		ordinary: regexp.MustCompile(`(?i)\b(?:no|not|nothing|none|unknown|invalid|unexpected|unsupported|missing|pars\w+|syntax|match\w*|` +
			`for|named|titled|called|query|input|text|value|said|says|echo|got|expected|output|stdout|stderr|line|exit|tests?|assert\w*)\b`),
		wait: regexp.MustCompile(`(?i)\b(?:retry|try again|wait|resets?)[ _-](after|in|for)?:? ?` +
			`((?:\d+[hm])*\d+(?:\.\d+)?) ?(ms|millis\w*|s|sec\w*|m|min\w*|h|hours?)?\b`),
		period: regexp.MustCompile(`(?i)(?:per[ _-]?|/)(second|minute|min|hour|day|month)|\b(hourly|daily|monthly)\b`),
		work: regexp.MustCompile(`(?i)\b(?:partial\w*|partly|already|so far|\d+ of \d+|after [a-z]+ing|created|sent|written|wrote|saved|` +
			`deleted|updated|processed|completed|committed|charged|inserted|uploaded|applied|succeeded)\b`),
	}
})

// meaning is what an error message states.
type meaning struct {
	code     codes.Code // OK if it states nothing known
	embedded node
	// indirect means that the text tells of a step inside the tool, as in
	// "notify team: rate limit exceeded", so earlier steps may have run.
	indirect bool
}

// readMessage goes through the first clauses of text until one states a known
// failure or JSON begins. It gives up at a clause that reads like an ordinary
// error or opens a quotation, since what follows may be the user's own words.
func readMessage(text string) meaning {
	g := patterns()
	var p meaning
	text = skipSpace(text)
	for range maxClauses {
		if strings.HasPrefix(strings.TrimLeft(text, "[ \t\r\n"), "{") {
			p.embedded = parseJSON(text)
			break
		}
		head := text[:min(len(text), maxMessage)]
		code := g.statedCode(head)
		if code != codes.OK && (p.code == codes.OK || p.code == codes.PermissionDenied && code == codes.ResourceExhausted) {
			p.code = code
		}
		at := g.boundary.FindStringIndex(head)
		mayBeThrottle := code == codes.PermissionDenied && strings.Contains(head, "403")
		if at == nil || code != codes.OK && !isRetryable(code) && !mayBeThrottle {
			break
		}
		clause := strings.TrimSpace(text[:at[0]])
		if p.code == codes.OK && !g.label.MatchString(clause) {
			p.indirect = true
			if !g.isLeadIn(clause) {
				break
			}
		}
		if text[at[0]] == '{' {
			at[1] = at[0]
		}
		text = text[at[1]:]
	}
	return p
}

// statedCode returns the code that text opens with, or OK.
func (g *grammar) statedCode(text string) codes.Code {
	for _, s := range g.statements {
		if s.pattern.MatchString(text) {
			return s.code
		}
	}
	if m := g.status.FindStringSubmatch(text); m != nil {
		status, _ := strconv.Atoi(m[1])
		return codeOfStatus(status)
	}
	if m := g.grpcCode.FindStringSubmatch(text); m != nil {
		return codeNamed(fold(m[1]))
	}
	return codes.OK
}

func (g *grammar) isLeadIn(clause string) bool {
	for _, quote := range [...]string{`"`, "'", "`"} {
		if strings.Count(clause, quote)%2 == 1 || strings.Contains(clause, `\`+quote) {
			return false
		}
	}
	return !strings.Contains(clause, "“") && strings.Count(clause, " ") < maxLeadInWords && !g.ordinary.MatchString(clause)
}

// statesRateLimit leaves out "quota exceeded", which a 403 also says of storage.
func statesRateLimit(message string) bool {
	return containsAny(fold(message), "ratelimit", "toomanyrequests") && readMessage(message).code == codes.ResourceExhausted
}

func mentionsWork(text string) bool { return patterns().work.MatchString(text) }

// waitInMessage reads "retry after 30 seconds", "try again in 6m0s" and their like.
func waitInMessage(text string) time.Duration {
	m := patterns().wait.FindStringSubmatch(text[:min(len(text), maxMessage)])
	if m == nil {
		return 0
	}
	preposition, amount, unit := strings.ToLower(m[1]), m[2], strings.ToLower(m[3])
	switch {
	case unit == "" && preposition != "after":
		return 0
	case hasAnyPrefix(unit, "ms", "milli"):
		unit = "ms"
	default:
		unit = cmp.Or(unit, "s")[:1]
	}
	if n, ok := parseNumber(amount); ok {
		return times(n, parseWait("1"+unit, 0))
	}
	return parseWait(amount+unit, 0)
}

// addPeriodInMessage reads the first period that text mentions. Beside a stated
// wait, a long one in a later sentence is taken for advice about plans.
func (r *report) addPeriodInMessage(text string) {
	text = text[:min(len(text), maxMessage)]
	if r.stated > 0 {
		text, _, _ = strings.Cut(text, ". ")
	}
	m := patterns().period.FindStringSubmatch(text)
	if m == nil {
		return
	}
	switch strings.ToLower(m[1] + m[2]) {
	case "second":
		r.quota.Period = time.Second
	case "minute", "min":
		r.quota.Period = time.Minute
	case "hour", "hourly":
		r.quota.Period = time.Hour
	case "day", "daily":
		r.quota.Period, r.shortage = day, max(r.shortage, dailySpent)
	default:
		r.shortage = max(r.shortage, allotmentSpent)
	}
}
