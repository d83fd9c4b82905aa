package serviceconfig

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// value is a piece of JSON that knows its place. Its methods note the first
// mistake and carry on, and read an absent or null value as zero.
type value struct {
	path    string
	data    any
	mistake *error
}

func parseJSON(data []byte, mistake *error) value {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	root := value{mistake: mistake}
	err := json.Unmarshal(data, &root.data)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		before := data[:max(syntax.Offset-1, 0)]
		err = fmt.Errorf("line %d, column %d: not valid JSON in UTF-8: %w",
			1+bytes.Count(before, []byte("\n")), len(before)-bytes.LastIndexByte(before, '\n'), err)
	}
	*mistake = err
	return root.required()
}

func (v value) isSet() bool { return v.data != nil }

func (v value) fail(format string, args ...any) {
	if *v.mistake == nil {
		*v.mistake = fmt.Errorf("%s %s", cmp.Or(v.path, "the config"), fmt.Sprintf(format, args...))
	}
}

func (v value) want(what string) {
	if *v.mistake == nil {
		shown, _ := json.Marshal(v.data) // It came from JSON.
		v.fail("is %.60s; it must be %s", shown, what)
	}
}

func (v value) required() value {
	if !v.isSet() {
		v.fail("is missing")
	}
	return v
}

// as returns the value if it is of a kind.
func as[T any](v value, kind string) T {
	typed, ok := v.data.(T)
	if !ok && v.isSet() {
		v.want(kind)
	}
	return typed
}

func (v value) text() string { return as[string](v, "a string") }

func (v value) list() []value {
	var items []value
	for i, item := range as[[]any](v, "a list") {
		items = append(items, value{fmt.Sprintf("%s[%d]", v.path, i), item, v.mistake}.required())
	}
	return items
}

// fold makes maxAttempts, MaxAttempts and max_attempts the same.
func fold(name string) string { return strings.ToLower(strings.ReplaceAll(name, "_", "")) }

// object returns each of the named fields. It ignores others, as the standard
// asks, unless they look like a slip for one that is absent.
func (v value) object(names ...string) map[string]value {
	fields, others := v.split(names)
	for _, key := range others {
		for _, name := range names {
			if !fields[name].isSet() && withinEdits(fold(key), fold(name), min(len(name)/4, 2)) {
				v.fail("has the unknown field %q; did you mean %q?", key, name)
			}
		}
	}
	return fields
}

// closedObject is object for one that may have no other fields.
func (v value) closedObject(names ...string) map[string]value {
	fields, others := v.split(names)
	if len(others) > 0 {
		v.fail("has the unknown field %.60q; it takes only %s", others[0], strings.Join(names, " and "))
	}
	return fields
}

func (v value) split(names []string) (fields map[string]value, others []string) {
	fields = make(map[string]value, len(names))
	for _, name := range names {
		fields[name] = value{path: strings.TrimPrefix(v.path+"."+name, "."), mistake: v.mistake}
	}
	members := as[map[string]any](v, "an object")
	for _, key := range slices.Sorted(maps.Keys(members)) {
		folded := fold(key)
		i := slices.IndexFunc(names, func(name string) bool { return strings.EqualFold(name, folded) })
		if i < 0 {
			others = append(others, key)
			continue
		}
		field := fields[names[i]]
		if field.isSet() {
			field.fail("is given in two spellings")
		}
		field.data = members[key]
		fields[names[i]] = field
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

// number also takes one in quotes, as protobuf's JSON does. It is NaN if there is none.
func (v value) number() float64 {
	switch data := v.data.(type) {
	case float64:
		return data
	case string:
		if n, err := strconv.ParseFloat(data, 64); err == nil && json.Valid([]byte(data)) {
			return n
		}
	}
	return math.NaN()
}

func (v value) positiveNumber() float64 {
	if n := v.required().number(); n > 0 {
		return n
	}
	v.want("a number above 0")
	return 0
}

var seconds = regexp.MustCompile(`^(\d+\.?\d{0,9}|\.\d{1,9})s$`)

func (v value) duration() time.Duration {
	if !v.isSet() {
		return 0
	}
	text, _ := v.data.(string)
	if !seconds.MatchString(text) {
		v.want(`a number of seconds with an s, such as "0.1s"`)
		return 0
	}
	d, err := time.ParseDuration(text)
	if err != nil {
		return math.MaxInt64 // The standard goes up to 10,000 years.
	}
	return d
}

func (v value) positiveDuration() time.Duration {
	d := v.required().duration()
	if d == 0 {
		v.want("above 0")
	}
	return d
}

// codes reads status codes by number, by name, or by Go's name for them.
func (v value) codes() []codes.Code {
	var list []codes.Code
	table := policy.Table()
	for _, item := range v.list() {
		text, _ := item.data.(string)
		name, number := fold(strings.TrimSpace(text)), item.number()
		i := slices.IndexFunc(table, func(row policy.Row) bool {
			return number == float64(row.Code) || name == fold(row.Name()) || name == fold(row.Code.String())
		})
		if i < 0 {
			item.want(`a gRPC status code, such as "UNAVAILABLE" or 14`)
			break
		}
		list = append(list, table[i].Code)
	}
	return list
}
