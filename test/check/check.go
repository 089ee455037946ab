// Package check is the one assertion style of Drover's tests. It imports nothing else of Drover's.
package check

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
)

// T is a test or a property.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// patience is what a guest needs to boot under emulation on a busy machine, many times over.
const patience = 3 * time.Minute

// OK stops the test on an error.
func OK(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("unexpected error: %v", err)
	}
}

// Must is OK for a call that also returns a value: Must(f())(t).
func Must[V any](value V, err error) func(T) V {
	return func(t T) V {
		t.Helper()
		OK(t, err)
		return value
	}
}

// Err keeps the error of a call that also returns a value.
func Err[V any](_ V, err error) error { return err }

// Equal stops the test unless got is want.
func Equal[V any](t T, got, want V) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("unexpected value (-want +got):\n%s", diff)
	}
}

// That stops the test unless a condition holds.
func That(t T, holds bool, format string, args ...any) {
	t.Helper()
	if !holds {
		t.Fatalf(format, args...)
	}
}

// Contains stops the test unless text has every part.
func Contains(t T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		That(t, strings.Contains(text, part), "%q lacks %q", text, part)
	}
}

// Fails stops the test unless err has every part in its text.
func Fails(t T, err error, parts ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one with %q", parts)
		return
	}
	Contains(t, err.Error(), parts...)
}

// Is stops the test unless err is of this kind and has every part in its text.
func Is(t T, err, kind error, parts ...string) {
	t.Helper()
	That(t, errors.Is(err, kind), "got the error %v, want one of the kind %q", err, kind)
	Fails(t, err, parts...)
}

// Eventually waits until try says that it is done. What else it returns is shown if that never happens.
func Eventually(t testing.TB, what string, try func() (done bool, seen any)) {
	t.Helper()
	// A long wait asks less often, and leaves the processor to what it waits for.
	for start := time.Now(); ; time.Sleep(min(max(time.Since(start)/20, 20*time.Millisecond), 200*time.Millisecond)) {
		done, seen := try()
		if done {
			return
		}
		if time.Since(start) > patience {
			t.Fatalf("gave up waiting for %s; last saw %+v", what, seen)
		}
	}
}

// Seeded fixes rapid's seed, and sets more of its flags as "name=value". The command line overrides each.
func Seeded(t T, seed int, more ...string) {
	t.Helper()
	for _, setting := range append(more, fmt.Sprint("seed=", seed)) {
		name, value, _ := strings.Cut("rapid."+setting, "=")
		if !slices.ContainsFunc(os.Args, func(arg string) bool { return strings.HasPrefix(strings.TrimLeft(arg, "-"), name) }) {
			OK(t, flag.Set(name, value))
		}
	}
}
