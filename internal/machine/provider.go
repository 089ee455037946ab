package machine

import (
	"strings"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Accelerators pairs the API's explicit accelerators with a driver's.
var Accelerators = map[api.Accelerator]driverv1.Accelerator{
	api.AcceleratorKVM:       driverv1.Accelerator_ACCELERATOR_KVM,
	api.AcceleratorEmulation: driverv1.Accelerator_ACCELERATOR_EMULATION,
}

// Config returns what a Provider tells its driver.
func Config(provider *api.Provider, home string) (driver.Config, Refusals) {
	refusals := pendingInProvider(&provider.Spec)
	if provider.Spec.Type == api.ProviderTypeQEMU && provider.Namespace != home {
		refusals.add(Unsupported, "spec.type", "a qemu Provider acts on the manager's own host, so it must be in the namespace %s", home)
	}
	var devices []driver.HostDevice
	for _, d := range provider.Spec.HostDevices {
		pci := strings.ToLower(d.PCI)
		if strings.Count(pci, ":") == 1 {
			pci = "0000:" + pci
		}
		devices = append(devices, driver.HostDevice{
			Name: d.Name, PCI: pci, USB: strings.ToLower(d.USB), Disk: d.Disk, Namespaces: append([]string{provider.Namespace}, d.Namespaces...),
		})
	}
	return driver.Config{
		HostDevices:  devices,
		Name:         provider.Name,
		Accelerator:  Accelerators[provider.Spec.Accelerator],
		AllowedPaths: provider.Spec.AllowedPaths,
	}, refusals
}
