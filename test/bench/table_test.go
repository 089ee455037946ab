//go:build bench

// Package bench_test measures Drover against baselines from the same run, and prints a table. It fails only if
// something does not work.
package bench_test

import (
	"cmp"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/drover-vm/drover/internal/hostnet/netd"
)

// rowsVariable names the file of the table's rows, so that a test in a process of its own can add to it.
const rowsVariable = "DROVER_BENCH_ROWS"

var table *os.File

func TestMain(m *testing.M) {
	netd.Intercept()
	path, inherited := os.LookupEnv(rowsVariable)
	if !inherited {
		dir, err := os.MkdirTemp("", "drover-bench")
		path = filepath.Join(dir, "rows")
		if err := cmp.Or(err, os.Setenv(rowsVariable, path)); err != nil {
			log.Fatal(err)
		}
	}
	var err error
	if table, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		log.Fatal(err)
	}
	if m.Run(); inherited {
		return
	}
	rows, err := os.ReadFile(path)
	aligned := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	_, _ = aligned.Write(rows)
	if err := cmp.Or(err, aligned.Flush(), os.RemoveAll(filepath.Dir(path))); err != nil {
		log.Fatal(err)
	}
}

func row(what string, value, target float64, detail string) {
	// The table comes only at the end.
	fmt.Printf("%s: %.3g; %s\n", what, value, detail)
	fmt.Fprintf(table, "%s\t%.3g\tat most %.4g\t%s\t%s\n", what, value, target, map[bool]string{true: "met", false: "MISSED"}[value <= target], detail)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// compare runs pairs in alternating order, and adds a row with the median ratio of the seconds that they return.
func compare(what string, target float64, pairs int, measured, baseline func() float64) {
	var ours, theirs, ratios []float64
	for i := range pairs {
		order := []func(){func() { ours = append(ours, measured()) }, func() { theirs = append(theirs, baseline()) }}
		order[i%2]()
		order[1-i%2]()
		ratios = append(ratios, ours[i]/theirs[i])
	}
	row(what, median(ratios), target, fmt.Sprintf("median of %d pairs; %.3g s (%.3g to %.3g) against %.3g s (%.3g to %.3g)",
		pairs, median(ours), slices.Min(ours), slices.Max(ours), median(theirs), slices.Min(theirs), slices.Max(theirs)))
}

func timed(do func()) float64 {
	start := time.Now()
	do()
	return time.Since(start).Seconds()
}
