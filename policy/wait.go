package policy

import (
	"errors"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// statesWait reports whether a header says when to come back, even if that is now.
func statesWait(header http.Header) bool {
	return holdsWait(header["Retry-After"]) || slices.ContainsFunc(waitsInMs, func(key string) bool { return holdsWait(header[key]) })
}

func holdsWait(values []string) bool {
	if len(values) == 0 {
		return false
	}
	_, isDate := parseDate(values[0])
	_, isNumber := parseNumber(strings.TrimSuffix(firstItem(values), "s"))
	return isDate || isNumber || parseWait(firstItem(values), time.Second) > 0
}

// statedWait reads the first wait header that holds a usable value.
func statedWait(header http.Header, now func() time.Time) time.Duration {
	for _, key := range waitsInMs {
		if wait := parseWait(first(header[key]), time.Millisecond); wait > 0 {
			return wait
		}
	}
	var longest time.Duration
	for _, value := range header["Retry-After"] {
		if date, ok := parseDate(value); ok {
			longest = max(longest, date.Sub(serverTime(header, now)))
			continue
		}
		// A proxy may have folded repeated headers into one list.
		for item := range strings.SplitSeq(value, ",") {
			longest = max(longest, parseWait(item, time.Second))
		}
	}
	return longest
}

// serverTime prefers the response's Date, so that clock skew cancels out.
func serverTime(header http.Header, now func() time.Time) time.Time {
	if date, ok := parseDate(first(header["Date"])); ok {
		return date
	}
	return now()
}

// parseDate accepts HTTP's three formats and those that servers send by mistake.
func parseDate(text string) (time.Time, bool) {
	if !strings.Contains(text, ":") {
		return time.Time{}, false
	}
	text = strings.Replace(strings.TrimSpace(text), " UTC", " GMT", 1)
	for _, layout := range [...]string{http.TimeFormat, time.RFC850, time.ANSIC, time.RFC1123Z, time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if date, err := time.Parse(layout, text); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}

// parseWait reads a number of units, or a duration such as "38.6s" or "6m0s".
// It returns 0 for anything else, and saturates.
func parseWait(text string, unit time.Duration) time.Duration {
	if text == "" {
		return 0
	}
	text = strings.TrimSpace(text)
	if n, ok := parseNumber(text); ok {
		return times(n, unit)
	}
	if n, ok := parseNumber(strings.TrimSuffix(text, "s")); ok {
		return times(n, time.Second) // ParseDuration would fail on a huge number.
	}
	wait, _ := time.ParseDuration(text)
	return max(wait, 0)
}

// parseNumber reads a number that is not negative. A huge one gives +Inf.
func parseNumber(text string) (float64, bool) {
	text = strings.TrimSpace(text)
	if text == "" || !isDigitOrPoint(text[0]) || !isDigitOrPoint(text[len(text)-1]) {
		return 0, false
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange)
}

func isDigitOrPoint(c byte) bool { return c == '.' || '0' <= c && c <= '9' }

func parseCount(text string) (int64, bool) {
	n, ok := parseNumber(text)
	return saturate(n), ok
}

func times(n float64, unit time.Duration) time.Duration {
	return time.Duration(saturate(math.Round(n * float64(unit))))
}

func saturate(n float64) int64 {
	if n >= math.MaxInt64 {
		return math.MaxInt64
	}
	return int64(n)
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
}
