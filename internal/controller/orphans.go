package controller

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/orphan"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// Orphans lists what has an owner mark on a Provider's hypervisor, and no object. Outside the home namespace, that is
// only for the namespaces that the Provider serves.
func (m *Manager) Orphans(ctx context.Context, key client.ObjectKey) ([]orphan.Orphan, error) {
	host, d, err := m.openLive(ctx, key)
	if err != nil {
		return nil, err
	}
	return m.orphansOn(ctx, host, d)
}

func (m *Manager) openLive(ctx context.Context, key client.ObjectKey) (*api.Provider, driver.Driver, error) {
	host := &api.Provider{}
	if err := m.live.Get(ctx, key, host); err != nil {
		return nil, nil, err
	}
	d, err := m.pool.Open(ctx, host)
	return host, d, err
}

// orphansOn asks the hypervisor first. An object comes before its mark, so nothing that is being made is taken for an orphan.
func (m *Manager) orphansOn(ctx context.Context, host *api.Provider, d driver.Driver) ([]orphan.Orphan, error) {
	states, err := d.List(ctx)
	if err != nil {
		return nil, err
	}
	var disks []*driverv1.Owner
	claims, err := driver.Service[driver.Claims](d)
	if err == nil {
		disks, err = claims.ListClaims(ctx)
	}
	if err != nil && !errors.Is(err, driver.ErrUnsupported) {
		return nil, err
	}
	var objects orphan.Objects
	for kind, into := range map[schema.GroupVersionKind]*[]metav1.PartialObjectMetadata{
		api.GroupVersion.WithKind("VirtualMachineList"): &objects.VMs, api.GroupVersion.WithKind("VMSnapshotList"): &objects.Snapshots,
		api.GroupVersion.WithKind("VMCloneList"): &objects.Clones, api.GroupVersion.WithKind("VMMigrationList"): &objects.Migrations,
		drover.GroupVersion.WithKind("DiskClaimList"): &objects.Claims,
	} {
		var list metav1.PartialObjectMetadataList
		list.SetGroupVersionKind(kind)
		if err := m.live.List(ctx, &list); err != nil {
			return nil, err
		}
		*into = list.Items
	}
	return slices.DeleteFunc(orphan.Find(states, disks, objects), func(o orphan.Orphan) bool {
		return host.Namespace != m.Home() && m.resolver.MayUse(ctx, host, o.Namespace) != nil
	}), nil
}

// RemoveOrphan destroys the one with this key, if it still is one.
func (m *Manager) RemoveOrphan(ctx context.Context, provider client.ObjectKey, key string) error {
	host, d, err := m.openLive(ctx, provider)
	if err != nil {
		return err
	}
	all, err := m.orphansOn(ctx, host, d)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(all, func(o orphan.Orphan) bool { return o.Key == key })
	if at < 0 {
		return driver.Errorf(driver.ErrNotFound, "the Provider %s has no orphan %.64q", provider.Name, key)
	}
	switch o := all[at]; {
	case o.Name == "":
		return driver.Errorf(driver.ErrUnsupported, "the hypervisor keeps only a digest of this disk's name, without which Drover does not destroy it; delete its volumes there")
	case o.Kind == orphan.Disk:
		claims, err := driver.Service[driver.Claims](d)
		if err != nil {
			return err
		}
		return claims.DeleteClaim(ctx, o.Mark)
	case o.Of != "":
		snapshots, err := driver.Service[driver.Snapshots](d)
		if err == nil {
			_, err = snapshots.DeleteSnapshot(ctx, o.Mark, o.ID)
		}
		return err
	default:
		return d.Delete(ctx, o.Mark)
	}
}
