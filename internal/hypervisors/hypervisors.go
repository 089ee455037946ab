// Package hypervisors is the list of the built-in drivers, for the programs that run them.
package hypervisors

import (
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/firecracker"
	"github.com/drover-vm/drover/internal/driver/kubevirt"
	"github.com/drover-vm/drover/internal/driver/libvirt"
	"github.com/drover-vm/drover/internal/driver/proxmox"
	"github.com/drover-vm/drover/internal/driver/qemu"
	"github.com/drover-vm/drover/internal/driver/vsphere"
	"github.com/drover-vm/drover/internal/image/tiny"
)

// Openers returns drivers that keep their files in dir. own is the cluster that this process is in, or nil.
func Openers(dir datadir.Dir, restrictNetwork bool, own *rest.Config) map[api.ProviderType]driver.Opener {
	cache, data, now := tinyCache(dir), string(dir), clock.RealClock{}
	return map[api.ProviderType]driver.Opener{
		api.ProviderTypeQEMU:        qemu.Opener(qemu.Options{DataDir: data, TinyCache: cache, RestrictNetwork: restrictNetwork, Clock: now}),
		api.ProviderTypeFirecracker: firecracker.Opener(firecracker.Options{DataDir: data, TinyCache: cache, RestrictNetwork: restrictNetwork}),
		api.ProviderTypeLibvirt:     libvirt.Opener(libvirt.Options{DataDir: data, TinyCache: cache, RestrictNetwork: restrictNetwork, Clock: now}),
		api.ProviderTypeVSphere:     vsphere.Opener(vsphere.Options{DataDir: data, TinyCache: cache, Clock: now}),
		api.ProviderTypeProxmox:     proxmox.Opener(proxmox.Options{DataDir: data, TinyCache: cache}),
		api.ProviderTypeKubeVirt:    kubevirt.Opener(kubevirt.Options{DataDir: data, TinyCache: cache, Own: own}),
	}
}

func tinyCache(dir datadir.Dir) string {
	if cache, err := tiny.CacheDir(); err == nil {
		return cache
	}
	return dir.Path("cache", "tiny")
}
