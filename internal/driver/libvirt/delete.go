package libvirt

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	lv "github.com/digitalocean/go-libvirt"
	"k8s.io/klog/v2"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/hardware"
	"github.com/drover-vm/drover/internal/driver/libvirt/domain"
	"github.com/drover-vm/drover/internal/driver/libvirt/rpc"
	"github.com/drover-vm/drover/internal/driver/libvirt/wiring"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Delete implements driver.Driver. The domain goes after its disks, so that after a crash it is still there to be
// deleted; what goes after it is found by its name.
func (d *Driver) Delete(ctx context.Context, owner *driverv1.Owner) error {
	var relatives []*driverv1.Owner
	// The layers that this VM kept apart can be merged now.
	defer func() { d.mendAll(ctx, relatives...) }()
	return d.change(ctx, owner, func(o op) error {
		d.jobs.Abandon(owner)
		if err := o.sync(); err != nil {
			return err
		} else if err := o.settleClaims(owner); err != nil {
			return err
		}
		id := lv.UUID(driver.SystemUUID(owner))
		if v, err := d.cache.findAny(owner); err == nil {
			id = v.handle.UUID
		} else if !errors.Is(err, driver.ErrNotFound) {
			return err
		}
		return d.holding(ctx, id, func() error {
			if err := o.reread(id); err != nil {
				return err
			}
			v, err := d.cache.findAny(owner)
			if err != nil && !errors.Is(err, driver.ErrNotFound) {
				return err
			} else if v != nil && v.handle.UUID != id {
				return driver.Errorf(driver.ErrBusy, "the VM's domain has just been replaced")
			}
			relatives = d.cache.relatives(v)
			return o.destroy(owner, v)
		})
	})
}

// sync reads the domains whose events may still be on their way.
func (o op) sync() error {
	listed, _, err := o.ConnectListAllDomains(1, 0)
	for _, handle := range listed {
		if id := handle.UUID; err == nil && !domain.IsHelper(handle.Name) && o.d.cache.get(id) == nil && !o.d.cache.changing(id) {
			err = o.d.holding(o.ctx, id, func() error { return o.reread(id) })
		}
	}
	return err
}

// destroy takes a nil v for a claim, and for a VM that has no domain.
func (o op) destroy(owner *driverv1.Owner, v *vm) error {
	var self lv.UUID
	if v != nil {
		self = v.handle.UUID
	}
	if v != nil && (v.record.Work != nil || v.record.Cloning != nil) {
		if err := o.dismissAll(owner); err != nil {
			return err
		}
	}
	owned, err := o.owned(owner, v)
	if err != nil {
		return err
	}
	var e estate
	if layered(owned, v) {
		o.d.sharing.Lock()
		defer o.d.sharing.Unlock()
		if e, err = o.estateOf(owner, owned, v); err != nil {
			return err
		}
	}
	userOf, err := o.fileUsers(self)
	if err != nil {
		return err
	}
	owned = slices.DeleteFunc(owned, func(volume lv.StorageVol) bool { return e.needs[volume.Key] == aRelative })
	if err := cmp.Or(v.migrated(), v.claimsAsRecorded(), o.needNoOther(owned, v == nil && !driver.IsClaim(owner), userOf)); err != nil {
		return err
	}
	if v == nil {
		if err := o.removeLayers(owner, e.inherited); err != nil {
			return err
		}
		return o.removeOwned(owner, nil, func(volume lv.StorageVol) bool { return e.needs[volume.Key] != aRelative })
	}
	if err := o.stop(v); err != nil {
		return err
	}
	if err := o.removeAdopted(v, userOf, e); err != nil {
		return err
	}
	if err := o.removeLayers(owner, e.inherited); err != nil {
		return err
	}
	for _, volume := range owned {
		if err := o.removeVolume(volume); err != nil {
			return err
		}
	}
	if err := o.undefine(v, userOf(domain.File{Path: domain.Variables(v.def)}) == ""); err != nil {
		return err
	}
	o.d.store(self, nil)
	return o.removeOwned(owner, v, everything)
}

// needNoOther says why a VM's volumes cannot go, if someone else may need one. lost says that its domain is gone.
func (o op) needNoOther(owned []lv.StorageVol, lost bool, userOf func(domain.File) string) error {
	if len(owned) == 0 {
		return nil
	}
	pools, err := o.pools()
	if err != nil {
		return err
	}
	// A pool is too busy to be read again for as long as any copy takes, and a deletion should not wait for that.
	over, _, err := o.strangersLayers(pools)
	for _, volume := range owned {
		switch user := userOf(domain.File{Pool: volume.Pool, Path: volume.Key}); {
		case user != "":
			return driver.Errorf(driver.ErrBusy, "the domain %q uses the VM's volume %s; detach it there, or give that domain a copy", user, volume.Key)
		case over[volume.Key] != "":
			return driver.Errorf(driver.ErrBusy, "%s is a layer over the VM's volume %s; remove it, or make it whole with qemu-img rebase", over[volume.Key], volume.Key)
		case lost && pools[volume.Pool].kind == "netfs" && strings.HasSuffix(volume.Name, diskSuffix):
			return driver.Errorf(driver.ErrBusy, "the VM's domain is not on this host, and may run on another that shares its volume %s; remove that by hand, or keep it with deletionPolicy: Orphan", volume.Key)
		}
	}
	return err
}

// strangersLayers is layers for the volumes that Drover has not made. As qemu-img tells no pool of a new file, it reads
// each pool again first; sure says that none was too busy for that.
func (o op) strangersLayers(pools map[string]pool) (over map[string]string, sure bool, err error) {
	if sure, err = o.relistAll(pools); err != nil {
		return nil, false, err
	}
	volumes, err := o.volumes(pools)
	if err == nil {
		over, err = o.layers(slices.DeleteFunc(volumes, func(volume lv.StorageVol) bool { return strings.HasPrefix(volume.Name, wiring.Prefix) }))
	}
	return over, sure, err
}

func everything(lv.StorageVol) bool { return true }

// fileUsers returns a function that names a domain, but for one, that uses a file. libvirt is asked too, as it sends no
// event for some changes, and knows what lies under the disks of running domains.
func (o op) fileUsers(except lv.UUID) (func(domain.File) string, error) {
	records, err := o.ConnectGetAllDomainStats(nil, uint32(lv.DomainStatsBlock), uint32(lv.ConnectGetAllDomainsStatsBacking|lv.ConnectGetAllDomainsStatsNowait))
	if err != nil && (o.facts().Type != domain.Simulated || !rpc.Refused(err)) {
		return nil, err
	}
	users := map[string]string{}
	for _, record := range records {
		for _, p := range record.Params {
			if file, ok := p.Value.I.(string); ok && strings.HasSuffix(p.Field, ".path") && record.Dom.UUID != except && !domain.IsHelper(record.Dom.Name) {
				users[path.Clean(file)] = record.Dom.Name
			}
		}
	}
	return func(file domain.File) string {
		if v := o.d.cache.userOf(file, except); v != nil {
			return v.handle.Name
		}
		return users[file.Path]
	}, nil
}

// owned lists the volumes with an owner's mark. With v, it makes sure of each pool that the record names.
func (o op) owned(owner *driverv1.Owner, v *vm) ([]lv.StorageVol, error) {
	pools, err := o.pools()
	if err != nil {
		return nil, err
	}
	if v != nil {
		for _, d := range v.record.Disks {
			if p, defined := pools[d.Pool]; d.Source == "" && defined && !p.active {
				return nil, driver.Errorf(driver.ErrUnavailable, "the storage pool %q holds a disk of the VM and is not running; start it", d.Pool)
			} else if d.Source == "" && defined {
				// This has the pool list a file that it had missed.
				if _, err := o.gone(d.File); err != nil {
					return nil, err
				}
			}
		}
		// libvirt makes UEFI variables without telling the pool.
		if home := pools[v.record.Home.Pool]; v.record.HadUEFI && home.active {
			if err := o.relist(home.Pool); err != nil && !rpc.Refused(err) {
				return nil, err
			}
		}
	}
	volumes, err := o.volumes(pools)
	return withPrefix(volumes, wiring.PrefixOf(owner)), err
}

func withPrefix(volumes []lv.StorageVol, prefix string) []lv.StorageVol {
	return slices.DeleteFunc(volumes, func(volume lv.StorageVol) bool { return !strings.HasPrefix(volume.Name, prefix) })
}

// removeAdopted spares a disk that another domain uses, that another volume is a layer over, or that is a device.
func (o op) removeAdopted(v *vm, userOf func(domain.File) string, e estate) error {
	if !v.record.Adopted {
		return nil
	}
	// A layer is most often beside its base, so the directories of the disks count as pools too.
	for _, d := range v.record.Disks {
		if path.IsAbs(d.Source) && !strings.HasPrefix(d.Source, "/dev/") {
			if _, leave, err := o.enter(path.Dir(d.Source), 0); err == nil {
				defer leave()
			} else if !errors.Is(err, errNoFile) {
				return err
			}
		}
	}
	pools, err := o.allPools()
	if err != nil {
		return err
	}
	over, sure, err := o.strangersLayers(pools)
	if err != nil || !sure {
		return cmp.Or(err, errPoolBusy)
	}
	for id, d := range v.record.Disks {
		// One that was taken out behind Drover's back may have become something else since.
		takenOut := hardware.DiskIndex(v.record.Machine.GetDisks(), id) >= 0 && v.record.DiskIn(v.def, id) == nil
		if d.Source == "" || takenOut {
			continue
		}
		why := cmp.Or(userOf(d.File), userOf(domain.File{Path: d.Source}), over[d.Path])
		if why == "" && e.needs[d.Source] != nobody {
			why = "another volume is a layer over it"
		} else if why == "" {
			if err = o.visit(d.Source, o.removeVolume); errors.Is(err, errUnmanaged) || rpc.Is(err, lv.ErrNoSupport) {
				why = err.Error()
			} else if err != nil && !errors.Is(err, errNoFile) {
				return err
			}
		}
		if why != "" {
			klog.InfoS("Keeping a disk of a deleted VM", "vm", klog.KRef(v.owner.GetNamespace(), v.owner.GetName()), "disk", d.Source, "because", why)
		}
	}
	return nil
}

// undefine removes no disk, so those that someone else attached stay.
func (o op) undefine(v *vm, withVariables bool) error {
	flags := lv.DomainUndefineManagedSave | lv.DomainUndefineSnapshotsMetadata
	switch {
	case o.facts().Type == domain.Simulated:
	case withVariables:
		flags |= lv.DomainUndefineCheckpointsMetadata | lv.DomainUndefineNvram
	default:
		flags |= lv.DomainUndefineCheckpointsMetadata | lv.DomainUndefineKeepNvram
	}
	return rpc.Except(o.DomainUndefineFlags(v.handle, flags), lv.ErrNoDomain)
}

// removeOwned removes what has an owner's mark, once its domain is gone; of volumes, those that it may. v is that domain,
// if it has just had its volumes removed.
func (o op) removeOwned(owner *driverv1.Owner, v *vm, may func(lv.StorageVol) bool) error {
	prefix := wiring.PrefixOf(owner)
	volumes, err := o.logsOf(prefix)
	if err == nil && v == nil {
		var owned []lv.StorageVol
		owned, err = o.owned(owner, nil)
		volumes = append(volumes, owned...)
	}
	// A disk goes before the part that says that it is not whole.
	slices.SortFunc(volumes, func(a, b lv.StorageVol) int { return cmp.Compare(a.Name, b.Name) })
	for _, volume := range volumes {
		if err == nil && may(volume) {
			err = o.removeVolume(volume)
		}
	}
	if err != nil {
		return err
	}
	return cmp.Or(o.removeSecrets(prefix), o.removeFilters(prefix), o.tendNetworks(v))
}

// logsOf lists a serial log with its older parts, which virtlogd makes without telling the pool.
func (o op) logsOf(prefix string) ([]lv.StorageVol, error) {
	pool, err := o.StoragePoolLookupByName(logs.Pool)
	if err == nil {
		err = o.StoragePoolRefresh(pool, 0)
	}
	if err != nil {
		return nil, rpc.Except(err, lv.ErrNoStoragePool, lv.ErrOperationInvalid)
	}
	volumes, _, err := o.StoragePoolListAllVolumes(pool, 1, 0)
	return withPrefix(volumes, prefix), err
}

// removeSecrets spares the key of a volume unless all its layers are certainly gone.
func (o op) removeSecrets(prefix string) error {
	secrets, _, err := o.ConnectListAllSecrets(1, 0)
	for _, secret := range secrets {
		if !strings.HasPrefix(path.Base(secret.UsageID), prefix) {
			continue
		}
		if unused, err := o.opensNothing(secret.UsageID); err != nil {
			return err
		} else if !unused {
			continue
		}
		if err := rpc.Except(o.SecretUndefine(secret), lv.ErrNoSecret); err != nil {
			return err
		}
	}
	return rpc.Except(err, lv.ErrNoSupport)
}

// opensNothing is about the key that was made for a volume's first file.
func (o op) opensNothing(first string) (bool, error) {
	pool, leave, err := o.enter(path.Dir(first), 0)
	if errors.Is(err, errNoFile) {
		return true, nil
	} else if err != nil {
		return false, err
	}
	defer leave()
	file := domain.File{Pool: pool, Path: first}
	if err := o.visitIn(file, func(lv.StorageVol) error { return nil }); !errors.Is(err, errNoFile) {
		return false, err
	}
	layers, err := o.layersBeside(file)
	return err == nil && len(layers) == 0, err
}

func (o op) removeFilters(prefix string) error {
	filters, _, err := o.ConnectListAllNwfilters(1, 0)
	for _, filter := range filters {
		if strings.HasPrefix(filter.Name, prefix) {
			if err := o.removeFilter(filter.Name); err != nil {
				return err
			}
		}
	}
	return rpc.Except(err, lv.ErrNoSupport)
}

// tendNetworks sees to those that v was on, and to any that nobody is on, as after half a create.
func (o op) tendNetworks(v *vm) error {
	networks, _, err := o.ConnectListAllNetworks(1, 0)
	for _, n := range networks {
		if !strings.HasPrefix(n.Name, wiring.Prefix) {
			continue
		}
		if v == nil || slices.Contains(v.networks, n.Name) || slices.Contains(v.runningNetworks, n.Name) || !o.d.cache.users(n.Name, lv.UUID{}).named {
			if err := o.tendNetwork(n.Name); err != nil {
				return err
			}
		}
	}
	return err
}
