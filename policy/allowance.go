package policy

import (
	"cmp"
	"iter"
	"net/http"
	"strings"
	"time"
)

const (
	// maxPolicies bounds the work of pairing RateLimit with RateLimit-Policy.
	maxPolicies = 32
	// A reset of over three years is a Unix time, and a Unix time past the
	// year 5000 is in milliseconds.
	minEpochSeconds = 1e8
	minEpochMillis  = 1e11
)

// headerFamily is a spelling of the separate rate-limit headers, as net/http keys them.
type headerFamily struct{ remaining, reset, limit, name string }

var headerFamilies = [...]headerFamily{
	{"Ratelimit-Remaining", "Ratelimit-Reset", "Ratelimit-Limit", "Ratelimit-Name"},
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset", "X-Ratelimit-Limit", "X-Ratelimit-Resource"},
	{"X-Rate-Limit-Remaining", "X-Rate-Limit-Reset", "X-Rate-Limit-Limit", "X-Rate-Limit-Resource"},
}

// ReadAllowance returns what the RateLimit, RateLimit-* or X-RateLimit-*
// headers say is left. Of several quotas it picks the one with the fewest
// requests left, then the latest reset. It reports false unless that quota
// resets in the future.
//
// It calls now only for a reset time in a response that has no Date, and it
// allocates nothing if the headers are absent.
func ReadAllowance(header http.Header, now func() time.Time) (Allowance, bool) {
	var t tightest
	if len(header) > 0 {
		t.read(header, now)
	}
	if t.Reset <= 0 {
		return Allowance{}, false
	}
	return t.Allowance, true
}

// tightest keeps the tightest allowance offered. Its Reset is 0 if not known.
type tightest struct {
	Allowance
	found bool
}

func (t *tightest) offer(a Allowance) {
	if !t.found || a.Remaining < t.Remaining || a.Remaining == t.Remaining && a.Reset > t.Reset {
		a.Name = cleanName(a.Name)
		t.Allowance, t.found = a, true
	}
}

func (t *tightest) read(header http.Header, now func() time.Time) {
	if values := header["Ratelimit"]; len(values) > 0 {
		t.readCombined(values, parseItems(header["Ratelimit-Policy"]))
	}
	for i := range headerFamilies {
		if values := header[headerFamilies[i].remaining]; len(values) > 0 {
			t.readSeparate(header, &headerFamilies[i], now)
		}
	}
}

func (t *tightest) readSeparate(header http.Header, keys *headerFamily, now func() time.Time) {
	remaining, ok := parseCount(firstItem(header[keys.remaining]))
	if !ok {
		return
	}
	a := Allowance{Remaining: remaining, Reset: parseReset(header, keys.reset, now)}
	a.Name = first(header[keys.name])
	limit := firstItem(header[keys.limit])
	a.Limit, _ = parseCount(limit)
	policies := header["Ratelimit-Policy"]
	if strings.Contains(first(header[keys.limit]), ";") {
		policies = header[keys.limit] // Early drafts list the windows after the limit: "100, 100;w=60".
	}
	a.Period = parseWait(findPolicy(parseItems(policies), limit).window, time.Second)
	t.offer(a)
}

func (t *tightest) readCombined(values []string, policies []item) {
	var dictionary item // Draft 7 spreads one quota over the list: "limit=9, remaining=0, reset=5".
	for _, it := range parseItems(values) {
		if it.name == "" {
			dictionary.quota = cmp.Or(it.quota, dictionary.quota)
			dictionary.remaining = cmp.Or(it.remaining, dictionary.remaining)
			dictionary.reset = cmp.Or(it.reset, dictionary.reset)
			continue
		}
		t.offerItem(it, findPolicy(policies, it.name))
	}
	t.offerItem(dictionary, findPolicy(policies, dictionary.quota))
}

func (t *tightest) offerItem(it, policy item) {
	remaining, ok := parseCount(it.remaining)
	if !ok || policy.unit != "" && !strings.HasPrefix(policy.unit, "request") {
		return
	}
	limit, _ := parseCount(cmp.Or(policy.quota, it.quota))
	t.offer(Allowance{
		Quota:     Quota{Name: it.name, Limit: limit, Period: parseWait(policy.window, time.Second)},
		Remaining: remaining,
		Reset:     parseWait(cmp.Or(it.reset, it.window, policy.window), time.Second),
	})
}

// parseReset reads seconds from now, a Unix time in seconds or milliseconds, or a date.
func parseReset(header http.Header, key string, now func() time.Time) time.Duration {
	at, ok := parseDate(first(header[key]))
	if !ok {
		text := firstItem(header[key])
		switch n, _ := parseNumber(text); {
		case n >= minEpochMillis:
			at = time.Unix(0, int64(times(n, time.Millisecond)))
		case n >= minEpochSeconds:
			at = time.Unix(0, int64(times(n, time.Second)))
		default:
			return parseWait(text, time.Second)
		}
	}
	return max(at.Sub(serverTime(header, now)), 0)
}

func firstItem(values []string) string {
	text := first(values)
	if end := strings.IndexAny(text, ",;"); end >= 0 {
		text = text[:end]
	}
	return strings.TrimSpace(text)
}

// item is one member of a RateLimit or RateLimit-Policy list.
type item struct {
	name, quota, unit, remaining, reset, window string
}

func findPolicy(policies []item, name string) item {
	for _, p := range policies {
		if p.name == name && p.window+p.quota+p.unit != "" {
			return p
		}
	}
	return item{}
}

func parseItems(values []string) []item {
	var items []item
	for _, value := range values {
		for member := range splitUnquoted(value, ',') {
			if len(items) == maxPolicies {
				return items
			}
			items = append(items, parseItem(member))
		}
	}
	return items
}

func parseItem(member string) item {
	var it item
	for part := range splitUnquoted(member, ';') {
		key, value, isParameter := strings.Cut(part, "=")
		if !isParameter || strings.HasPrefix(part, `"`) {
			it.name = cmp.Or(it.name, strings.Trim(part, `"`))
			continue
		}
		switch value = strings.Trim(value, `" `); strings.ToLower(strings.TrimSpace(key)) {
		case "q", "limit":
			it.quota = value
		case "qu":
			it.unit = value
		case "r", "a", "remaining":
			it.remaining = value
		case "t", "reset":
			it.reset = value
		case "w", "window":
			it.window = value
		}
	}
	return it
}

// splitUnquoted yields the trimmed parts between separators outside quotes.
func splitUnquoted(text string, separator byte) iter.Seq[string] {
	return func(yield func(string) bool) {
		start, quoted := 0, false
		for i := 0; i < len(text); i++ {
			switch c := text[i]; {
			case c == '\\' && quoted:
				i++
			case c == '"':
				quoted = !quoted
			case c == separator && !quoted:
				if !yield(strings.TrimSpace(text[start:i])) {
					return
				}
				start = i + 1
			}
		}
		yield(strings.TrimSpace(text[start:]))
	}
}
