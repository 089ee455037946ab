package kubevirt

import (
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kv "kubevirt.io/api/core/v1"
	exportv1 "kubevirt.io/api/export/v1"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/transfer"
	"github.com/drover-vm/drover/internal/urlguard"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// exportTime bounds what a crash leaves of an export, and exportStart how long KubeVirt may take to begin serving one.
const exportTime, exportStart = 72 * time.Hour, 10 * time.Minute

// Survey implements driver.Disks.
func (d *Driver) Survey(ctx context.Context, owner *driverv1.Owner, snapshot string) (*driverv1.Portrait, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	v, err := d.find(owner)
	if err != nil {
		return nil, err
	}
	m, devices := v.record.Wanted.Message, v.Spec.Template.Spec.Domain.Devices
	disks, err := driver.DisksAt(v.state, m, snapshot)
	if err != nil {
		return nil, err
	} else if len(disks) == 0 {
		return nil, driver.Errorf(driver.ErrUnsupported, "Drover did not take the snapshot, and does not know its disks")
	}
	device := func(volume *driverv1.Volume) kv.Disk {
		return append(slices.DeleteFunc(slices.Clone(devices.Disks), func(disk kv.Disk) bool { return disk.Name != v.record.DiskName(volume) }), kv.Disk{})[0]
	}
	p, err := driver.Portray(m, disks, func(wanted *driverv1.Volume, found *driverv1.SourceDisk) error {
		found.Id, found.Format, found.SizeBytes, found.Serial = d.namespace+"/"+v.record.PVC(wanted), "raw", d.mostBytes(v, wanted), device(wanted).Serial
		if d.world().Find(v.record.PVC(wanted)).PVC == nil && v.state.GetLost() == "" {
			return driver.Errorf(driver.ErrUnavailable, "CDI has yet to make the volume %s", found.GetId())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	p.Virtio = cmp.Or(device(disks[0]).Disk, &kv.DiskTarget{}).Bus != kv.DiskBusSATA
	p.Transport, p.NoChanges = "VirtualMachineExport", "KubeVirt does not tell them"
	if err := d.mayExport(ctx); errors.Is(err, driver.ErrUnavailable) {
		return nil, err
	} else if err != nil {
		p.Obstacles = []string{err.Error()}
	}
	return p, nil
}

// mostBytes is what a volume could hold. Only an export tells how much of that the guest sees, and the rest reads as blank.
func (d *Driver) mostBytes(v *vm, wanted *driverv1.Volume) uint64 {
	found := d.world().Find(v.record.PVC(wanted))
	size, _ := found.Size()
	if found.PVC != nil {
		size = max(size, uint64(found.PVC.Status.Capacity.Storage().Value()))
	}
	return (max(size, wanted.GetSizeBytes()) + 511) &^ 511
}

func (d *Driver) mayExport(ctx context.Context) error {
	err := d.list(ctx, &exportv1.VirtualMachineExportList{}, client.InNamespace(d.namespace), client.Limit(1))
	if apierrors.IsNotFound(err) || errors.Is(err, driver.ErrUnauthorized) {
		return fmt.Errorf("%s; turn KubeVirt's feature gate VMExport on, and let the Provider's account manage virtualmachineexports", err.Error())
	}
	return err
}

// Intake implements driver.Disks.
func (d *Driver) Intake(ctx context.Context) (*driverv1.Intake, error) {
	intake := d.Spooled("CDI upload", "raw")
	if err := d.mayExport(ctx); errors.Is(err, driver.ErrUnavailable) {
		return nil, err
	} else if err != nil {
		intake.Unreadable = []string{err.Error()}
	}
	return intake, nil
}

// Land implements driver.Disks.
func (d *Driver) Land(ctx context.Context, refs []*driverv1.DiskRef) ([]string, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	}
	return d.Mirror.Land(ctx, refs)
}

// export is a VirtualMachineExport that is ready.
type export struct {
	name, token string
	link        *exportv1.VirtualMachineExportLink
}

func (d *Driver) openDisk(ctx context.Context, ref *driverv1.DiskRef, since string) (transfer.Disk, error) {
	if err := d.ready(ctx); err != nil {
		return nil, err
	} else if since != "" {
		return nil, driver.Errorf(driver.ErrUnsupported, "KubeVirt does not tell a disk's changes")
	}
	v, err := d.find(ref.GetOwner())
	if err != nil {
		return nil, err
	}
	wanted, err := driver.Readable(v.state, v.record.Wanted.Message, ref)
	if err != nil {
		return nil, err
	}
	source := vmRef(v.Name)
	if ref.GetSnapshot() != "" {
		source = corev1.TypedLocalObjectReference{APIGroup: &snapshotv1.SchemeGroupVersion.Group, Kind: "VirtualMachineSnapshot", Name: v.whole(ref.GetSnapshot()).Name}
	}
	name := fmt.Sprintf("drover-%.16s", driver.Derive(v.owner, "export/"+ref.GetSnapshot()))
	return transfer.Stream{Size: d.mostBytes(v, wanted), Read: func(give func(uint64, []byte) error) error {
		open := func() (*export, func(), error) { return d.export(ctx, v, name, source) }
		return d.exports.Use(ctx, name, open, func(e *export) error {
			return d.download(ctx, e, v.record.PVC(wanted), v.record.DiskName(wanted), give)
		})
	}}, nil
}

// export takes up one that a crash has left.
func (d *Driver) export(ctx context.Context, v *vm, name string, source corev1.TypedLocalObjectReference) (*export, func(), error) {
	object := &exportv1.VirtualMachineExport{
		ObjectMeta: metav1.ObjectMeta{Name: name, OwnerReferences: v.asOwner()},
		Spec:       exportv1.VirtualMachineExportSpec{Source: source, TTLDuration: &metav1.Duration{Duration: exportTime}},
	}
	if err := d.create(ctx, object); err != nil && !errors.Is(err, errStale) {
		return nil, nil, err
	}
	end := func() { d.discard(ctx, object) }
	starting, cancel := context.WithTimeout(ctx, exportStart)
	defer cancel()
	err := d.poll(starting, object, func() bool {
		return object.Status != nil && object.Status.Phase == exportv1.Ready && object.Status.Links != nil
	})
	if err != nil && starting.Err() != nil {
		err = fmt.Errorf("KubeVirt has not served the VirtualMachineExport %s within %s", name, exportStart)
	}
	var secret corev1.Secret
	if err == nil {
		err = d.read(ctx, d.namespace, *cmp.Or(object.Status.TokenSecretRef, &name), &secret)
	}
	if err != nil {
		end()
		return nil, nil, err
	}
	return &export{name, string(secret.Data["token"]), cmp.Or(object.Status.Links.External, object.Status.Links.Internal, &exportv1.VirtualMachineExportLink{})}, end, nil
}

// download takes the gzip form, in which blank space is small and a break cannot pass for the end. KubeVirt's releases
// differ in what they call a volume.
func (d *Driver) download(ctx context.Context, e *export, pvc, diskName string, give func(uint64, []byte) error) error {
	var address string
	for _, volume := range e.link.Volumes {
		for _, format := range volume.Formats {
			if format.Format == exportv1.KubeVirtGz && slices.Contains([]string{pvc, e.name + "-" + pvc, diskName}, volume.Name) {
				address = format.Url
			}
		}
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil || !strings.HasPrefix(address, "https://") {
		return fmt.Errorf("KubeVirt's export does not offer the volume %s", pvc)
	}
	config, guard := d.config, urlguard.Guard{Loopback: d.config.HostAccess}
	if e.link.Cert != "" {
		config.CA = slices.Concat(config.CA, []byte("\n"+e.link.Cert))
	}
	tls, err := config.TLS()
	if err != nil {
		return err
	}
	request.Header.Set("x-kubevirt-export-token", e.token)
	request.Header.Set("Accept-Encoding", "identity")
	response, err := (&http.Client{Transport: guard.Transport(tls), CheckRedirect: guard.CheckRedirect}).Do(request)
	if err != nil {
		return driver.Unreachable(request.URL.Host, urlguard.Cause(err))
	}
	defer func() { _ = response.Body.Close() }()
	content, err := gzip.NewReader(response.Body)
	if response.StatusCode != http.StatusOK || err != nil {
		return driver.Errorf(driver.ErrUnavailable, "KubeVirt's export answers with %s, and no disk", response.Status)
	}
	return transfer.ScanRaw(content, give)
}
