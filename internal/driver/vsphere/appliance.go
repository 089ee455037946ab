package vsphere

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/vmware/govmomi/object"
	"github.com/vmware/govmomi/ovf"
	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/drover-vm/drover/internal/checksum"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	"github.com/drover-vm/drover/internal/driver/vsphere/vim"
	"github.com/drover-vm/drover/internal/image/fetch"
	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const maxDescriptorBytes = 4 << 20

// ownFile is a log or a medium in the VM's own directory, or a datastore on which vCenter chooses a name. Any other name
// could be that of the VM's configuration, to which the guest would then write.
var ownFile = regexp.MustCompile(`(?i)^(\[[^]]*\] ?|[^][/\\]*\.(log|txt|out|iso|flp|img)|)$`)

// appliance is an OVA or OVF on its way from a URL to a host. None of it is written on the manager.
type appliance struct {
	*staging

	client   fetch.Client
	verifier *checksum.Verifier
	// source is the download, and archive reads it if it is an OVA.
	source  io.Reader
	archive *tar.Reader
}

func (a *appliance) invalid(format string, args ...any) error {
	return driver.Errorf(driver.ErrInvalid, "%s cannot be used: %w", urlguard.Redact(a.image.GetDownload().GetUrl()), fmt.Errorf(format, args...))
}

// unreadable blames the content only for what is not the download's own failure.
func (a *appliance) unreadable(err error) error {
	if errors.Is(err, tar.ErrHeader) || errors.Is(err, io.ErrUnexpectedEOF) && !errors.Is(err, driver.ErrUnavailable) {
		return a.invalid("it is not a tar archive, or is cut short")
	}
	return err
}

// importAppliance checks the checksum before it lets vCenter keep anything.
func (d *Driver) importAppliance(ctx context.Context, l *link, work *staging) (string, error) {
	i, made := work.image, d.applianceMark(work.image)
	at, err := d.makeRoom(ctx, l, made, i.GetStorage())
	if err != nil {
		return "", err
	}
	a := &appliance{staging: work, client: fetch.Client{
		Guard: urlguard.Guard{Loopback: i.GetHostAccess()}, Login: i.GetLogin(), Verified: i.GetChecksum() != "",
		Retries: int(i.GetPolicy().GetRetries()), Pause: time.Second, Silence: time.Minute,
	}}
	if a.verifier, err = checksum.NewVerifier(i.GetChecksum()); err != nil {
		return "", a.invalid("%w", err)
	}
	ctx, cancel := within(ctx, i.GetPolicy().GetDownloadTimeoutMs(), "source.http.timeout")
	defer cancel()
	download, err := a.client.Get(ctx, i.GetDownload().GetUrl())
	if err != nil {
		return "", err
	}
	defer func() { _ = download.Close() }()
	a.sent.Store(0)
	a.total.Store(uint64(download.Size))
	a.source = &meter{Reader: io.TeeReader(download, a.verifier), tell: a.sent.Store}

	descriptor, err := a.descriptor()
	if err != nil {
		return "", err
	}
	spec, files, err := a.specify(ctx, l, at, descriptor, &made)
	if err != nil {
		return "", err
	} else if why := vet(spec, d.config.Trusts(i.GetRef().GetNamespace(), i.GetHostAccess())); why != "" {
		return "", a.invalid("%s", why)
	}
	spec.ConfigSpec.Annotation = made.Note()
	vm, err := l.lease(ctx, at, spec, func(send sender) (err error) {
		if err := a.sendFiles(ctx, files, send); err != nil {
			return err
		} else if _, err := io.Copy(io.Discard, a.source); err != nil {
			return err
		} else if made.Digest, err = a.verifier.Verify(); err != nil {
			return a.invalid("%w", err)
		}
		return nil
	})
	if err != nil {
		return "", err
	}
	return made.Image, l.seal(ctx, vm, made)
}

func (a *appliance) descriptor() ([]byte, error) {
	from := a.source
	if a.image.GetFormat() == "ova" {
		a.archive = tar.NewReader(a.source)
		first, err := a.archive.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, a.unreadable(err)
		} else if first == nil || !strings.EqualFold(path.Ext(first.Name), ".ovf") {
			return nil, a.invalid("an OVA begins with its .ovf file")
		}
		from = a.archive
	}
	text, err := io.ReadAll(io.LimitReader(from, maxDescriptorBytes+1))
	if len(text) > maxDescriptorBytes {
		return nil, a.invalid("its OVF descriptor is longer than %d MiB", maxDescriptorBytes>>20)
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), a.unreadable(err)
}

// specify has vCenter read the descriptor, and notes in made what that passes over.
func (a *appliance) specify(ctx context.Context, l *link, at *blueprint.Place, descriptor []byte, made *record.Made) (*types.VirtualMachineImportSpec, []types.OvfFileItem, error) {
	envelope, err := ovf.Unmarshal(bytes.NewReader(descriptor))
	if err != nil || envelope.VirtualSystem == nil && envelope.VirtualSystemCollection == nil {
		return nil, nil, a.invalid("its OVF descriptor is malformed")
	} else if envelope.VirtualSystem == nil {
		return nil, nil, a.invalid("it is a vApp of several VMs, and an image is one")
	}
	for _, file := range envelope.References {
		if !fs.ValidPath(file.Href) || strings.ContainsAny(file.Href, `:\`) {
			return nil, nil, a.invalid("it refers to %.100q, which is outside the package", file.Href)
		} else if file.Compression != nil && *file.Compression != "" || file.ChunkSize != nil {
			return nil, nil, a.invalid("its file %.100q is compressed or split; export it again without that", file.Href)
		}
	}
	params := &types.OvfCreateImportSpecParams{EntityName: made.Name, HostSystem: &at.Host(made.Name).Ref, DiskProvisioning: provisioning(a.image.GetStorage())}
	// The template never runs, and each VM has NICs of its own.
	for _, network := range cmp.Or(envelope.Network, &ovf.NetworkSection{}).Networks {
		if to := at.Network(); to != nil {
			params.NetworkMapping = append(params.NetworkMapping, types.OvfNetworkMapping{Name: network.Name, Network: to.Ref})
		}
	}
	res, err := methods.CreateImportSpec(ctx, l, &types.CreateImportSpec{
		This: *l.ServiceContent.OvfManager, OvfDescriptor: string(descriptor), ResourcePool: at.Pool.Ref, Datastore: at.Datastore.Ref, Cisp: params,
	})
	if err != nil {
		return nil, nil, failed("have vCenter read the appliance", err)
	} else if faults := res.Returnval.Error; len(faults) > 0 {
		return nil, nil, a.invalid("%w", vim.Failure(&faults[0]))
	}
	var dropped []string
	for _, warning := range res.Returnval.Warning {
		dropped = append(dropped, vim.Failure(&warning).Error())
	}
	made.Dropped = fmt.Sprintf("%.600s", strings.Join(dropped, "; "))
	spec, ok := res.Returnval.ImportSpec.(*types.VirtualMachineImportSpec)
	if !ok {
		return nil, nil, a.invalid("vCenter does not read it as one VM")
	}
	return spec, res.Returnval.FileItem, nil
}

// vet names what an appliance must not bring: anything of the host's, and an owner mark. Many have a drive or port
// that vCenter puts on the host's own, which vet leaves unconnected.
func vet(spec *types.VirtualMachineImportSpec, trusted bool) string {
	for _, change := range spec.ConfigSpec.DeviceChange {
		c := change.GetVirtualDeviceConfigSpec()
		remote, device := false, c.Device.GetVirtualDevice()
		switch device.Backing.(type) {
		case *types.VirtualSerialPortURIBackingInfo, types.BaseVirtualDevicePipeBackingInfo:
			remote = true
		case types.BaseVirtualDeviceFileBackingInfo:
			_, isDisk := c.Device.(*types.VirtualDisk)
			remote = !isDisk && !ownFile.MatchString(blueprint.File(c.Device))
		case *types.VirtualEthernetCardNetworkBackingInfo:
		case types.BaseVirtualDeviceDeviceBackingInfo:
			device.Connectable = &types.VirtualDeviceConnectInfo{}
		}
		switch c.Device.(type) {
		case *types.VirtualPCIPassthrough, *types.VirtualSCSIPassthrough, *types.VirtualUSB, *types.VirtualSriovEthernetCard:
			remote = true
		case *types.VirtualDisk:
			if c.FileOperation != types.VirtualDeviceConfigSpecFileOperationCreate || len(blueprint.Chain(c.Device)) > 1 {
				return "one of its disks refers to a parent or to a file of the host; export it without snapshots"
			}
		}
		if remote {
			return fmt.Sprintf("its %s would be connected to something of the host's", object.VirtualDeviceList{}.TypeName(c.Device))
		}
	}
	return blueprint.CheckAppliance(spec.ConfigSpec.ExtraConfig, trusted)
}

func (a *appliance) sendFiles(ctx context.Context, files []types.OvfFileItem, send sender) error {
	put := func(file types.OvfFileItem, content io.Reader, size int64) error {
		buffered := bufio.NewReader(content)
		// Any other kind of VMDK is a text that names files.
		if head, err := buffered.Peek(4); !file.Create && string(head) != "KDMV" {
			if err != nil && !errors.Is(err, io.EOF) {
				return a.unreadable(err)
			}
			return a.invalid("its disk %.100q is not a stream-optimized VMDK", file.Path)
		}
		return a.unreadable(send(file.DeviceId, buffered, size))
	}
	for len(files) > 0 && a.archive != nil {
		entry, err := a.archive.Next()
		if errors.Is(err, io.EOF) {
			return a.invalid("it lacks the file %.100q", files[0].Path)
		} else if err != nil {
			return a.unreadable(err)
		}
		if i := slices.IndexFunc(files, func(f types.OvfFileItem) bool { return f.Path == path.Clean(entry.Name) }); i >= 0 {
			if err := put(files[i], a.archive, entry.Size); err != nil {
				return err
			}
			files = slices.Delete(files, i, i+1)
		}
	}
	for _, file := range files {
		download, err := a.client.Get(ctx, beside(a.image, file.Path))
		if err != nil {
			return err
		}
		before := a.total.Add(uint64(download.Size)) - uint64(download.Size)
		err = put(file, &meter{Reader: download, tell: func(n uint64) { a.sent.Store(before + n) }}, cmp.Or(download.Size, file.Size))
		if _ = download.Close(); err != nil {
			return err
		}
	}
	return nil
}

// beside is for an image whose own URL has been fetched, and so parses.
func beside(i *driverv1.Image, name string) string {
	base, _ := url.Parse(i.GetDownload().GetUrl())
	return base.ResolveReference(&url.URL{Path: name, RawQuery: base.RawQuery}).String()
}
