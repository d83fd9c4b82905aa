package flight

import (
	"reflect"
	"strings"
)

// CloneString copies *p if it is a string of any type, so that keeping it does
// not keep a larger string of which it is a part.
func CloneString[T any](p *T) {
	if v := reflect.ValueOf(p).Elem(); v.Kind() == reflect.String {
		v.SetString(strings.Clone(v.String()))
	}
}
