// Package configfile converts between a retry.Config and a file's keys and
// values. It goes by the fields' names and types, so a new field needs no code here.
package configfile

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/document"
	"github.com/retry/retry/policy"
)

// Format says how a file spells constants.
type Format struct {
	// Names has the name of each constant, such as "failFast" for quota.HoldFailFast.
	Names map[any]string
	// Unlimited is the MaxAttempts that is written "unlimited".
	Unlimited int64
}

const attemptsKey, unlimited = "maxAttempts", "unlimited"

// Key returns a file's name for a Go field.
func Key(field string) string {
	_, size := utf8.DecodeRuneInString(field)
	return strings.ToLower(field[:size]) + field[size:]
}

// fields returns the fields of a struct that a file can hold, by key.
func fields(of reflect.Value) map[string]reflect.Value {
	held := map[string]reflect.Value{}
	for field, value := range of.Fields() {
		kind := value.Kind()
		if field.IsExported() && kind != reflect.Func && kind != reflect.Interface && kind != reflect.Pointer {
			held[Key(field.Name)] = value
		}
	}
	return held
}

// constants returns the constants of a type, by name.
func (f Format) constants(of reflect.Type) map[string]reflect.Value {
	byName := map[string]reflect.Value{}
	for constant, name := range f.Names {
		if reflect.TypeOf(constant) == of {
			byName[name] = reflect.ValueOf(constant)
		}
	}
	return byName
}

// Read sets the fields of the struct dst that the object v mentions. It allows the extra keys, and leaves
// them to the caller. It never writes to a map or slice that dst had, so dst may be a shallow copy.
func (f Format) Read(v document.Value, dst reflect.Value, extra ...string) {
	held := fields(dst)
	keys := append(slices.Sorted(maps.Keys(held)), extra...)
	given, unknown := v.Fields(keys...)
	if len(unknown) > 0 {
		v.Fail("has the unknown key %.60q; it takes %s", unknown[0], strings.Join(keys, ", "))
	}
	for _, key := range keys[:len(held)] {
		switch value := given[key]; {
		case !value.IsSet():
		case key != attemptsKey:
			f.read(value, held[key])
		case value.Is(unlimited):
			held[key].SetInt(f.Unlimited)
		default:
			if n, ok := value.Int(); !ok || n < f.Unlimited {
				value.Want(`a number of attempts or "unlimited"`)
			}
			f.read(value, held[key])
		}
	}
}

func (f Format) read(v document.Value, dst reflect.Value) {
	if constants := f.constants(dst.Type()); len(constants) > 0 {
		names := slices.Sorted(maps.Keys(constants))
		if i := v.OneOf(names...); i >= 0 {
			dst.Set(constants[names[i]])
		}
		return
	}
	switch p := dst.Addr().Interface().(type) {
	case *string:
		*p = v.Text()
	case *bool:
		*p = v.Bool()
	case *time.Duration:
		*p = v.Duration()
	case *int, *int64:
		n, ok := v.Int()
		if !ok || dst.OverflowInt(n) {
			v.Want("a whole number")
		}
		dst.SetInt(n)
	case *float64:
		var ok bool
		if *p, ok = v.Float(); !ok {
			v.Want("a number")
		}
	case *map[codes.Code]policy.Action:
		actions := map[codes.Code]policy.Action{}
		maps.Copy(actions, *p)
		for code, value := range v.ByCode {
			var action policy.Action
			f.read(value, reflect.ValueOf(&action).Elem())
			actions[code] = action
		}
		*p = actions
	default:
		f.readNested(v, dst)
	}
}

func (f Format) readNested(v document.Value, dst reflect.Value) {
	switch dst.Kind() {
	case reflect.Struct:
		f.Read(v, dst)
	case reflect.Slice:
		// A single string counts as a list of one, unless it looks like several items.
		items := []document.Value{v}
		if dst.Type().Elem().Kind() != reflect.String || !v.IsText() || strings.ContainsAny(strings.TrimSpace(v.Text()), ",\n") {
			items = v.List()
		}
		dst.Set(reflect.MakeSlice(dst.Type(), len(items), len(items)))
		for i, item := range items {
			f.read(item, dst.Index(i))
		}
	default:
		v.Fail("can't be set in a file")
	}
}

// Write returns src as maps, lists and scalars, without its zero fields. A value that a file can't
// hold is written as "Type(value)", which Read then rejects.
func (f Format) Write(src reflect.Value) any {
	switch value := src.Interface().(type) {
	case string, bool, int, int64, float64:
		return value
	case time.Duration:
		return value.String()
	case map[codes.Code]policy.Action:
		actions := map[string]any{}
		for code, action := range value {
			actions[policy.Row{Code: code}.Name()] = f.Write(reflect.ValueOf(action))
		}
		return actions
	}
	switch src.Kind() {
	case reflect.Struct:
		object := map[string]any{}
		for key, field := range fields(src) {
			if key == attemptsKey && field.Int() == f.Unlimited {
				object[key] = unlimited
			} else if !field.IsZero() {
				object[key] = f.Write(field)
			}
		}
		return object
	case reflect.Slice:
		list := make([]any, src.Len())
		for i := range list {
			list[i] = f.Write(src.Index(i))
		}
		return list
	}
	if src.Comparable() && f.Names[src.Interface()] != "" {
		return f.Names[src.Interface()]
	}
	return fmt.Sprintf("%v(%v)", src.Type(), src)
}
