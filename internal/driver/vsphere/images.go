package vsphere

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/vsphere/blueprint"
	"github.com/drover-vm/drover/internal/driver/vsphere/inventory"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// templateID starts the ImageState.id of a template that is someone else's, and its managed object ID follows.
const templateID = "template:"

// template returns what VMs of an image are cloned from, or nil.
func (d *Driver) template(id string) *inventory.VM {
	if ref, theirs := strings.CutPrefix(id, templateID); theirs {
		if vm := d.cache.VM(ref); vm != nil && vm.Template && vm.Readable() {
			return vm
		}
		return nil
	}
	for _, vm := range d.made() {
		if vm.Made.Image == id && vm.Template && vm.Readable() {
			return vm
		}
	}
	return nil
}

// made returns the Provider's own templates. One that is still a VM is not finished.
func (d *Driver) made() []*inventory.VM {
	return slices.DeleteFunc(d.cache.Templates(), func(vm *inventory.VM) bool { return !vm.Made.By(blueprint.Provider(d.config), vm.Name) })
}

func isPackage(i *driverv1.Image) bool { return i.GetFormat() == "ova" || i.GetFormat() == "ovf" }

// isAppliance says that vCenter reads the package itself, and so keeps all its disks and hardware.
func isAppliance(i *driverv1.Image) bool {
	return isPackage(i) && i.GetDownload() != nil && i.GetDownload().GetChecksumListUrl() == ""
}

// InspectImage finds what cannot be done for an image on any vCenter.
func InspectImage(i *driverv1.Image) *driverv1.Findings {
	c, storage := driver.NewChecker(), i.GetStorage()
	other := storage.GetFormat() != "" && storage.GetFormat() != "vmdk"
	c.HintIf(other && storage.GetFormatIsHint(), "storage.format", "vSphere keeps disks as vmdk")
	c.RefuseIf(other && !storage.GetFormatIsHint(), "storage.format", "vSphere keeps disks as vmdk")
	c.HintIf(storage.GetCompress(), "storage.compress", "compression is a property of the datastore")
	c.RefuseIf(!slices.Contains([]string{"", "metadata", "falloc", "full"}, storage.GetPreallocation()), "storage.preallocation", "give metadata, falloc or full")
	c.HintIf(storage.GetPreallocation() == "metadata", "storage.preallocation", "a disk is thin, thick (falloc) or eager-zeroed (full)")
	c.HintIf(isPackage(i) && !isAppliance(i), "format",
		"only the disk is taken from this package, and not its blank disks, firmware, controllers or properties; to keep those, give its URL in source.vsphere.ovaURL")
	c.RefuseIf(isAppliance(i) && i.GetFormat() == "ovf" && i.GetChecksum() != "", "checksum", "it would not cover the disks, which are other files; use an OVA")
	c.HintIf(isAppliance(i) && i.GetPolicy().GetOnlyIfChanged(), "policy.only_if_changed", "an appliance is imported again as a whole")
	c.RefuseIf((i.GetTemplate() != nil || i.GetLibraryItem() != nil) && i.GetChecksum() != "", "checksum", "only a file can be checked")
	if i.GetTemplate() != nil {
		const inPlace = "a template is used where it is, and as it is"
		c.HintIf(storage.GetPool() != "", "storage.pool", inPlace)
		c.HintIf(storage.GetFolder() != "", "storage.folder", inPlace)
		c.HintIf(storage.GetPreallocation() == "falloc" || storage.GetPreallocation() == "full", "storage.preallocation", inPlace)
	}
	return c.Findings
}

func allocationFor(storage *driverv1.ImageStorage) driverv1.Allocation {
	return map[string]driverv1.Allocation{
		"falloc": driverv1.Allocation_ALLOCATION_RESERVED, "full": driverv1.Allocation_ALLOCATION_ZEROED,
	}[storage.GetPreallocation()]
}

// refusal is an error that PrepareImage turns into findings.
type refusal struct{ *driverv1.Findings }

func (r refusal) Error() string { return driver.Refuse(r.Findings).Error() }

func refuse(field, format string, args ...any) error {
	return refusal{&driverv1.Findings{Refusals: []*driverv1.Finding{driver.Finding(field, format, args...)}}}
}

// PrepareImage implements driver.Images.
func (d *Driver) PrepareImage(ctx context.Context, i *driverv1.Image) (state *driverv1.ImageState, _ error) {
	findings := InspectImage(i)
	if len(findings.GetRefusals()) > 0 {
		return &driverv1.ImageState{Findings: findings}, nil
	}
	l, err := d.linked(ctx)
	if err != nil {
		return nil, err
	}
	// This comes before the look, so that no change falls between the two.
	d.shown.waiting.Store(driver.ImageKey(i.GetRef()), i.GetRef())
	switch {
	case i.GetTemplate() != nil:
		state, err = d.findTemplate(l, i)
	case i.GetLibraryItem() != nil, isAppliance(i):
		state, err = d.stage(l, i)
	default:
		if state, err = d.mirror.PrepareImage(ctx, d.forStore(i)); state.GetId() != "" && d.template(state.GetId()) != nil {
			state.Format = formatOf(d.template(state.GetId()))
		}
	}
	if refused := (refusal{}); errors.As(err, &refused) {
		return &driverv1.ImageState{Findings: refused.Findings}, nil
	} else if err != nil {
		return nil, err
	}
	findings.Hints = append(findings.Hints, state.GetFindings().GetHints()...)
	state.Findings = findings
	return state, nil
}

// forStore keeps vCenter's storage settings from shaping the copy on the manager, where a thick one would fill the disk.
func (d *Driver) forStore(i *driverv1.Image) *driverv1.Image {
	d.stagings.storage.Store(driver.ImageKey(i.GetRef()), i.GetStorage())
	i = proto.CloneOf(i)
	i.Storage = nil
	return i
}

func formatOf(template *inventory.VM) string {
	if template.Made != nil && template.Made.ISO {
		return "iso"
	}
	return "vmdk"
}

func imageState(l *link, id string, template *inventory.VM) *driverv1.ImageState {
	state := &driverv1.ImageState{Id: id, Format: formatOf(template), Path: l.Site().Path(template.Parent, template.Name)}
	if disks := blueprint.Disks(template.Devices); len(disks) > 0 {
		state.SizeBytes = blueprint.Size(disks[0])
	}
	if made := template.Made; made != nil && made.Image == id {
		c := driver.NewChecker()
		c.HintIf(made.Dropped != "", "format", "vCenter has left out of the appliance: %s", made.Dropped)
		state.Digest, state.Findings = made.Digest, c.Findings
	}
	return state
}

// foreignTo says why a template is not for a namespace to use, or nothing.
func foreignTo(namespace string, template *inventory.VM) string {
	switch {
	case template.Made != nil:
		return "is Drover's copy of a VMImage; refer to that VMImage"
	case template.Damage != nil && template.Owner == nil, template.Owner != nil && template.Owner.GetNamespace() != namespace:
		return "was made from another namespace's VM; to share it, remove its advanced setting drover.owner"
	}
	return ""
}

// findTemplate takes no VM: that would give a copy of anyone's disks to anyone who knows its name.
func (d *Driver) findTemplate(l *link, i *driverv1.Image) (*driverv1.ImageState, error) {
	site, name, namespace := l.Site(), i.GetTemplate().GetName(), i.GetRef().GetNamespace()
	var (
		found         []*inventory.VM
		usable, paths []string
	)
	for _, vm := range l.Templates() {
		if vm.Template && site.Answers(vm.Parent, vm.Name, name) {
			found, paths = append(found, vm), append(paths, site.Path(vm.Parent, vm.Name))
		} else if vm.Template && foreignTo(namespace, vm) == "" {
			usable = append(usable, vm.Name)
		}
	}
	// Datacenters often have a copy each.
	if near := slices.DeleteFunc(slices.Clone(found), func(vm *inventory.VM) bool { return !site.In(d.config.Defaults.Datacenter, vm.Parent) }); len(near) == 1 {
		found = near
	}
	switch {
	case len(found) > 1:
		return nil, refuse("template", "more than one template is named %.200q; give one of the paths %s", name, driver.Listing(paths))
	case len(found) == 0 && len(l.Named(name)) > 0 && !l.Named(name)[0].Template:
		return nil, refuse("template", "%.200q is a VM; convert it to a template in vCenter", name)
	case len(found) == 0:
		return nil, refuse("template", "%s", driver.NoSuch("template", name, usable))
	case foreignTo(namespace, found[0]) != "":
		return nil, refuse("template", "the template %.200q %s", name, foreignTo(namespace, found[0]))
	case !found[0].Readable():
		return nil, driver.Errorf(driver.ErrUnavailable, "vCenter shows the template %.200q as %s", name, found[0].Connection)
	}
	return imageState(l, templateID+found[0].Ref.Value, found[0]), nil
}

// UploadImage implements driver.Images. The next PrepareImage sends it on to vCenter.
func (d *Driver) UploadImage(ctx context.Context, i *driverv1.Image, content io.Reader) error {
	if err := driver.Refuse(InspectImage(i)); err != nil {
		return err
	}
	return d.mirror.UploadImage(ctx, d.forStore(i), content)
}

// ListImages implements driver.Images.
func (d *Driver) ListImages(ctx context.Context) ([]*driverv1.ImageRef, error) {
	if _, err := d.linked(ctx); err != nil {
		return nil, err
	}
	refs, err := d.mirror.ListImages(ctx)
	more := d.stagings.refs()
	for _, vm := range d.made() {
		if vm.Made.For != nil {
			more = append(more, refOf(vm))
		}
	}
	for _, ref := range more {
		if !hasRef(refs, ref) {
			refs = append(refs, ref)
		}
	}
	return refs, err
}

func refOf(template *inventory.VM) *driverv1.ImageRef {
	object := template.Made.For
	return &driverv1.ImageRef{Namespace: object.Namespace, Name: object.Name, OfVm: object.OfVM}
}

func hasRef(refs []*driverv1.ImageRef, ref *driverv1.ImageRef) bool {
	return slices.ContainsFunc(refs, func(other *driverv1.ImageRef) bool { return proto.Equal(other, ref) })
}

// ReleaseImages implements driver.Images. No VM is built on a template's own disks, so only a CD drive needs its image.
func (d *Driver) ReleaseImages(ctx context.Context, refs []*driverv1.ImageRef) error {
	for _, ref := range refs {
		d.shown.waiting.Delete(driver.ImageKey(ref))
		d.stagings.abandon(ref)
		d.stagings.arrivals.Delete(driver.ImageKey(ref))
	}
	err := d.withLink(ctx, func(ctx context.Context, l *link) error {
		return d.sweepTemplates(ctx, l, func(vm *inventory.VM) bool { return vm.Made.For != nil && hasRef(refs, refOf(vm)) })
	})
	if err == nil {
		err = d.mirror.ReleaseImages(ctx, refs)
	}
	if err != nil {
		return err
	}
	// Until the mirror has let go, an upload may read these.
	for _, ref := range refs {
		d.stagings.storage.Delete(driver.ImageKey(ref))
	}
	return nil
}

func imageID(parts ...any) string {
	return "image:" + driver.Derive(&driverv1.Owner{}, fmt.Sprintf("%q", parts))
}
