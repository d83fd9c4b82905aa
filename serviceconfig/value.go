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

// value adds the forms of a service config to those of any document.
type value struct{ document.Value }

// parseJSON keeps the last of a key that is given twice, as gRPC does.
func parseJSON(data []byte) value {
	var decoded any
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &decoded) != nil {
		return value{document.ParseJSON(data)} // It says where the mistake is.
	}
	return value{document.New(decoded)}
}

func (v value) required() value {
	if !v.IsSet() {
		v.Fail("is missing")
	}
	return v
}

func (v value) list() (items []value) {
	for _, item := range v.List() {
		items = append(items, value{item})
	}
	return items
}

// object returns each of the named fields. It ignores others, as the standard
// asks, unless they look like a slip for one that is absent.
func (v value) object(names ...string) map[string]value {
	fields, others := v.split(names)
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
func (v value) closedObject(names ...string) map[string]value {
	fields, others := v.split(names)
	if len(others) > 0 {
		v.Fail("has the unknown field %.60q; it takes only %s", others[0], strings.Join(names, " and "))
	}
	return fields
}

func (v value) split(names []string) (map[string]value, []string) {
	found, others := v.Fields(names...)
	fields := make(map[string]value, len(found))
	for name, field := range found {
		fields[name] = value{field}
	}
	return fields, others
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

// number is NaN if there is none.
func (v value) number() float64 {
	if n, ok := v.Float(); ok {
		return n
	}
	return math.NaN()
}

func (v value) positiveNumber() float64 {
	if n := v.required().number(); n > 0 {
		return n
	}
	v.Want("a number above 0")
	return 0
}

var seconds = regexp.MustCompile(`^(\d+\.?\d{0,9}|\.\d{1,9})s$`)

func (v value) duration() time.Duration {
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

func (v value) positiveDuration() time.Duration {
	d := v.required().duration()
	if d == 0 {
		v.Want("above 0")
	}
	return d
}

func (v value) codes() (list []codes.Code) {
	for _, item := range v.List() {
		list = append(list, item.Code())
	}
	return list
}
