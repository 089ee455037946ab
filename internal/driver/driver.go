// Package driver is the seam between controllers and hypervisors: the interface, its typed errors, and what all
// drivers share. It imports only proto, whose comments fix the meaning of each call.
package driver

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net"

	"github.com/google/uuid"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Driver is one hypervisor. Every call is safe to repeat and to make concurrently. Arguments and results are never
// changed by the side that receives them.
type Driver interface {
	// Describe is also the health probe: it reaches the hypervisor each time.
	Describe(ctx context.Context) (*driverv1.Info, error)
	// Check says what Apply would refuse or ignore, and changes nothing.
	Check(ctx context.Context, m *driverv1.Machine) (*driverv1.Findings, error)
	// Apply makes the VM match m as far as it can without a restart. It never changes an existing VM's power.
	Apply(ctx context.Context, m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error)
	// Get fails with ErrNotFound only when the VM is certainly absent.
	Get(ctx context.Context, owner *driverv1.Owner) (*driverv1.State, error)
	List(ctx context.Context) ([]*driverv1.State, error)
	// Watch sends every VM, a synced event, and then changes, until ctx ends or the connection breaks.
	Watch(ctx context.Context, send func(*driverv1.Event) error) error
	SetPower(ctx context.Context, owner *driverv1.Owner, action driverv1.PowerAction) (*driverv1.State, error)
	// Delete returns nil once neither the VM nor any volume with its mark exists.
	Delete(ctx context.Context, owner *driverv1.Owner) error
	// Close lets go of the hypervisor. Its VMs keep running.
	Close() error
}

// Images is the service behind CAPABILITY_IMAGES.
type Images interface {
	// PrepareImage never waits for the work that it starts: the watch sends an event when that ends. It fails with
	// ErrNotFound for an image that is absent and that it cannot or may not fetch.
	PrepareImage(ctx context.Context, image *driverv1.Image) (*driverv1.ImageState, error)
	// UploadImage returns once content has been prepared as image.
	UploadImage(ctx context.Context, image *driverv1.Image, content io.Reader) error
	// ListImages names every object for which an image is kept or being prepared.
	ListImages(ctx context.Context) ([]*driverv1.ImageRef, error)
	// ReleaseImages forgets these objects, and then removes all content that no object and no VM needs.
	ReleaseImages(ctx context.Context, refs []*driverv1.ImageRef) error
}

// Networks is the service behind CAPABILITY_NETWORKS.
type Networks interface {
	// SetPolicy gives a VM's NICs on one network a policy, in its definition and at once.
	SetPolicy(ctx context.Context, owner *driverv1.Owner, network string, policy *driverv1.NicPolicy) error
}

// Adoption is the service behind CAPABILITY_ADOPTION.
type Adoption interface {
	// Discover lists the VMs that have no owner mark, or the one with this ID.
	Discover(ctx context.Context, id string) ([]*driverv1.Found, error)
	// Adopt marks the VM that has this ID and name as m's, and takes m as applied.
	Adopt(ctx context.Context, id, name string, m *driverv1.Machine) (*driverv1.State, error)
}

// Snapshots is the service behind CAPABILITY_SNAPSHOTS. A call that fails with ErrUnderWay is repeated.
type Snapshots interface {
	CreateSnapshot(ctx context.Context, owner *driverv1.Owner, spec *driverv1.SnapshotSpec) (*driverv1.State, error)
	DeleteSnapshot(ctx context.Context, owner *driverv1.Owner, id string) (*driverv1.State, error)
	Revert(ctx context.Context, owner *driverv1.Owner, spec *driverv1.RevertSpec) (*driverv1.State, error)
	// Progress is nil if no snapshot is being taken of owner's VM, and no clone is being made for it.
	Progress(ctx context.Context, owner *driverv1.Owner) (*driverv1.Progress, error)
}

// Clones is the service behind CAPABILITY_CLONES.
type Clones interface {
	// Clone is repeated until it returns a State, which has Clone.
	Clone(ctx context.Context, spec *driverv1.CloneSpec) (*driverv1.State, error)
}

// Claims is the service behind CAPABILITY_CLAIMS.
type Claims interface {
	// FindClaim goes by the claim's namespace and name, and fails with ErrNotFound only when there is certainly no volume.
	FindClaim(ctx context.Context, claim *driverv1.Owner) (*driverv1.ClaimState, error)
	// DeleteClaim fails with ErrBusy while a VM has the volume.
	DeleteClaim(ctx context.Context, claim *driverv1.Owner) error
	// ListClaims gives only the ID of a mark whose names the hypervisor does not keep.
	ListClaims(ctx context.Context) ([]*driverv1.Owner, error)
}

// Guest is the service behind CAPABILITY_GUEST.
type Guest interface {
	// Exec returns the command's exit code. ErrUnavailable means that the agent does not answer or runs no commands; any
	// other error that the command did not run, or that its outcome is unknown.
	Exec(ctx context.Context, owner *driverv1.Owner, command []string, streams Streams) (int, error)
	// Dial connects to a TCP port of the guest, and fails with ErrUnavailable if nothing answers there. ctx bounds only
	// the connecting.
	Dial(ctx context.Context, owner *driverv1.Owner, port uint16) (Conn, error)
}

// Conn is a connection into a guest.
type Conn interface {
	net.Conn
	CloseWrite() error
}

// Console is the service behind CAPABILITY_CONSOLE, CAPABILITY_LOG and CAPABILITY_SCREEN.
type Console interface {
	// Attach joins the serial console until in ends or the VM stops.
	Attach(ctx context.Context, owner *driverv1.Owner, in io.Reader, out io.Writer) error
	// Screen carries the VNC protocol to and from the VM's display, likewise.
	Screen(ctx context.Context, owner *driverv1.Owner, in io.Reader, out io.Writer) error
	// Log copies what the console has shown and, with follow, what it shows until ctx ends or the VM is deleted.
	Log(ctx context.Context, owner *driverv1.Owner, follow bool, out io.Writer) error
}

// Streams are a command's standard streams, none of them nil, and the account for an agent that asks for one.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
	Login    *driverv1.GuestLogin
}

// Service returns d's optional service S, looking through decorators.
func Service[S any](d Driver) (S, error) {
	for {
		if service, ok := d.(S); ok {
			return service, nil
		}
		decorator, ok := d.(interface{ Unwrap() Driver })
		if !ok {
			var none S
			return none, Errorf(ErrUnsupported, "this Provider's driver does not offer that")
		}
		d = decorator.Unwrap()
	}
}

// Slot is the place that an owner's namespace and name take on a hypervisor. One VM at most has it, whatever its ID.
func Slot(owner *driverv1.Owner) string { return digest(owner.GetNamespace(), owner.GetName()) }

// ImageKey returns 32 hex digits that stand for ref.
func ImageKey(ref *driverv1.ImageRef) string {
	return digest(ref.GetNamespace(), ref.GetName(), fmt.Sprint(ref.GetOfVm()))
}

// Derive returns 32 hex digits that depend on the whole of an owner mark and on what they are for.
func Derive(owner *driverv1.Owner, purpose string) string {
	return digest(owner.GetId(), owner.GetNamespace(), owner.GetName(), purpose)
}

// DetailSystemUUID is the key in State.details of the UUID that the guest reads from its firmware.
const DetailSystemUUID = "systemUUID"

// SystemUUID is that of a VM whose driver chooses it.
func SystemUUID(owner *driverv1.Owner) uuid.UUID { return uuid.MustParse(Derive(owner, "smbios")) }

// digest is part of the stored format: IDs, MACs and directory names come from it.
func digest(parts ...string) string {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	return fmt.Sprintf("%x", h.Sum(nil)[:16])
}
