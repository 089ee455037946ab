package vcenter

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/types"
)

// deepCopy is many times faster than the simulator's own, which goes through XML.
func deepCopy[T any](value T) T {
	unshare(reflect.ValueOf(&value).Elem())
	return value
}

// unshare replaces all that v points to with copies.
func unshare(v reflect.Value) {
	fresh := func(from reflect.Value) reflect.Value {
		to := reflect.New(from.Type())
		to.Elem().Set(from)
		unshare(to.Elem())
		return to
	}
	switch kind := v.Kind(); {
	case !v.CanSet():
	case kind == reflect.Struct:
		for i := range v.NumField() {
			unshare(v.Field(i))
		}
	case kind == reflect.Pointer && !v.IsNil():
		v.Set(fresh(v.Elem()))
	case kind == reflect.Interface && !v.IsNil():
		v.Set(fresh(v.Elem()).Elem())
	case kind == reflect.Slice && !v.IsNil():
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			unshare(v.Index(i))
		}
	}
}

// overlay returns base with what is set in change. vCenter merges so, and the simulator replaces.
func overlay[T any](base, change *T) *T {
	if base == nil || change == nil {
		return deepCopy(cmp.Or(change, base))
	}
	merged := deepCopy(base)
	for field, value := range reflect.ValueOf(change).Elem().Fields() {
		if !value.IsZero() {
			reflect.ValueOf(merged).Elem().FieldByIndex(field.Index).Set(value)
		}
	}
	return merged
}

// mergeOptions removes a key that is set to nothing. It drops those with which the simulator would start containers on
// this host, or set any property.
func mergeOptions(base, changes []types.BaseOptionValue) []types.BaseOptionValue {
	merged := deepCopy(base)
	for _, change := range changes {
		c := change.GetOptionValue()
		merged = slices.DeleteFunc(merged, func(o types.BaseOptionValue) bool { return strings.EqualFold(o.GetOptionValue().Key, c.Key) })
		if c.Value != nil && c.Value != "" && !strings.HasPrefix(c.Key, "RUN.") && !strings.HasPrefix(c.Key, "SET.") && c.Key != "ip0" {
			merged = append(merged, change)
		}
	}
	return merged
}
