package drivertest

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

// Rig is a driver under test. At the end of the test it deletes every VM, and checks that they are gone.
type Rig struct {
	*testing.T
	driver.Driver

	open       func() driver.Driver
	hypervisor Hypervisor
	// image is what a new Machine boots.
	image, imageName string
	// scribbles counts those so far, so that no two are alike.
	scribbles int
	// claims are deleted after the VMs.
	claims []*driverv1.Owner
}

// NewRig opens a driver, and prepares tiny on it.
func NewRig(t *testing.T, open func() driver.Driver) *Rig {
	r := &Rig{T: t, Driver: open(), open: open, imageName: "default/tiny"}
	t.Cleanup(func() {
		r.deleteAll()
		check.OK(t, r.Close())
	})
	r.image = r.Prepare(&driverv1.Image{Ref: &driverv1.ImageRef{Namespace: "default", Name: "tiny"}, Source: &driverv1.Image_Builtin{Builtin: "tiny"}})
	return r
}

func (r *Rig) deleteAll() {
	ctx := context.WithoutCancel(r.Context())
	for _, state := range check.Must(r.List(ctx))(r) {
		check.Must(r.Finish(func() (*driverv1.State, error) { return nil, r.Delete(ctx, state.GetOwner()) }))(r)
	}
	check.Equal(r, len(check.Must(r.List(ctx))(r)), 0)
	for _, claim := range r.claims {
		check.OK(r, r.dropClaim(ctx, claim))
	}
	r.claims = nil
}

func (r *Rig) nothingIsLeft() {
	r.Helper()
	r.deleteAll()
	left := r.hypervisor.Operator.Leftovers()
	check.That(r, len(left) == 0, "the hypervisor still has %q", left)
}

// Can says whether the driver declares a capability.
func (r *Rig) Can(capability driverv1.Capability) bool {
	return slices.Contains(check.Must(r.Describe(r.Context()))(r).GetCapabilities(), capability)
}

// Images is the driver's image service.
func (r *Rig) Images() driver.Images { return check.Must(driver.Service[driver.Images](r.Driver))(r) }

// Prepare returns an image's ID.
func (r *Rig) Prepare(image *driverv1.Image) (id string) {
	r.Helper()
	check.Eventually(r, "the image", func() (bool, any) {
		state := check.Must(r.Images().PrepareImage(r.Context(), image))(r)
		id = state.GetId()
		return id != "", state
	})
	return id
}

// Upload returns the ID of a raw image with this content.
func (r *Rig) Upload(name string, content []byte) string {
	r.Helper()
	image := Upload(name, content)
	check.OK(r, r.Images().UploadImage(r.Context(), image, bytes.NewReader(content)))
	return r.Prepare(image)
}

// Upload describes a raw image with this content.
func Upload(name string, content []byte) *driverv1.Image {
	return &driverv1.Image{
		Ref: &driverv1.ImageRef{Namespace: "default", Name: name}, Source: &driverv1.Image_Upload{Upload: &driverv1.ImageUpload{}},
		Format: "raw", Checksum: fmt.Sprintf("sha256:%x", sha256.Sum256(content)),
	}
}

// Reopen is a restart of the driver's process. meanwhile runs while there is no driver.
func (r *Rig) Reopen(meanwhile ...func()) {
	check.OK(r, r.Close())
	for _, do := range meanwhile {
		do()
	}
	r.Driver = r.open()
}

// Machine returns a new Machine that boots tiny.
func (r *Rig) Machine(namespace, name string) *driverv1.Machine {
	owner := &driverv1.Owner{Id: uuid.NewString(), Namespace: namespace, Name: name}
	return &driverv1.Machine{
		Owner: owner, DisplayName: name + "." + namespace, Cpus: 1, MemoryMib: 256,
		Disks:     []*driverv1.Volume{{Id: driver.Derive(owner, "boot"), ImageId: r.image, ImageName: r.imageName}},
		Nics:      []*driverv1.Nic{{Name: "default", Mac: "52:54:00:12:34:56"}},
		CloudInit: &driverv1.CloudInit{MetaData: []byte("instance-id: " + owner.GetId() + "\nlocal-hostname: guest\n")},
	}
}

// AddDisk gives m a blank data disk.
func AddDisk(m *driverv1.Machine, name string, size uint64) {
	m.Disks = append(m.Disks, &driverv1.Volume{Id: driver.Derive(m.GetOwner(), name), Name: name, SizeBytes: size})
}

// Submit applies a copy of m, so that the test may go on editing it.
func (r *Rig) Submit(m *driverv1.Machine, ifAbsent driverv1.IfAbsent) (*driverv1.State, error) {
	return r.Apply(r.Context(), proto.CloneOf(m), ifAbsent)
}

// Create makes m, and leaves it off.
func (r *Rig) Create(m *driverv1.Machine) *driverv1.State {
	r.Helper()
	return check.Must(r.Finish(func() (*driverv1.State, error) { return r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE) }))(r)
}

// Launch makes m and starts it.
func (r *Rig) Launch(m *driverv1.Machine) *driverv1.State {
	r.Helper()
	return check.Must(r.Finish(func() (*driverv1.State, error) { return r.Submit(m, driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START) }))(r)
}

// Update applies m to its existing VM.
func (r *Rig) Update(m *driverv1.Machine) *driverv1.State {
	r.Helper()
	return check.Must(r.Finish(func() (*driverv1.State, error) { return r.Submit(m, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED) }))(r)
}

// Start powers m on.
func (r *Rig) Start(m *driverv1.Machine) *driverv1.State {
	r.Helper()
	return check.Must(r.Finish(func() (*driverv1.State, error) {
		return r.SetPower(r.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)
	}))(r)
}

// Stop cuts m's power.
func (r *Rig) Stop(m *driverv1.Machine) *driverv1.State {
	r.Helper()
	return check.Must(r.Finish(func() (*driverv1.State, error) {
		return r.SetPower(r.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_STOP)
	}))(r)
}

// State returns m's state.
func (r *Rig) State(m *driverv1.Machine) *driverv1.State {
	r.Helper()
	return check.Must(r.Get(r.Context(), m.GetOwner()))(r)
}

// Await returns the first state of m that the watch gives and wanted accepts. It never asks, so it proves the event.
func (r *Rig) Await(m *driverv1.Machine, what string, wanted func(*driverv1.State) bool) *driverv1.State {
	r.Helper()
	events := r.Events()
	var last *driverv1.State
	check.Eventually(r, what, func() (bool, any) {
		for _, event := range events() {
			if proto.Equal(event.GetChanged().GetOwner(), m.GetOwner()) {
				if last = event.GetChanged(); wanted(last) {
					return true, nil
				}
			}
		}
		return false, last
	})
	return last
}

// AwaitGuest waits until m's guest answers and has an address.
func (r *Rig) AwaitGuest(m *driverv1.Machine) *driverv1.State {
	r.Helper()
	return r.Await(m, "the guest", func(s *driverv1.State) bool { return s.GetGuestReady() && len(s.GetAddresses()) > 0 })
}

// Events starts a watch, and returns a function that gives all that it has sent so far.
func (r *Rig) Events() func() []*driverv1.Event {
	var (
		mu     sync.Mutex
		events []*driverv1.Event
	)
	go func(d driver.Driver) {
		_ = d.Watch(r.Context(), func(event *driverv1.Event) error {
			mu.Lock()
			defer mu.Unlock()
			events = append(events, event)
			return nil
		})
	}(r.Driver)
	return func() []*driverv1.Event {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(events)
	}
}

// Exec runs a command in m's guest.
func (r *Rig) Exec(m *driverv1.Machine, stdin string, command ...string) (stdout, stderr string, code int, err error) {
	r.Helper()
	guest := check.Must(driver.Service[driver.Guest](r.Driver))(r)
	var out, errOut strings.Builder
	code, err = guest.Exec(r.Context(), m.GetOwner(), command, driver.Streams{In: strings.NewReader(stdin), Out: &out, Err: &errOut})
	return out.String(), errOut.String(), code, err
}

// Shell runs a script in m's guest that must succeed, and returns its output without the last newline.
func (r *Rig) Shell(m *driverv1.Machine, script string) string {
	r.Helper()
	stdout, stderr, code, err := r.Exec(m, "", "sh", "-ec", script)
	check.That(r, err == nil && code == 0, "%q gave %d, %v: %s%s", script, code, err, stdout, stderr)
	return strings.TrimSuffix(stdout, "\n")
}

// AwaitShell waits until a script in m's guest prints want.
func (r *Rig) AwaitShell(m *driverv1.Machine, script, want string) {
	r.Helper()
	check.Eventually(r, fmt.Sprintf("%q from %q", want, script), func() (bool, any) {
		stdout, stderr, _, err := r.Exec(m, "", "sh", "-c", script)
		return strings.TrimSuffix(stdout, "\n") == want, []any{stdout, stderr, err}
	})
}
