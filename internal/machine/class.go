package machine

import (
	"k8s.io/apimachinery/pkg/api/resource"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// maxQuantity is far beyond any machine, and far from overflowing.
var maxQuantity = resource.MustParse("1Pi")

// mebibytes rounds a size up, so that 1G and 1.5Gi both work.
func mebibytes(q resource.Quantity) (uint64, bool) {
	if q.Sign() < 0 || q.Cmp(maxQuantity) > 0 {
		return 0, false
	}
	return (uint64(q.Value()) + 1<<20 - 1) >> 20, true
}

// CheckClass returns what no Provider would take of a class.
func CheckClass(spec *api.VMClassSpec) Refusals {
	refusals := pendingInClass(spec)
	if _, ok := mebibytes(spec.Memory); !ok {
		refusals.add(Invalid, "spec.memory", "give a size between 0 and %s", &maxQuantity)
	}
	if _, ok := mebibytes(orZero(orZero(spec.DiskDefaults).Size)); !ok {
		refusals.add(Invalid, "spec.diskDefaults.size", "give a size between 0 and %s", &maxQuantity)
	}
	return refusals
}

func (b *builder) class() {
	if b.Class == nil {
		return
	}
	spec, m := &b.Class.Spec, b.Machine
	b.refusals = append(b.refusals, CheckClass(spec).Of("VMClass", b.Class.Name)...)
	m.Cpus = uint32(spec.CPU)
	m.MemoryMib, _ = mebibytes(spec.Memory)
	bootMiB, _ := mebibytes(orZero(orZero(spec.DiskDefaults).Size))
	m.Disks[0].SizeBytes = bootMiB << 20

	profile := orZero(spec.PerformanceProfile)
	m.Tuning = &driverv1.Tuning{}
	if departs(profile.LatencySensitivity, "normal") {
		m.Tuning.LatencySensitivity = profile.LatencySensitivity
	}
	if departs(profile.HyperThreadingPolicy, "auto") {
		m.Tuning.HyperThreading = profile.HyperThreadingPolicy
	}
	// No driver puts tools into a guest, so skip is what happens anyway.
	if departs(spec.GuestToolsPolicy, api.GuestToolsPolicyInstall) && spec.GuestToolsPolicy != api.GuestToolsPolicySkip {
		m.Tuning.GuestTools = string(spec.GuestToolsPolicy)
	}

	for machinePath, apiPath := range map[string]string{
		"cpus":                       "spec.cpu",
		"memory_mib":                 "spec.memory",
		"disks[0]":                   "spec.diskDefaults.size",
		"tuning.latency_sensitivity": "spec.performanceProfile.latencySensitivity",
		"tuning.hyper_threading":     "spec.performanceProfile.hyperThreadingPolicy",
		"tuning.guest_tools":         "spec.guestToolsPolicy",
	} {
		b.origins[machinePath] = Field{Object: "VMClass " + b.Class.Name, Path: apiPath}
	}
}
