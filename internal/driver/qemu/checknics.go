package qemu

import (
	"fmt"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/hostnet"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

func (c checker) nics(m *driverv1.Machine) {
	seen := map[string]bool{}
	for i, nic := range m.GetNics() {
		field := fmt.Sprintf("nics[%d]", i)
		c.card(field, m, nic)
		hardware.InspectForwards(c.Checker, field, m, nic, seen)
	}
}

func (c checker) card(field string, m *driverv1.Machine, nic *driverv1.Nic) {
	p, tuning, virtio := portOf(m, nic, 0, false), nic.GetTuning(), nicModel(m, nic) == virtioNIC
	if nic.GetNetwork().GetExisting() != "" {
		c.RefuseIf(true, field+".network.existing", "this Provider has no libvirt; name a bridge, or leave the network to Drover")
		return
	}
	findings := hostnet.Inspect(p)
	c.Refusals, c.Hints = append(c.Refusals, driver.Within(field, findings.GetRefusals())...), append(c.Hints, driver.Within(field, findings.GetHints())...)
	c.RefuseIf(nicModel(m, nic) == "", field+".model", "QEMU has no such NIC")
	c.RefuseIf(nic.GetNetwork() == nil && nic.GetPolicy() != nil, field+".policy", "only a named network has one")
	c.RefuseIf(nic.GetFilter() != nil, field+".filter", "only libvirt has named filters; use spec.security.firewall")
	hardware.InspectTuning(c.Checker, field, tuning, virtio)
	c.HintIf(tuning.GetQueues() > 1 && p.Nic.GetTuning().GetQueues() == 0, field+".tuning.queues", "only a virtio NIC on a network of the host's kernel has more than one")
}

// checkNetworks finds what this host lacks.
func (d *Driver) checkNetworks(c checker, m *driverv1.Machine) {
	for i, nic := range m.GetNics() {
		field, p := fmt.Sprintf("nics[%d]", i), portOf(m, nic, 0, d.options.RestrictNetwork)
		if d.options.RestrictNetwork && (p.Network().GetType() != port.Isolated || p.Network().GetTunnel() != nil) {
			c.RefuseIf(true, field+".network.type", "Drover runs with --restrict-network, which leaves guests no way out; use a nat or isolated network without encryption")
		} else {
			c.Refusals = append(c.Refusals, driver.Within(field, d.network.Check(p))...)
		}
	}
}
