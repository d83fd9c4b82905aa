package serviceconfig

import (
	"bytes"
	"encoding/json"
	"math"
	"regexp"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/document"
)

// parseJSON keeps the last of a key that is given twice, as gRPC does.
func parseJSON(data []byte) document.Value {
	var decoded any
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &decoded) != nil {
		return document.ParseJSON(data) // It says where the mistake is.
	}
	return document.New(decoded)
}

func required(v document.Value) document.Value {
	if !v.IsSet() {
		v.Fail("is missing")
	}
	return v
}

// object returns each of the named fields. It ignores others, as the standard
// asks, unless they look like a slip for one that is absent.
func object(v document.Value, names ...string) map[string]document.Value {
	fields, others := v.Fields(names...)
	for _, key := range others {
		for _, name := range names {
			if !fields[name].IsSet() && withinEdits(document.Fold(key), document.Fold(name), min(len(name)/4, 2)) {
				v.Fail("has the unknown field %q; did you mean %q?", key, name)
			}
		}
	}
	return fields
}

// closedObject is object for one that may have no other fields.
func closedObject(v document.Value, names ...string) map[string]document.Value {
	fields, others := v.Fields(names...)
	if len(others) > 0 {
		v.Fail("has the unknown field %.60q; it takes only %s", others[0], strings.Join(names, " and "))
	}
	return fields
}

// withinEdits reports whether a becomes b by adding, dropping, changing or
// swapping letters at most so many times.
func withinEdits(a, b string, edits int) bool {
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if a == "" || b == "" || edits == 0 {
		return len(a)+len(b) <= edits
	}
	edits--
	swapped := len(a) > 1 && len(b) > 1 && a[0] == b[1] && a[1] == b[0]
	return withinEdits(a[1:], b, edits) || withinEdits(a, b[1:], edits) || withinEdits(a[1:], b[1:], edits) ||
		swapped && withinEdits(a[2:], b[2:], edits)
}

func positiveNumber(v document.Value) float64 {
	if n, ok := required(v).Float(); ok && n > 0 {
		return n
	}
	v.Want("a number above 0")
	return 0
}

var seconds = regexp.MustCompile(`^(\d+\.?\d{0,9}|\.\d{1,9})s$`)

func duration(v document.Value) time.Duration {
	if !v.IsSet() {
		return 0
	}
	if !v.IsText() || !seconds.MatchString(v.Text()) {
		v.Want(`a number of seconds with an s, such as "0.1s"`)
		return 0
	}
	d, err := time.ParseDuration(v.Text())
	if err != nil {
		return math.MaxInt64 // The standard goes up to 10,000 years.
	}
	return d
}

func positiveDuration(v document.Value) time.Duration {
	d := duration(required(v))
	if d == 0 {
		v.Want("above 0")
	}
	return d
}

func codeList(v document.Value) (list []codes.Code) {
	for _, item := range v.List() {
		list = append(list, item.Code())
	}
	return list
}
