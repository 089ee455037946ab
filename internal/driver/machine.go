package driver

import (
	"cmp"
	"crypto/sha256"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// RestartFields lists where a running VM, which has what booted says, departs from wanted. An Ignition
// config is left out: a guest reads it at its first boot, and no restart changes that.
func RestartFields(booted, wanted *driverv1.Machine) []string {
	sameNic := func(a, b *driverv1.Nic) bool { return proto.Equal(a, b) }
	was, is := booted.GetPlatform(), wanted.GetPlatform()
	var fields []string
	for _, f := range []struct {
		name string
		same bool
	}{
		{"cpus", booted.GetCpus() == wanted.GetCpus()},
		{"memory_mib", booted.GetMemoryMib() == wanted.GetMemoryMib()},
		{"disks[0]", SameDisk(booted.GetDisks()[0], wanted.GetDisks()[0])},
		{"disks", sameSet(booted.GetDisks()[1:], wanted.GetDisks()[1:], SameDisk)},
		{"nics", sameSet(booted.GetNics(), wanted.GetNics(), sameNic)},
		{"cloud_init.user_data", slices.Equal(booted.GetCloudInit().GetUserData(), wanted.GetCloudInit().GetUserData())},
		{"cloud_init.meta_data", slices.Equal(booted.GetCloudInit().GetMetaData(), wanted.GetCloudInit().GetMetaData())},
		{"platform.uefi", was.GetUefi() == is.GetUefi()},
		{"platform.secure_boot", was.GetSecureBoot() == is.GetSecureBoot()},
		{"platform.tpm", was.GetTpm() == is.GetTpm()},
		{"platform.iommu", was.GetIommu() == is.GetIommu()},
		{"platform.nested_virtualization", was.GetNestedVirtualization() == is.GetNestedVirtualization()},
		{"platform.vbs", was.GetVbs() == is.GetVbs()},
		{"platform.cpu_hot_add", was.GetCpuHotAdd() == is.GetCpuHotAdd()},
		{"platform.memory_hot_add", was.GetMemoryHotAdd() == is.GetMemoryHotAdd()},
		{"platform.hyper_threading", was.GetHyperThreading() == is.GetHyperThreading()},
		{"limits", proto.Equal(booted.GetLimits(), wanted.GetLimits())},
		{"cdroms", sameSet(booted.GetCdroms(), wanted.GetCdroms(), func(a, b *driverv1.Cdrom) bool { return proto.Equal(a, b) })},
		{"boot_order", slices.Equal(booted.GetBootOrder(), wanted.GetBootOrder())},
		{"host_devices", slices.Equal(booted.GetHostDevices(), wanted.GetHostDevices())},
		{"gpus", proto.Equal(booted.GetGpus(), wanted.GetGpus())},
		{"profile", proto.Equal(cmp.Or(booted.GetProfile(), &driverv1.Profile{}), cmp.Or(wanted.GetProfile(), &driverv1.Profile{}))},
		{"extra_config", maps.Equal(booted.GetExtraConfig(), wanted.GetExtraConfig())},
	} {
		if !f.same {
			fields = append(fields, f.name)
		}
	}
	return fields
}

// SameDisk says whether a guest would see no difference.
func SameDisk(a, b *driverv1.Volume) bool {
	return a.GetId() == b.GetId() && a.GetSizeBytes() == b.GetSizeBytes() && a.GetMedium() == b.GetMedium() &&
		a.GetIops() == b.GetIops() && proto.Equal(a.GetScsi(), b.GetScsi())
}

func sameSet[T any](as, bs []T, same func(a, b T) bool) bool {
	return len(as) == len(bs) && !slices.ContainsFunc(as, func(a T) bool {
		return !slices.ContainsFunc(bs, func(b T) bool { return same(a, b) })
	})
}

// Inherit returns m with what is read only once filled in from old, the VM's last Machine, which may be nil.
func Inherit(m, old *driverv1.Machine) *driverv1.Machine {
	if m = proto.CloneOf(m); old == nil {
		return m
	}
	m.Windows, m.Placement = old.GetWindows(), old.GetPlacement()
	m.SystemUuid, m.Emulated, m.Virtio, m.Unseeded = old.GetSystemUuid(), old.GetEmulated(), old.GetVirtio(), old.GetUnseeded()
	for _, disk := range m.GetDisks() {
		for _, was := range old.GetDisks() {
			if was.GetId() == disk.GetId() {
				disk.ImageId, disk.ImageName, disk.Serial = was.GetImageId(), was.GetImageName(), was.GetSerial()
			}
		}
	}
	for _, drive := range m.GetCdroms() {
		for _, was := range old.GetCdroms() {
			if was.GetName() == drive.GetName() && was.GetImageName() == drive.GetImageName() {
				drive.ImageId = was.GetImageId()
			}
		}
	}
	return m
}

// Media is State.media for m.
func Media(m *driverv1.Machine) map[string]string {
	media := map[string]string{}
	for _, drive := range m.GetCdroms() {
		if drive.GetImageName() != "" {
			media[drive.GetName()] = drive.GetImageName()
		}
	}
	return media
}

// Sealed returns a copy of m in which whatever may be secret is a digest, which still shows a change.
func Sealed(m *driverv1.Machine) *driverv1.Machine { return SealedTo(m, 16) }

// SealedTo is Sealed with digests of this many bytes. Their length is part of each driver's stored format.
func SealedTo(m *driverv1.Machine, length int) *driverv1.Machine {
	m = proto.CloneOf(m)
	secrets := []*[]byte{&m.Ignition}
	if c := m.GetCloudInit(); c != nil {
		secrets = append(secrets, &c.UserData, &c.MetaData, &c.NetworkConfig, &c.VendorData)
	}
	for _, nic := range m.GetNics() {
		if tunnel := nic.GetNetwork().GetTunnel(); tunnel != nil {
			secrets = append(secrets, &tunnel.Secret)
		}
	}
	for _, secret := range secrets {
		if len(*secret) > 0 {
			sum := sha256.Sum256(slices.Concat([]byte(m.GetOwner().GetId()), *secret))
			*secret = sum[:length]
		}
	}
	return m
}

// TakeAfter gives a clone the kind of devices that its source's guest can drive.
func TakeAfter(m, source *driverv1.Machine) {
	m.Windows, m.Emulated, m.Virtio = source.GetWindows(), source.GetEmulated(), source.GetVirtio()
}
