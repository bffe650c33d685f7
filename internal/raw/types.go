package raw

import (
	"fmt"
	"reflect"
	"sync"
)

// MayPoint reports whether a value of the kind is, or may hold, a pointer. Arrays and structs may.
func MayPoint(kind reflect.Kind) bool { return kind > reflect.Complex128 }

// FindPart returns a type within t, other than a struct or an array, whose kind is bad. It returns nil if there is none.
func FindPart(t reflect.Type, bad func(reflect.Kind) bool) reflect.Type {
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return FindPart(t.Elem(), bad)
	case kind == reflect.Struct:
		for i := range t.NumField() {
			if part := FindPart(t.Field(i).Type, bad); part != nil {
				return part
			}
		}
	case bad(kind):
		return t
	}
	return nil
}

// typesWithoutPointers spares a second look through a struct, which takes far longer than an allocation.
var typesWithoutPointers sync.Map

// CheckNoPointers refuses elements that cannot live outside the Go heap.
func CheckNoPointers(element reflect.Type) error {
	if !MayPoint(element.Kind()) {
		return nil
	}
	if _, known := typesWithoutPointers.Load(element); known {
		return nil
	}
	if part := FindPart(element, MayPoint); part != nil {
		return fmt.Errorf("the collector cannot see this memory, so elements must hold no pointers, and %v is one", part)
	}
	typesWithoutPointers.Store(element, nil)
	return nil
}

// CheckPlacement says why such elements cannot start at addr.
func CheckPlacement(element reflect.Type, addr uintptr) error {
	if err := CheckNoPointers(element); err != nil {
		return err
	}
	if addr%uintptr(element.Align()) != 0 {
		return fmt.Errorf("the address %#x is not a multiple of %d, as these elements need", addr, element.Align())
	}
	return nil
}
