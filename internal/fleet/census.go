// Package fleet plans the move of many VMs: it proposes a MigrationPlan, judges one, and says what each wave does next.
// It is pure.
package fleet

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/preflight"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// DefaultNetwork stands for that of a NIC which names none.
const DefaultNetwork = "(default)"

// Census is what is known of two Providers.
type Census struct {
	VMs    []VM   `json:"vms"`
	Target Target `json:"target"`
}

// VM is one of the source's, with or without an object.
type VM struct {
	// Name is its object's, or the one that adoption would give it.
	Name  string `json:"name"`
	ID    string `json:"id"`
	Title string `json:"title"`
	// Obstacle is why it can have no object.
	Obstacle string `json:"obstacle,omitempty"`
	Adopted  bool   `json:"adopted,omitempty"`
	Running  bool   `json:"running,omitempty"`
	Host     string `json:"host,omitempty"`
	// Datastores has that of the boot disk first.
	Datastores []string                          `json:"datastores,omitempty"`
	Snapshots  int                               `json:"snapshots,omitempty"`
	NICs       []NIC                             `json:"nics,omitempty"`
	Portrait   driver.Stored[*driverv1.Portrait] `json:"portrait"`
}

// NIC is one of a VM's. It has addresses only if they are static.
type NIC struct {
	api.StaticNIC

	Name    string `json:"name"`
	Network string `json:"network"`
	VLAN    int32  `json:"vlan,omitempty"`
}

// Target is the Provider that VMs go to.
type Target struct {
	Type       api.ProviderType                `json:"type"`
	Info       driver.Stored[*driverv1.Info]   `json:"info"`
	Intake     driver.Stored[*driverv1.Intake] `json:"intake"`
	Adaptation preflight.Adaptation            `json:"adaptation"`
	// Attachments has the VLAN of each VMNetworkAttachment that it could use, or zero.
	Attachments map[string]int32 `json:"attachments,omitempty"`
}

// Bytes is about how much it has to move. A disk of which that is not known counts as full.
func (v VM) Bytes() (bytes int64) {
	for _, disk := range v.Portrait.Message.GetDisks() {
		bytes += int64(cmp.Or(disk.GetDataBytes(), disk.GetSizeBytes()))
	}
	return bytes
}

// Fingerprint is part of the stored format. It stays the same when the VM is adopted.
func (v VM) Fingerprint() string {
	parts := []string{fmt.Sprint(v.Portrait.Message.GetPlatform().GetUefi())}
	for _, disk := range v.Portrait.Message.GetDisks() {
		parts = append(parts, fmt.Sprint(disk.GetSizeBytes()))
	}
	for _, nic := range v.NICs {
		parts = append(parts, strings.ToLower(nic.MAC), nic.Network)
	}
	return fmt.Sprintf("%.6x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// ByID finds VMs.
func (c Census) ByID() map[string]VM {
	all := map[string]VM{}
	for _, vm := range c.VMs {
		all[vm.ID] = vm
	}
	return all
}

// bridges are those that every host of the target has.
func (t Target) bridges() (names []string) {
	for i, host := range t.Info.Message.GetHosts() {
		if i == 0 {
			names = slices.Clone(host.GetNetworks())
		}
		names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(host.GetNetworks(), name) })
	}
	return names
}

func (t Target) datastores() (names []string) {
	for _, store := range t.Info.Message.GetDatastores() {
		if store.GetClosed() == "" {
			names = append(names, store.GetName())
		}
	}
	return names
}
