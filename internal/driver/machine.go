package driver

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Finding builds one refusal or hint.
func Finding(field, format string, args ...any) *driverv1.Finding {
	return &driverv1.Finding{Field: field, Message: fmt.Sprintf(format, args...)}
}

// Shrink is the refusal of a size below the one that disk i has.
func Shrink(i int, wanted, actual uint64) *driverv1.Finding {
	return Finding(fmt.Sprintf("disks[%d].size_bytes", i),
		"the disk has %d MiB and cannot shrink to %d MiB; ask for at least its present size", actual>>20, wanted>>20)
}

// RestartFields lists where a running VM, started as booted, departs from wanted, for a driver that changes
// nothing live.
func RestartFields(booted, wanted *driverv1.Machine) []string {
	sameDisk := func(a, b *driverv1.Volume) bool {
		return a.GetId() == b.GetId() && a.GetSizeBytes() == b.GetSizeBytes()
	}
	sameNic := func(a, b *driverv1.Nic) bool { return proto.Equal(a, b) }
	var fields []string
	for _, f := range []struct {
		name string
		same bool
	}{
		{"cpus", booted.GetCpus() == wanted.GetCpus()},
		{"memory_mib", booted.GetMemoryMib() == wanted.GetMemoryMib()},
		{"disks", slices.EqualFunc(booted.GetDisks(), wanted.GetDisks(), sameDisk)},
		{"nics", slices.EqualFunc(booted.GetNics(), wanted.GetNics(), sameNic)},
		{"cloud_init.user_data", slices.Equal(booted.GetCloudInit().GetUserData(), wanted.GetCloudInit().GetUserData())},
		{"cloud_init.meta_data", slices.Equal(booted.GetCloudInit().GetMetaData(), wanted.GetCloudInit().GetMetaData())},
	} {
		if !f.same {
			fields = append(fields, f.name)
		}
	}
	return fields
}
