package driver

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Disks is the service behind CAPABILITY_DISKS. No call of it has a deadline of its own.
type Disks interface {
	Survey(ctx context.Context, owner *driverv1.Owner, snapshot string) (*driverv1.Portrait, error)
	Intake(ctx context.Context) (*driverv1.Intake, error)
	MapDisk(ctx context.Context, disk *driverv1.DiskRef, since string) ([]*driverv1.Extent, error)
	// ReadDisk lends each chunk only until take returns.
	ReadDisk(ctx context.Context, part *driverv1.DiskPart, take func(*driverv1.Chunk) error) error
	DigestDisk(ctx context.Context, part *driverv1.DiskPart) (string, error)
	WriteDisk(ctx context.Context, part *driverv1.DiskPart) (DiskWriter, error)
	// Land returns no IDs while its work goes on.
	Land(ctx context.Context, disks []*driverv1.DiskRef) (imageIDs []string, _ error)
	AdaptGuest(ctx context.Context, request *driverv1.AdaptGuestRequest) (*driverv1.AdaptGuestResponse, error)
	PutFirmware(ctx context.Context, owner *driverv1.Owner, firmware *driverv1.Firmware) error
	// CopyDisk runs in the driver's process.
	CopyDisk(ctx context.Context, order *driverv1.CopyOrder, report func(*driverv1.CopyDiskResponse)) error
}

// DiskWriter must be closed. Only a Close that succeeds says that all has been flushed.
type DiskWriter interface {
	Put(chunk *driverv1.Chunk) error
	Sync() error
	Close() error
}

// Live is the service behind CAPABILITY_LIVE_HOSTS and CAPABILITY_LIVE_PROVIDERS.
type Live interface {
	Invite(ctx context.Context, owner *driverv1.Owner) ([]byte, error)
	Move(ctx context.Context, request *driverv1.MoveRequest) (*driverv1.MoveResponse, error)
}

// NoInvitations is Invite for a hypervisor whose VMs move live only within one Provider.
type NoInvitations struct{}

// Invite implements Live.
func (NoInvitations) Invite(context.Context, *driverv1.Owner) ([]byte, error) {
	return nil, Errorf(ErrUnsupported, "this hypervisor moves a running VM only between the hosts of one Provider")
}

// UUIDOf is the one that m's guest reads from its firmware.
func UUIDOf(m *driverv1.Machine) uuid.UUID {
	given, _ := uuid.Parse(m.GetSystemUuid())
	return cmp.Or(given, SystemUUID(m.GetOwner()))
}

// Emulated says that m's guest may have no virtio drivers.
func Emulated(m *driverv1.Machine) bool { return m.GetWindows() && !m.GetVirtio() || m.GetEmulated() }

// Portray begins a Portrait with what a VM's last Machine says. describe fills in each disk.
func Portray(m *driverv1.Machine, disks []*driverv1.Volume, describe func(*driverv1.Volume, *driverv1.SourceDisk) error) (*driverv1.Portrait, error) {
	p := &driverv1.Portrait{Macs: map[string]string{}, Platform: m.GetPlatform(), Windows: m.GetWindows(), Virtio: !Emulated(m)}
	for _, nic := range m.GetNics() {
		p.Macs[nic.GetName()] = nic.GetMac()
	}
	for _, volume := range disks {
		disk := &driverv1.SourceDisk{Name: volume.GetName(), Serial: Serial(volume)}
		if err := describe(volume, disk); err != nil {
			return nil, err
		}
		p.Disks = append(p.Disks, disk)
	}
	return p, nil
}

// DisksAt returns the volumes that a VM has now, or had at a snapshot.
func DisksAt(state *driverv1.State, m *driverv1.Machine, snapshot string) ([]*driverv1.Volume, error) {
	if snapshot == "" {
		return m.GetDisks(), nil
	} else if s := FindSnapshot(state.GetSnapshots(), snapshot); s != nil {
		return s.GetDisks(), nil
	}
	return nil, NoSnapshot(snapshot)
}

// Readable returns the volume that ref names, if nothing is writing to it.
func Readable(state *driverv1.State, m *driverv1.Machine, ref *driverv1.DiskRef) (*driverv1.Volume, error) {
	disks, err := DisksAt(state, m, ref.GetSnapshot())
	volume := Named(disks, (*driverv1.Volume).GetName, ref.GetName())
	switch {
	case err != nil:
		return nil, err
	case volume == nil:
		return nil, Errorf(ErrInvalid, "the VM has no disk %.100q", ref.GetName())
	case ref.GetSnapshot() == "" && state.GetPower() != driverv1.Power_POWER_OFF:
		return nil, Errorf(ErrBusy, "the VM runs, so its disks can be read only at a snapshot")
	}
	return volume, nil
}

// TPMState is the name of the file in which swtpm keeps all that lasts of a TPM of this version.
func TPMState(version string) string {
	if version == "1.2" {
		return "tpm-00.permall"
	}
	return "tpm2-00.permall"
}

type reachedAt struct{}

// WithReachedAt is for a call of Invite that has come over the network.
func WithReachedAt(ctx context.Context, ip string) context.Context {
	return context.WithValue(ctx, reachedAt{}, ip)
}

// ReachedAt is the address of the driver's host that its manager has called. It is empty in the manager's own process.
func ReachedAt(ctx context.Context) string {
	ip, _ := ctx.Value(reachedAt{}).(string)
	return ip
}
