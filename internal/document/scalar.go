package document

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// scalar returns the value as text, whether or not it was in quotes.
func (v Value) scalar() string {
	switch v.data.(type) {
	case string, json.Number, bool, int, int64, uint64, float64:
		return strings.TrimSpace(fmt.Sprint(v.data))
	}
	return ""
}

// IsText reports whether the value is a string.
func (v Value) IsText() bool {
	_, ok := v.data.(string)
	return ok
}

// Text returns a string. It rejects a bare number, because YAML may already have changed it, as
// from 007 to 7.
func (v Value) Text() string {
	text, ok := v.data.(string)
	if !ok && v.IsSet() {
		v.Want("a string in quotes")
	}
	// encoding/json puts this rune in the place of bytes in another encoding.
	if strings.ContainsRune(text, utf8.RuneError) {
		v.Want("valid UTF-8")
	}
	return text
}

// Is reports whether the value is one of the names, in any spelling.
func (v Value) Is(names ...string) bool { return index(names, v.scalar()) >= 0 }

// OneOf returns the index of the name that the value spells, or -1.
func (v Value) OneOf(names ...string) int {
	text := v.scalar()
	if text == "false" {
		text = "off" // YAML 1.1 reads a bare off as false.
	}
	i := index(names, text)
	if i < 0 {
		v.Want("one of: " + strings.Join(names, ", "))
	}
	return i
}

// Bool returns a boolean. It also takes words such as "yes", which only some YAML libraries read as
// booleans.
func (v Value) Bool() bool {
	yes := v.Is("true", "yes", "y", "on")
	if !yes && !v.Is("false", "no", "n", "off") {
		v.Want("true or false")
	}
	return yes
}

// Float returns a finite number, which may be in quotes.
func (v Value) Float() (float64, bool) {
	n, err := strconv.ParseFloat(v.scalar(), 64)
	return n, err == nil && !math.IsNaN(n) && !math.IsInf(n, 0)
}

// Int returns a whole number, which may be in quotes or written as 3.0 or 1e6.
func (v Value) Int() (int64, bool) {
	if n, err := strconv.ParseInt(v.scalar(), 10, 64); err == nil {
		return n, true
	}
	const exact = 1 << 53 // From here on a float64 may have been rounded.
	n, ok := v.Float()
	return int64(n), ok && n == math.Trunc(n) && math.Abs(n) < exact
}

var (
	unitWord = regexp.MustCompile(`\pZ*\pL+\pZ*`)
	// units lacks a bare m, so that 1M, which may be a month, is not a minute.
	units = map[string]string{
		"ms": "ms", "msec": "ms", "millisecond": "ms", "milliseconds": "ms",
		"s": "s", "sec": "s", "secs": "s", "second": "s", "seconds": "s",
		"min": "m", "mins": "m", "minute": "m", "minutes": "m",
		"h": "h", "hr": "h", "hrs": "h", "hour": "h", "hours": "h",
	}
)

// Duration takes what [time.ParseDuration] does, and also "1 min 30 s".
func (v Value) Duration() time.Duration {
	d, err := time.ParseDuration(unitWord.ReplaceAllStringFunc(v.scalar(), func(word string) string {
		word = strings.TrimSpace(word)
		if unit, ok := units[strings.ToLower(word)]; ok {
			return unit
		}
		return word
	}))
	if err != nil || !v.IsText() {
		v.Want(`a duration with a unit, such as "250ms", "1.5s", "5m" or "24h"`)
	}
	return d
}

// ByCode iterates over the values that are set in an object whose keys are gRPC codes. A key may be
// written as NOT_FOUND, NotFound or 5.
func (v Value) ByCode(yield func(codes.Code, Value) bool) {
	table := policy.Table()
	names := make([]string, len(table))
	for i, row := range table {
		names[i] = row.Name()
	}
	fields, unknown := v.fields(names, codeIndex)
	if len(unknown) > 0 {
		v.Fail(`has the unknown key %.60q; it takes gRPC codes, such as UNAVAILABLE for HTTP's 503`, unknown[0])
	}
	for _, row := range table {
		if field := fields[row.Name()]; field.IsSet() && !yield(row.Code, field) {
			return
		}
	}
}

// Code returns a gRPC code, spelled in any of the ways that [Value.ByCode] takes.
func (v Value) Code() codes.Code {
	i := codeIndex(v.scalar())
	if i < 0 {
		v.Want(`a gRPC status code, such as "UNAVAILABLE" or 14`)
		return codes.Unknown
	}
	return policy.Table()[i].Code
}

func codeIndex(spelling string) int {
	return slices.IndexFunc(policy.Table(), func(row policy.Row) bool {
		return spelling == strconv.Itoa(int(row.Code)) || index([]string{row.Name(), row.Code.String()}, spelling) >= 0
	})
}
