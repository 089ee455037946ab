// Package orphan finds what has an owner mark on a hypervisor, and no object. It is pure.
package orphan

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// The kinds of object that an Orphan may lack.
const (
	VM       = "VirtualMachine"
	Snapshot = "VMSnapshot"
	Disk     = "DiskClaim"
)

// Orphan is a VM, a snapshot or a claimed disk.
type Orphan struct {
	// Key follows from the whole mark, so it never comes to mean a namesake.
	Key string `json:"key"`
	// Kind, Namespace and Name are those of the object that is missing. The last two are empty if the hypervisor does not keep them.
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name,omitempty"`
	// ID is the mark's, or the snapshot's.
	ID string `json:"id"`
	// Of is the VM that has a snapshot.
	Of      string `json:"of,omitempty"`
	Running bool   `json:"running,omitempty"`

	// Mark is that of the VM or the disk. A snapshot with an Of has its VM's.
	Mark *driverv1.Owner `json:"-"`
}

// Objects are all that there are of each kind. They must have been read after the hypervisor was, as an object comes before what it marks.
type Objects struct {
	VMs, Snapshots, Claims, Clones, Migrations []metav1.PartialObjectMetadata
}

type index map[types.NamespacedName]map[string]string

func indexOf(objects []metav1.PartialObjectMetadata) index {
	all := index{}
	for _, obj := range objects {
		all[types.NamespacedName{Namespace: obj.Namespace, Name: obj.Name}] = obj.Annotations
	}
	return all
}

// wants is also true of an object that has lost its ID, and may yet reclaim what has its name.
func (i index) wants(namespace, name, id string) bool {
	notes, exists := i[types.NamespacedName{Namespace: namespace, Name: name}]
	return exists && (notes[api.AnnotationID] == id || notes[api.AnnotationProvider] == "")
}

// Find returns the orphans among a hypervisor's VMs and claimed disks.
func Find(states []*driverv1.State, disks []*driverv1.Owner, objects Objects) []Orphan {
	orphans, vms, snapshots, claims := []Orphan{}, indexOf(objects.VMs), indexOf(objects.Snapshots), indexOf(objects.Claims)
	loans := objects.loans()
	for _, state := range states {
		mark := state.GetOwner()
		o := orphanOf(VM, mark, "")
		if kept, isKeeper := strings.CutPrefix(mark.GetName(), memo.KeeperPrefix); isKeeper {
			if o.Kind, o.Name = Snapshot, kept; !snapshots.wants(o.Namespace, kept, o.ID) {
				orphans = append(orphans, o)
			}
			continue
		} else if o.Running = state.GetPower() != driverv1.Power_POWER_OFF; !vms.wants(o.Namespace, o.Name, o.ID) {
			orphans = append(orphans, o)
			continue
		}
		// The snapshots of an unfinished clone have yet to get their objects, and those of a VM that waits to be reclaimed may.
		if notes := vms[types.NamespacedName{Namespace: o.Namespace, Name: o.Name}]; notes[memo.Cloning] != "" || notes[api.AnnotationID] != o.ID {
			continue
		}
		for _, s := range state.GetSnapshots() {
			if name := s.GetObject(); name != "" && !loans[name] && !snapshots.wants(o.Namespace, name, s.GetId()) {
				left := orphanOf(Snapshot, mark, s.GetId())
				left.Name, left.ID, left.Of = name, s.GetId(), mark.GetName()
				orphans = append(orphans, left)
			}
		}
	}
	for _, mark := range disks {
		o := orphanOf(Disk, mark, "")
		o.Name = strings.TrimPrefix(o.Name, "claim/")
		known := func(claim metav1.PartialObjectMetadata) bool { return claim.Annotations[api.AnnotationID] == o.ID }
		if !claims.wants(o.Namespace, o.Name, o.ID) && (o.Name != "" || !slices.ContainsFunc(objects.Claims, known)) {
			orphans = append(orphans, o)
		}
	}
	slices.SortFunc(orphans, func(a, b Orphan) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key))
	})
	return orphans
}

func orphanOf(kind string, mark *driverv1.Owner, snapshot string) Orphan {
	return Orphan{Key: driver.Derive(mark, "orphan/"+snapshot)[:12], Kind: kind, Namespace: mark.GetNamespace(), Name: mark.GetName(), ID: mark.GetId(), Mark: mark}
}

// loans are the names under which clones and migrations take snapshots for themselves.
func (o Objects) loans() map[string]bool {
	names := map[string]bool{}
	for _, clone := range o.Clones {
		names[memo.Name(memo.CloneLoan, clone.Name)] = true
	}
	for _, migration := range o.Migrations {
		names[memo.Name(memo.MigrationLoan, migration.Name)], names[memo.Name(memo.RehearsalLoan, migration.Name)] = true, true
	}
	return names
}
