// Package drivertest is the conformance suite: what every driver must do, called directly and through gRPC.
package drivertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/test/bufconn"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/remote"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// Hypervisor is one that a single test has to itself. It starts with no VM that has an owner mark.
type Hypervisor struct {
	// Open opens a driver on it, as often as needed. The driver must be able to prepare the built-in image tiny.
	Open func() driver.Driver
	// Operator is nil for a hypervisor that nobody but its driver uses.
	Operator Operator
	// Link carries all of the driver's connections. It is nil for a hypervisor on the driver's own host.
	Link *host.Relay
	// SimulatedGuest says that a guest reports itself ready, has an address and shuts down, but runs no programs.
	SimulatedGuest bool
	// NoFirmware says that a kernel is started directly, and so finds no SMBIOS.
	NoFirmware bool
	// Network is one that the hypervisor has, if its driver makes none.
	Network string
	// HomeNetworks says that only a network of the home namespace can be used.
	HomeNetworks bool
	// Remote says that the test's host has no way to the ports of guests.
	Remote bool
	// FixedNames says that a VM's name is a DNS label, and is never changed.
	FixedNames bool
	// DiskFile gives the file that a VM which is off would write a volume's data to, so that a test can read and
	// write the disk with qemu-img and qemu-io. It is nil where disks hold no data.
	DiskFile func(state *driverv1.State, volumeID string) string
	// DiskFormat is that file's, if it is not qcow2.
	DiskFormat string
	// Hold keeps each snapshot and clone that begins from then on half done, until it is called with false. It is nil
	// where work cannot be held.
	Hold func(held bool)
	// Silence makes the agent of a simulated guest stop answering. It may be nil.
	Silence func(*driverv1.State)
}

// Operator is someone who works on the hypervisor behind the driver's back. An id is a State.id, and a method that
// cannot do its work fails the test.
type Operator interface {
	// Create makes a VM that has no owner mark, and is off: 1 CPU, 256 MiB, a disk of 1 GiB and a NIC.
	Create(name string) (id string)
	// Copy makes a second VM with the definition, and so the owner mark, of one that is off.
	Copy(id, name string) (copyID string)
	// Rename is for a VM that is off.
	Rename(id, name string)
	SetPower(id string, on bool)
	// Remove takes a VM that is off out of the inventory, and leaves its disks.
	Remove(id string)
	// AttachDisk adds a new disk to a VM that is off. exists says whether its data is still there.
	AttachDisk(id string) (exists func() bool)
	// Hardware describes all of a VM's definition but Drover's own metadata, and its power. It is empty if there is
	// no such VM.
	Hardware(id string) string
	// Leftovers names every VM, disk, seed and other thing that is on the hypervisor for a VM. Images are not among them.
	Leftovers() []string
}

// Unused closes d, and fails if its hypervisor has VMs that the suite would delete.
func Unused(ctx context.Context, d driver.Driver) error {
	found, err := d.List(ctx)
	if err = errors.Join(err, d.Close()); err == nil && len(found) > 0 {
		err = fmt.Errorf("the hypervisor has %d VMs of Drover's, and the suite would delete them; use one that has none", len(found))
	}
	return err
}

// Run runs the suite directly and through gRPC.
func Run(t *testing.T, hypervisor func(*testing.T) Hypervisor) {
	t.Run("direct", func(t *testing.T) { RunDirect(t, hypervisor) })
	t.Run("grpc", func(t *testing.T) { RunOverGRPC(t, hypervisor) })
}

// RunDirect is the first half of Run.
func RunDirect(t *testing.T, hypervisor func(*testing.T) Hypervisor) {
	run(t, hypervisor, directly, append(everyCase(), testCase{name: "random sequences", run: inTurn(sequences(1, 40))}))
}

// RunOverGRPC is the second half of Run. It leaves the comparing of disks to the first, as their data never travels.
func RunOverGRPC(t *testing.T, hypervisor func(*testing.T) Hypervisor) {
	run(t, func(t *testing.T) Hypervisor {
		h := hypervisor(t)
		h.DiskFile = nil
		return h
	}, overGRPC, everyCase())
}

func everyCase() (all []testCase) {
	for _, c := range cases {
		all = append(all, testCase{name: c.name, run: c.run})
	}
	return slices.Concat(all, trapCases, []testCase{
		{name: "snapshots", run: inTurn(snapshotCases, revertCases)},
		{name: "clones", run: inTurn(cloneCases, cloneRefusalCases)},
		{name: "claims", run: inTurn(claimCases)},
		{name: "disks", run: inTurn(diskCases)},
		{name: "work", run: inTurn(workCases, lostAnswerCases(doubling))},
	})
}

// What a case needs of a Hypervisor.
const anOperator, aLink, aGuest = "Operator", "Link", "real guest"

func (h Hypervisor) lacks(need string) bool {
	return need == anOperator && h.Operator == nil || need == aLink && h.Link == nil || need == aGuest && h.SimulatedGuest
}

type testCase struct {
	name  string
	needs string
	run   func(*Rig)
}

func directly(_ *testing.T, d driver.Driver) driver.Driver { return d }

func run(t *testing.T, hypervisor func(*testing.T) Hypervisor, wrap func(*testing.T, driver.Driver) driver.Driver, all []testCase) {
	for _, c := range all {
		t.Run(c.name, func(t *testing.T) {
			h := hypervisor(t)
			if h.lacks(c.needs) {
				t.Log("does not apply: this hypervisor has no", c.needs)
				// Its own checks at the end of the test may count on a driver having been there.
				check.OK(t, h.Open().Close())
				return
			}
			r := NewRig(t, func() driver.Driver { return wrap(t, h.Open()) })
			r.hypervisor = h
			c.run(r)
			if h.Operator != nil && c.needs != anOperator {
				r.nothingIsLeft()
			}
		})
	}
}

// served is a client whose Close also ends the server and the driver behind it.
type served struct {
	*remote.Client

	server *grpc.Server
	behind driver.Driver
}

func (s served) Close() error {
	err := s.Client.Close()
	s.server.Stop()
	return errors.Join(err, s.behind.Close())
}

func overGRPC(t *testing.T, d driver.Driver) driver.Driver {
	listener, server := bufconn.Listen(1<<20), grpc.NewServer(grpc.WaitForHandlers(true))
	remote.Register(server, d)
	go func() { _ = server.Serve(listener) }()
	conn, err := grpc.NewClient("passthrough:///driver", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }))
	check.OK(t, err)
	return served{Client: remote.NewClient(conn), server: server, behind: d}
}
