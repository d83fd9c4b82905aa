package policy

import (
	"cmp"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
)

// service is what this package knows about one service. Header names are in net/http's canonical form.
type service struct {
	name, source string
	// reported says that the source is a third party, not the vendor.
	reported bool

	// posts, rpcs and tools are safe to repeat though their verbs and names don't say so.
	posts, rpcs []knownRead
	tools       []string
	// methodHeaders name the method that a POST calls, as "Service.Method".
	methodHeaders []string

	signs []sign
	// codeHeaders hold an error's code. waitsInMs hold a wait, and take priority over Retry-After.
	codeHeaders, waitsInMs []string
	// graphQLLimits mark a GraphQL server that may report a rate limit in a 200.
	graphQLLimits []string
	// Every success is searched for counters, so add one only if many services send it.
	counters, buckets []counter
}

// knownRead matches a path that contains within and ends with one of ends.
type knownRead struct {
	within string
	ends   []string
	// whole says that the path must equal one of ends.
	whole bool
	// If the path is too common to go by, this header must start with value.
	header, value string
}

// sign is something to look for in a failure. Each part that is set must match.
type sign struct {
	statuses []int
	// The response must have header, with value if that is set, and must not have
	// the header without. In header and value, a leading * stands for any text.
	header, value, without string
	// words are error codes. Their case and separators don't matter.
	words []string
	// The body contains one of says, and starts with one of opens.
	says, opens []string
	// test is for what the other fields can't express, and about describes it for the docs.
	// It takes a copy, so that the report stays off the heap.
	test  func(report) bool
	about string

	means    effects
	reported bool
}

// effects is what a sign says of a failure. Most fields are those of [Failure].
type effects struct {
	code     codes.Code // OK if it names none
	shortage shortage
	// wait applies if the server states none.
	wait                                 time.Duration
	transient, final, global, rolledBack bool
	// refused is proof that the request did not run.
	refused bool
	// gateway says that the answer is not the server's own.
	gateway bool
	// stockWait says that the server adds a Retry-After to all its errors, so that header does not ask for a retry.
	stockWait bool
	// rpcFault says that a 500 carries an RPC's code. The default table then applies, and not the
	// usual retries of a 500.
	rpcFault bool
}

func (e *effects) add(other effects) {
	e.code, e.shortage, e.wait = cmp.Or(e.code, other.code), max(e.shortage, other.shortage), max(e.wait, other.wait)
	e.transient, e.final, e.global = e.transient || other.transient, e.final || other.final, e.global || other.global
	e.rolledBack, e.refused = e.rolledBack || other.rolledBack, e.refused || other.refused
	e.gateway, e.rpcFault = e.gateway || other.gateway, e.rpcFault || other.rpcFault
	e.stockWait = e.stockWait || other.stockWait
}

// The table's rows by kind.
var (
	knownPosts    = column(func(s *service) []knownRead { return s.posts })
	knownRPCs     = column(func(s *service) []knownRead { return s.rpcs })
	knownTools    = column(func(s *service) []string { return s.tools })
	methodHeaders = column(func(s *service) []string { return s.methodHeaders })
	signs         = column(func(s *service) []sign { return s.signs })
	codeHeaders   = column(func(s *service) []string { return s.codeHeaders })
	waitsInMs     = column(func(s *service) []string { return s.waitsInMs })
	graphQLLimits = column(func(s *service) []string { return s.graphQLLimits })
	counters      = column(func(s *service) []counter { return s.counters })
	buckets       = column(func(s *service) []counter { return s.buckets })
)

func column[T any](of func(*service) []T) (rows []T) {
	for i := range services {
		rows = append(rows, of(&services[i])...)
	}
	return rows
}

// signsByWord is keyed by folded words.
var signsByWord = sync.OnceValue(func() map[string]*sign {
	index := map[string]*sign{}
	for i := range signs {
		for _, word := range signs[i].words {
			index[fold(word)] = &signs[i]
		}
	}
	return index
})

// wordlessSigns are those that addSigns looks for; addSymbol finds the others.
var wordlessSigns = slices.DeleteFunc(slices.Clone(signs), func(s sign) bool { return s.words != nil })

func (r *report) addSigns(header http.Header, body string) {
	named := signHeadersIn(header, make([]headerLine, 0, 4))
	for i := range wordlessSigns {
		s := &wordlessSigns[i]
		if s.fitsStatus(r.status) && s.fitsHeader(named) && s.fitsBody(body) && (s.test == nil || s.test(*r)) {
			r.add(s.means)
		}
	}
}

// headerLine is a header's name and its first value.
type headerLine struct{ name, value string }

// signHeaders has the header names that signs mention, by the low bits of their
// last letter, which are the same in either case.
var signHeaders = func() (index [32][]string) {
	for i := range signs {
		for _, name := range [...]string{signs[i].header, signs[i].without} {
			if name != "" {
				bucket := &index[name[len(name)-1]%32]
				*bucket = append(*bucket, name)
			}
		}
	}
	return index
}()

// signHeadersIn appends the headers that any sign mentions, so that one pass serves all signs.
func signHeadersIn(header http.Header, found []headerLine) []headerLine {
	for name, values := range header {
		if name != "" && slices.ContainsFunc(signHeaders[name[len(name)-1]%32], func(pattern string) bool { return matches(pattern, name) }) {
			found = append(found, headerLine{name, strings.TrimSpace(first(values))})
		}
	}
	return found
}

func (s *sign) fitsStatus(status int) bool {
	return s.statuses == nil || slices.Contains(s.statuses, status)
}

func (s *sign) fitsBody(body string) bool {
	return (s.says == nil || containsAny(body, s.says...)) && (s.opens == nil || hasAnyPrefix(body, s.opens...))
}

func (s *sign) fitsHeader(lines []headerLine) bool {
	found := s.header == ""
	for _, line := range lines {
		if isSameName(line.name, s.without) {
			return false
		}
		found = found || matches(s.header, line.name) && (s.value == "" || matches(s.value, line.value))
	}
	return found
}

func matches(pattern, text string) bool {
	if end, ok := strings.CutPrefix(pattern, "*"); ok && len(text) >= len(end) {
		return isSameName(text[len(text)-len(end):], end)
	}
	return isSameName(text, pattern)
}

// isSameName compares ASCII names in any case.
func isSameName(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// codeOfVendorStatus returns OK unless a service has a status of its own with this number.
func codeOfVendorStatus(status int) codes.Code {
	if http.StatusText(status) != "" {
		return codes.OK
	}
	for i := range signs {
		if s := &signs[i]; slices.Contains(s.statuses, status) {
			return s.means.code
		}
	}
	return codes.OK
}

var limitAndRequest = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\bLimit:? (\d+), (?:Used:? \d+, )?Requested:? ~?(\d+)`)
})

func asksMoreThanLimit(r report) bool {
	if !strings.Contains(r.message, "Requested") {
		return false
	}
	m := limitAndRequest().FindStringSubmatch(r.message)
	if m == nil {
		return false
	}
	limit, _ := parseNumber(m[1])
	requested, _ := parseNumber(m[2])
	return requested > limit
}

// statesZeroLimit is for Gemini, which omits a quotaValue of 0 as proto3 does.
func statesZeroLimit(r report) bool {
	return r.quota.Name != "" && r.quota.Limit == 0 && containsAny(r.message+"\n", ", limit: 0\n", ", limit: 0,")
}

func hasRPCCode(r report) bool {
	return slices.Contains([]string{"internal", "unknown", "data_loss", "dataloss", "2", "13", "15"}, r.topCode)
}

// ToolEffect returns the effect of an MCP tool that has no annotations. Tools' names follow no
// convention, so it is Write except for a few tools of known services.
func ToolEffect(name string) Effect {
	if slices.Contains(knownTools, name) {
		return Read
	}
	return Write
}

func isKnownRead(table []knownRead, path string, header http.Header) bool {
	for i := range table {
		row := &table[i]
		for _, end := range row.ends {
			if strings.HasSuffix(path, end) && (!row.whole || path == end) && strings.Contains(path, row.within) && row.fits(header) {
				return true
			}
		}
	}
	return false
}

func (r *knownRead) fits(header http.Header) bool {
	for name, values := range header {
		if isSameName(name, r.header) && strings.HasPrefix(first(values), r.value) {
			return true
		}
	}
	return r.header == ""
}

// namesReadInHeader reports whether a POST's header names a method that is a read.
func namesReadInHeader(header http.Header) bool {
	for _, key := range methodHeaders {
		method := first(header[key])
		if _, name := cutLast(method, '.'); name != method && (isNamedAsRead(name) || isKnownRead(knownRPCs, method, nil)) {
			return true
		}
	}
	return false
}
