package testenv

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
)

// StartRecords has a guest write numbered records to a file, this many a second, and acknowledge each on its console
// once it is on the disk.
func (s *Standalone) StartRecords(vm, file string, perSecond int) {
	s.Helper()
	s.Do("exec", vm, "--", "sh", "-c", fmt.Sprintf(`(i=0; while i=$((i+1)); echo $i >>/root/%[1]s; do echo "%[1]s $i." >/dev/console; usleep %d; done) </dev/null >/dev/null 2>&1 &`,
		file, 1_000_000/perSecond))
}

// Acknowledged is the number of the last such record.
func (s *Standalone) Acknowledged(vm, file string) (last int) {
	s.Helper()
	for _, match := range regexp.MustCompile(file+` (\d+)\.`).FindAllStringSubmatch(s.Do("logs", vm), -1) {
		last, _ = strconv.Atoi(match[1])
	}
	return last
}

// HasEnded is true of a migration that has succeeded or failed.
func HasEnded(m api.VMMigrationStatus) bool { return m.CompletionTime != nil }

// AwaitMigration waits for the latest VMMigration of a VM in the home namespace to be as wanted.
func (s *Standalone) AwaitMigration(vm, what string, wanted func(api.VMMigrationStatus) bool) (status api.VMMigrationStatus) {
	s.Helper()
	c := s.Client()
	check.Eventually(s, what, func() (bool, any) {
		var all api.VMMigrationList
		check.OK(s, c.List(s.Context(), &all))
		all.Items = slices.DeleteFunc(all.Items, func(m api.VMMigration) bool { return m.Spec.Source.VMRef.Name != vm })
		if len(all.Items) == 0 {
			return false, nil
		}
		status = slices.MaxFunc(all.Items, func(a, b api.VMMigration) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Status
		return wanted(status), status
	})
	return status
}
