//go:build bench

package bench_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/vim25/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

const (
	fleet = 200
	// vSphereIdleTime spans two probes.
	vSphereIdleTime = 65 * time.Second
)

var vCenterTemplate = testenv.Object("VMImage", "template", "source: {vsphere: {templateName: "+vcenter.Template+"}}")

func fleetVM(name string) *api.VirtualMachine { return newVM("default", name, "vcenter", "template") }

// vSphereSite is a new standalone with a new simulated vCenter.
type vSphereSite struct {
	*testenv.Standalone

	v *vcenter.VCenter
}

func newVSphereSite(t *testing.T) vSphereSite {
	s := testenv.Up(t)
	site := vSphereSite{s, s.AddVCenter()}
	s.Apply(vCenterTemplate)
	time.Sleep(settleTime)
	return site
}

// create returns once a watch has shown all the VMs Ready.
func (s vSphereSite) create(prefix string, count int) (seconds float64) {
	c := s.Client()
	return burst(s, c, 1, count, func(i int) *api.VirtualMachine { return fleetVM(fmt.Sprint(prefix, i)) }, creating(c))
}

// requestsIn counts those that the vCenter gets from the start of do to the end of a pause after it.
func (s vSphereSite) requestsIn(do func(), pause time.Duration) float64 {
	s.v.Forget()
	do()
	time.Sleep(pause)
	return float64(len(s.v.Requests()))
}

// bareLoop clones and starts VMs one after another, with the four writes that a controller's VM takes at least.
func bareLoop(t *testing.T) (seconds float64) {
	v := check.Must(vcenter.Start())(t)
	defer v.Close()
	check.Must(testenv.WithAPIServer(func(config *rest.Config) int {
		c, ctx := testenv.Client(t, config), t.Context()
		template, folder, pool := v.TemplateLocation()
		time.Sleep(settleTime)
		seconds = timed(func() {
			for i := range fleet {
				vm := fleetVM(fmt.Sprint("vm-", i))
				check.OK(t, c.Create(ctx, vm))
				vm.Annotations = map[string]string{api.AnnotationID: vm.Name}
				check.OK(t, c.Update(ctx, vm))
				cloning := check.Must(object.NewVirtualMachine(v.Client.Client, template).Clone(ctx, object.NewFolder(v.Client.Client, folder), vm.Name,
					types.VirtualMachineCloneSpec{Location: types.VirtualMachineRelocateSpec{Pool: &pool}}))(t)
				clone := check.Must(cloning.WaitForResult(ctx))(t).Result.(types.ManagedObjectReference)
				vm.Status.ID = clone.Value
				check.OK(t, c.Status().Update(ctx, vm))
				check.OK(t, check.Must(object.NewVirtualMachine(v.Client.Client, clone).PowerOn(ctx))(t).Wait(ctx))
				vm.Status.PowerState = api.PowerStateOn
				check.OK(t, c.Status().Update(ctx, vm))
			}
		})
		return 0
	}))(t)
	return seconds
}

func TestVSphere(t *testing.T) {
	compare(fmt.Sprint(fleet, " VMs Ready on vSphere / a bare loop"), 1.5, 5, func() (seconds float64) {
		t.Run("fleet", func(t *testing.T) { seconds = newVSphereSite(t).create("vm-", fleet) })
		return seconds
	}, func() float64 { return bareLoop(t) })

	s := newVSphereSite(t)
	var alone []float64
	for i := range creates + 1 {
		alone = append(alone, s.requestsIn(func() { s.create(fmt.Sprint("alone-", i, "-"), 1) }, time.Second))
	}
	few := s.requestsIn(func() {}, vSphereIdleTime)
	together := s.requestsIn(func() { s.create("vm-", fleet) }, settleTime)
	many := s.requestsIn(func() {}, vSphereIdleTime)
	row("vSphere requests for one create", median(alone), 6, fmt.Sprintf("median of %v, with the long polls", alone))
	row("vSphere requests for each create of a burst", together/fleet, 6, fmt.Sprintf("%g for %d VMs", together, fleet))
	row("Idle vSphere requests with 211 VMs / with 11", many/few, 1.5, fmt.Sprintf("%g against %g in %s", many, few, vSphereIdleTime))

	before := s.Await("vm-0", "its state", func(*api.VirtualMachine) bool { return true }).Status
	c, vm := s.Client(), &api.VirtualMachine{}
	restored := timed(func() {
		s.v.Operator(t).SetPower(before.ID, false)
		check.Eventually(t, "another boot", func() (bool, any) {
			check.OK(t, c.Get(t.Context(), client.ObjectKey{Namespace: "default", Name: "vm-0"}, vm))
			return vm.Status.BootID != "" && vm.Status.BootID != before.BootID, vm.Status
		})
	})
	row("Undoing a power-off / the probe's interval", restored/30, 0.1, fmt.Sprintf("%.2f s", restored))
}
