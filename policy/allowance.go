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
	// fewItems is how many members of a list are kept on the stack.
	fewItems = 4
	// A reset of over three years is a Unix time, and a Unix time past the
	// year 5000 is in milliseconds.
	minEpochSeconds = 1e8
	minEpochMillis  = 1e11
	// noLimit stands for a stated limit of 0 or less, which many servers send when they keep none.
	noLimit = -1
)

// counter names one set of headers that say what is left of a quota.
type counter struct {
	// name is the quota's name. If it is empty, the header nameIn has the name.
	name, nameIn     string
	kind             Kind
	remaining, limit string
	// Of resets, the first that is present counts.
	resets []string
}

// ReadAllowance returns how much of a quota is left, as the RateLimit, RateLimit-* or X-RateLimit-*
// headers state it. If they describe several quotas, it picks the one with the fewest requests
// left, and of those the one that resets last. It skips quotas that don't count requests. A reset
// may be in seconds from now, Unix seconds or milliseconds, or a date. If the quota is spent, a
// Retry-After replaces its reset.
//
// It reports false if there is no such quota that resets in the future, if the limit is 0, or if
// the response came from a cache (it has an Age above 0, or X-From-Cache).
//
// It calls now only for a reset time in a response that has no Date. It allocates nothing if the
// headers are absent.
func ReadAllowance(header http.Header, now func() time.Time) (Allowance, bool) {
	t := tightest{ahead: true}
	if len(header) > 0 {
		t.read(header, now)
	}
	if t.Reset <= 0 {
		return Allowance{}, false
	}
	return t.Allowance, true
}

// ReadBuckets returns how much is left of a model API's limits on requests and tokens, as the
// headers of OpenAI and Anthropic state it. It is separate from [ReadAllowance] so that a plain GET
// need not search for those headers.
func ReadBuckets(header http.Header, now func() time.Time) (found []Allowance) {
	for i := range buckets {
		if len(header[buckets[i].remaining]) == 0 || isCached(header) {
			continue
		}
		if a, ok := buckets[i].read(header, now); ok && a.Limit != noLimit {
			a.Reset = max(a.Reset, time.Millisecond) // A full bucket's reset may be in the past.
			found = append(found, a)
		}
	}
	return found
}

// spentBucket picks the bucket that most likely caused a 429, if any. A token bucket need not be
// empty to refuse, since a request takes many tokens.
func spentBucket(all []Allowance) (spent Allowance) {
	least := 0.5
	for _, a := range all {
		share := float64(a.Remaining) / float64(max(a.Limit, 1))
		if (a.Kind == TokenBucket || a.Remaining == 0) && (share < least || share == least && a.Reset > spent.Reset) {
			spent, least = a, share
		}
	}
	if spent.Reset <= time.Millisecond {
		spent.Reset = 0
	}
	return spent
}

// isCached reports whether a cache gave the response. Client-side caches often set X-From-Cache and no Age.
func isCached(header http.Header) bool {
	age, _ := parseNumber(first(header["Age"]))
	return age > 0 || len(header["X-From-Cache"]) > 0
}

// tightest keeps, of the allowances offered to it, the one with the least left. Its Reset is 0 if
// not known.
type tightest struct {
	Allowance
	found bool
	// ahead says that the allowance is wanted to pace later calls, not to explain a refusal.
	ahead bool
}

func (t *tightest) offer(a Allowance) {
	if a.Limit == noLimit && t.ahead {
		return
	}
	a.Limit = max(a.Limit, 0)
	if !t.found || a.Remaining < t.Remaining || a.Remaining == t.Remaining && a.Reset > t.Reset {
		t.Allowance, t.found = a, true
	}
}

func (t *tightest) read(header http.Header, now func() time.Time) {
	if values := header["Ratelimit"]; len(values) > 0 {
		t.readCombined(values, header["Ratelimit-Policy"])
	}
	for i := range counters {
		if len(header[counters[i].remaining]) == 0 {
			continue
		}
		if a, ok := counters[i].read(header, now); ok {
			t.offer(a)
		}
	}
	if !t.found {
		return
	}
	switch t.Name = cleanName(t.Name); {
	case isCached(header):
		*t = tightest{}
	case t.Remaining == 0 && statesWait(header):
		t.Reset = statedWait(header, now)
	}
}

func (c *counter) read(header http.Header, now func() time.Time) (Allowance, bool) {
	remaining, ok := parseCount(firstItem(header[c.remaining]))
	if !ok {
		return Allowance{}, false
	}
	a := Allowance{Kind: c.kind, Remaining: remaining}
	a.Name = cmp.Or(c.name, first(header[c.nameIn]))
	limit := firstItem(header[c.limit])
	a.Limit = parseLimit(limit)
	policies := header["Ratelimit-Policy"]
	if strings.Contains(first(header[c.limit]), ";") {
		policies = header[c.limit] // Early drafts list the windows after the limit: "100, 100;w=60".
	}
	if len(policies) > 0 {
		a.Period = parseWait(findPolicy(parseItems(make([]item, 0, fewItems), policies), limit).window, time.Second)
	}
	for _, key := range c.resets {
		if len(header[key]) > 0 {
			a.Reset = parseReset(header, key, now)
			return a, true
		}
	}
	// If no reset is stated, assume that the whole window is still to run.
	a.Reset = cmp.Or(parseWait(parseItem(first(header[c.remaining])).window, time.Second), a.Period)
	return a, true
}

func (t *tightest) readCombined(values, policyValues []string) {
	policies := parseItems(make([]item, 0, fewItems), policyValues)
	var dictionary item // Draft 7 spreads one quota over the list: "limit=9, remaining=0, reset=5".
	for _, it := range parseItems(make([]item, 0, fewItems), values) {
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
	limit := parseLimit(cmp.Or(policy.quota, it.quota))
	t.offer(Allowance{
		Quota:     Quota{Name: it.name, Limit: limit, Period: parseWait(policy.window, time.Second)},
		Remaining: remaining,
		Reset:     parseWait(cmp.Or(it.reset, it.window, policy.window), time.Second),
	})
}

// parseLimit returns 0 if none is stated.
func parseLimit(text string) int64 {
	limit, stated := parseCount(text)
	if stated && limit == 0 || strings.HasPrefix(text, "-") {
		return noLimit
	}
	return limit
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
	text, _, _ := strings.Cut(first(values), ",")
	text, _, _ = strings.Cut(text, ";")
	return strings.TrimSpace(text)
}

// item is one member of a RateLimit or RateLimit-Policy list.
type item struct {
	name, quota, unit, remaining, reset, window string
}

func findPolicy(policies []item, name string) item {
	for i := range policies {
		if p := &policies[i]; p.name == name && (p.window != "" || p.quota != "" || p.unit != "") {
			return *p
		}
	}
	return item{}
}

// parseItems appends the members of a list to items.
func parseItems(items []item, values []string) []item {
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
