//go:build bench

package bench_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/testenv"
)

// watchMemory samples the resident memory of the control plane and its children. Its result ends that, and returns
// by how many MiB the highest sample lay above the first.
func watchMemory(t *testing.T, s *testenv.Standalone) func() float64 {
	holder := check.Must(s.Dir.Holder())(t)
	defer holder.Release()
	first, stop, result := resident(fmt.Sprint(holder.PID)), make(chan struct{}), make(chan float64)
	go func() {
		for most := first; ; most = max(most, resident(fmt.Sprint(holder.PID))) {
			select {
			case <-time.After(50 * time.Millisecond):
			case <-stop:
				result <- most - first
				return
			}
		}
	}()
	return func() float64 { close(stop); return <-result }
}

func resident(pid string) (mib float64) {
	var total, pages float64
	statm, _ := os.ReadFile("/proc/" + pid + "/statm")
	_, _ = fmt.Sscan(string(statm), &total, &pages)
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		children, _ := os.ReadFile(list)
		for child := range strings.FieldsSeq(string(children)) {
			// Until it has begun its own program, a child has its parent's memory.
			if program(child) != program(pid) {
				mib += resident(child)
			}
		}
	}
	return mib + pages*float64(os.Getpagesize())/(1<<20)
}

func program(pid string) string {
	file, _ := os.Readlink("/proc/" + pid + "/exe")
	return file
}
