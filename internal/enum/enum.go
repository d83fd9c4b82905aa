// Package enum names the values of small integer types.
package enum

import (
	"fmt"
	"reflect"
)

// Name returns names[value], or a text such as "Action(7)" if there is no such name.
func Name[T ~uint8](value T, names ...string) string {
	if int(value) < len(names) {
		return names[value]
	}
	return fmt.Sprintf("%s(%d)", reflect.TypeFor[T]().Name(), uint8(value))
}
