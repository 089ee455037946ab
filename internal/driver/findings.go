package driver

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Checker collects findings.
type Checker struct{ *driverv1.Findings }

// NewChecker returns one without findings.
func NewChecker() Checker { return Checker{&driverv1.Findings{}} }

// RefuseIf adds a refusal if bad is true.
func (c Checker) RefuseIf(bad bool, field, format string, args ...any) {
	if bad {
		c.Refusals = append(c.Refusals, Finding(field, format, args...))
	}
}

// HintIf adds a hint if set is true.
func (c Checker) HintIf(set bool, field, format string, args ...any) {
	if set {
		c.Hints = append(c.Hints, Finding(field, format, args...))
	}
}

// OneHost judges the parts of a placement that mean nothing on a hypervisor with a single host.
func (c Checker) OneHost(p *driverv1.Placement) {
	c.RefuseIf(p.GetCluster() != "", "placement.cluster", "this Provider is one host, and has no clusters")
	c.RefuseIf(p.GetStoragePod() != "", "placement.storage_pod", "this Provider has no datastore clusters")
	c.HintIf(p.GetResourcePool() != "", "placement.resource_pool", "this Provider has no resource pools")
	c.HintIf(p.GetFolder() != "", "placement.folder", "this Provider has no folders")
}

// LeavesLayout judges an image's storage for a hypervisor on which only its pool is a choice.
func (c Checker) LeavesLayout(s *driverv1.ImageStorage, why string) {
	c.HintIf(s.GetFormat() != "" && s.GetFormatIsHint(), "storage.format", "%s", why)
	c.RefuseIf(s.GetFormat() != "" && !s.GetFormatIsHint(), "storage.format", "%s", why)
	c.HintIf(s.GetSparse(), "storage.sparse", "%s", why)
	c.HintIf(s.GetCompress(), "storage.compress", "%s", why)
	c.HintIf(s.GetPreallocation() != "", "storage.preallocation", "%s", why)
}

// ByField returns the hints' messages, as a record keeps them.
func (c Checker) ByField() map[string]string {
	messages := map[string]string{}
	for _, hint := range c.GetHints() {
		messages[hint.GetField()] = hint.GetMessage()
	}
	return messages
}

// HintsFrom is the reverse of ByField.
func HintsFrom(messages map[string]string) (hints []*driverv1.Finding) {
	for _, field := range slices.Sorted(maps.Keys(messages)) {
		hints = append(hints, Finding(field, "%s", messages[field]))
	}
	return hints
}

// Finding builds one refusal or hint.
func Finding(field, format string, args ...any) *driverv1.Finding {
	return &driverv1.Finding{Field: field, Message: fmt.Sprintf(format, args...)}
}

// Shrink is the refusal of a size below the one that disk i has.
func Shrink(i int, wanted, actual uint64) *driverv1.Finding {
	return Finding(fmt.Sprintf("disks[%d].size_bytes", i),
		"the disk has %d MiB and cannot shrink to %d MiB; ask for at least its present size", actual>>20, wanted>>20)
}

// NoSuch says that the hypervisor has no thing of a kind under a name, and which it has.
func NoSuch(kind, name string, existing []string) string {
	if len(existing) == 0 {
		return fmt.Sprintf("there is no %s %.200q, nor any other", kind, name)
	}
	return fmt.Sprintf("there is no %s %.200q; there are %s", kind, name, Listing(existing))
}

// Listing quotes names for a message: sorted, and only the first few.
func Listing(names []string) string {
	const most = 10
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, fmt.Sprintf("%.80q", name))
	}
	if len(names) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(names)-most))
	}
	return strings.Join(quoted, ", ")
}

// Within makes the fields of findings paths below field.
func Within(field string, findings []*driverv1.Finding) []*driverv1.Finding {
	for _, finding := range findings {
		finding.Field = field + "." + finding.GetField()
	}
	return findings
}
