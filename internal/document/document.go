// Package document reads settings that a person wrote in JSON or YAML. It is
// lenient about spelling, and each error names its place, such as rules[2].timeout.
package document

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Value is a part of a document. Its methods record the document's first
// error and carry on, so a reader checks [Value.Err] once, at the end.
type Value struct {
	// key is the name that the value has in its object, as it was written.
	key  string
	path string
	data any
	err  *error
}

// object is a JSON object. Unlike a map, it keeps a key that is given twice.
type object []Value

// New returns the document that a YAML library has decoded into data.
func New(data any) Value { return Value{data: data, err: new(error)} }

// ParseJSON returns the document in text, which may start with a byte order mark.
func ParseJSON(text []byte) Value {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		read := text[:max(syntax.Offset-1, 0)]
		line, column := bytes.Count(read, []byte("\n"))+1, len(read)-bytes.LastIndexByte(read, '\n')
		err = fmt.Errorf("line %d, column %d: not valid JSON in UTF-8: %w", line, column, err)
		return Value{err: &err}
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return New(nextValue(decoder))
}

// nextValue reads JSON that is known to be valid.
func nextValue(d *json.Decoder) any {
	token, _ := d.Token()
	switch token {
	case json.Delim('['):
		var list []any
		for d.More() {
			list = append(list, nextValue(d))
		}
		_, _ = d.Token()
		return list
	case json.Delim('{'):
		var members object
		for d.More() {
			key, _ := nextValue(d).(string)
			members = append(members, Value{key: key, data: nextValue(d)})
		}
		_, _ = d.Token()
		return members
	}
	return token
}

// Err returns the first error in the whole document.
func (v Value) Err() error { return *v.err }

// Place says where the value is, as in rules[2].timeout.
func (v Value) Place() string { return v.path }

// IsSet reports whether the value is present and not null.
func (v Value) IsSet() bool { return v.data != nil }

// Fail records an error that starts with the value's place.
func (v Value) Fail(format string, args ...any) {
	if *v.err == nil {
		*v.err = errors.New(cmp.Or(v.path, "the config") + " " + fmt.Sprintf(format, args...))
	}
}

// Want records the error "<place> is <value>; it must be <what>".
func (v Value) Want(what string) {
	var shown string
	switch data := v.data.(type) {
	case nil:
		shown = "empty"
	case string:
		shown = fmt.Sprintf("%.60q", data)
	case []any:
		shown = "a list"
	case object, map[string]any, map[any]any:
		shown = "an object"
	default:
		shown = fmt.Sprintf("%.60s", fmt.Sprint(data))
	}
	v.Fail("is %s; it must be %s", shown, what)
}

// List returns the items of a list, none of which may be null.
func (v Value) List() []Value {
	list, ok := v.data.([]any)
	if !ok && v.IsSet() {
		v.Want("a list")
	}
	items := make([]Value, len(list))
	for i, data := range list {
		items[i] = Value{path: fmt.Sprintf("%s[%d]", v.path, i), data: data, err: v.err}
		if data == nil {
			items[i].Fail("is empty")
		}
	}
	return items
}

// Fields returns the object's value for each of the names, set or not, and the keys that match none
// of them. Keys may be in any spelling that [Fold] allows. Two keys for one name are an error.
func (v Value) Fields(names ...string) (fields map[string]Value, unknown []string) {
	return v.fields(names, func(key string) int { return index(names, key) })
}

// fields is Fields with find to say which name, if any, a key stands for.
func (v Value) fields(names []string, find func(key string) int) (fields map[string]Value, unknown []string) {
	fields = make(map[string]Value, len(names))
	for _, name := range names {
		fields[name] = Value{path: strings.TrimPrefix(v.path+"."+name, "."), err: v.err}
	}
	for _, member := range v.members() {
		i := find(member.key)
		if i < 0 {
			unknown = append(unknown, member.key)
			continue
		}
		field := fields[names[i]]
		if field.key != "" {
			field.Fail("is given twice, as %.60q and %.60q", field.key, member.key)
		}
		field.key, field.data = member.key, member.data
		fields[names[i]] = field
	}
	return fields, unknown
}

func (v Value) members() object {
	switch data := v.data.(type) {
	case nil:
	case object:
		return data
	case map[string]any:
		return sorted(data)
	case map[any]any:
		return sorted(data)
	default:
		v.Want("an object, with keys and values")
	}
	return nil
}

// sorted gives a map an order, so that a document always has the same first error.
func sorted[K comparable](m map[K]any) object {
	var members object
	for key, data := range m {
		members = append(members, Value{key: fmt.Sprint(key), data: data})
	}
	slices.SortFunc(members, func(a, b Value) int { return cmp.Compare(a.key, b.key) })
	return members
}

// ignored drops what does not count in a key. That includes the byte order mark, which
// goccy/go-yaml leaves on a file's first key.
var ignored = strings.NewReplacer("_", "", "-", "", " ", "", "\ufeff", "")

// Fold makes maxAttempts, MAX_ATTEMPTS and max-attempts the same.
func Fold(name string) string { return strings.ToLower(ignored.Replace(strings.TrimSpace(name))) }

func index(names []string, spelling string) int {
	spelling = Fold(spelling)
	return slices.IndexFunc(names, func(name string) bool { return Fold(name) == spelling })
}
