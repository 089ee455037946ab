package hostnet

import (
	"github.com/drover-vm/drover/internal/hostnet/kernel"
	"github.com/drover-vm/drover/internal/hostnet/netd"
	"github.com/drover-vm/drover/internal/hostnet/port"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Plan is what a port amounts to, and so the measure of whether a field has any effect.
type Plan struct {
	// Kernel has the rules in nft's words, which netd follows too, and what interfaces are made with.
	Kernel string
	// Lease is what DHCP says.
	Lease []byte
	// Forwards are what netd listens for.
	Forwards []*driverv1.PortForward
}

// PlanFor touches nothing.
func PlanFor(p port.Port) Plan { return Plan{kernel.Plan(p), netd.Offer(p), p.Nic.GetForwards()} }
