package memo

import (
	"encoding/json"
	"slices"

	"google.golang.org/protobuf/encoding/protojson"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// KeeperPrefix starts the name in a Keeper's mark.
const KeeperPrefix = "snapshot/"

// A snapshot that a clone or migration takes for itself has Name of one of these and the object's name as its object.
const (
	CloneLoan     = "clone"
	MigrationLoan = "migration"
	RehearsalLoan = "rehearsal"
)

// Tie is what ties a VMSnapshot to its snapshot.
type Tie struct {
	// ID is the Snapshot.id, and Provider is namespace/name.
	ID, Provider string
	// VM is always in the object's own namespace, whatever its annotations say.
	VM *driverv1.Owner
	// Kept is set once the snapshot lies with its Keeper.
	Kept *driverv1.Snapshot
}

// TieOf returns nil for a VMSnapshot that has not been given to a VM.
func TieOf(object *api.VMSnapshot) *Tie {
	notes := object.Annotations
	if !Claimed(object) || notes[api.AnnotationID] == "" || notes[vmID] == "" {
		return nil
	}
	tie := &Tie{
		ID: notes[api.AnnotationID], Provider: notes[api.AnnotationProvider],
		VM: &driverv1.Owner{Id: notes[vmID], Namespace: object.Namespace, Name: object.Spec.VMRef.Name},
	}
	if described := (&driverv1.Snapshot{}); protojson.Unmarshal([]byte(notes[kept]), described) == nil {
		tie.Kept = described
	}
	return tie
}

// Note ties a VMSnapshot to the snapshot of a VM with this shape.
func (t *Tie) Note(object *api.VMSnapshot, shape api.VirtualMachineSpec) {
	text, _ := json.Marshal(shape)
	Claim(object)
	for key, value := range map[string]string{
		api.AnnotationID: t.ID, api.AnnotationProvider: t.Provider, vmID: t.VM.GetId(), vmShape: string(text), kept: "", ExpiredAt: "",
	} {
		Set(object, key, value)
	}
}

// Among returns the object's snapshot from a VM's, or nil. No annotation gives it one that another object has taken.
func (t *Tie) Among(state *driverv1.State, object *api.VMSnapshot) *driverv1.Snapshot {
	if found := driver.FindSnapshot(state.GetSnapshots(), t.ID); found.GetObject() == "" || found.GetObject() == object.Name {
		return found
	}
	return nil
}

// Keeper owns the VM that holds a snapshot's disks after its own VM has gone. No VirtualMachine can have that name.
func (t *Tie) Keeper(object *api.VMSnapshot) *driverv1.Owner {
	return &driverv1.Owner{Id: t.ID, Namespace: object.Namespace, Name: KeeperPrefix + object.Name}
}

// NoteKept records that a snapshot lies with its Keeper.
func NoteKept(object *api.VMSnapshot, described *driverv1.Snapshot) error {
	text, err := protojson.Marshal(described)
	Set(object, kept, string(text))
	return err
}

// ShapeOf returns what Note was given.
func ShapeOf(object *api.VMSnapshot) (shape api.VirtualMachineSpec, _ error) {
	if err := json.Unmarshal([]byte(object.Annotations[vmShape]), &shape); err != nil {
		return shape, driver.Errorf(driver.ErrInvalid, "the annotation %s of the VMSnapshot %s is damaged: %w", vmShape, object.Name, err)
	}
	return shape, nil
}

// IsSchedule says whether a VMSnapshot makes others, or has done so. A schedule that was never enabled is passed over.
func IsSchedule(object *api.VMSnapshot) bool {
	return object.Spec.Schedule != nil && object.Spec.Schedule.Enabled || object.Annotations[ScheduledUntil] != ""
}

// ScheduleOf returns the schedule that made a VMSnapshot from among all that name its VM, or nil.
func ScheduleOf(object *api.VMSnapshot, all []api.VMSnapshot) *api.VMSnapshot {
	for i := range all {
		if all[i].Name == object.Annotations[api.AnnotationSchedule] && IsSchedule(&all[i]) {
			return &all[i]
		}
	}
	return nil
}

// OutlivesVM says whether a VMSnapshot, or its schedule, wants it to stay when its VM is deleted.
func OutlivesVM(object *api.VMSnapshot, all []api.VMSnapshot) bool {
	return slices.ContainsFunc([]*api.VMSnapshot{object, ScheduleOf(object, all)}, func(o *api.VMSnapshot) bool {
		return o != nil && o.Spec.RetentionPolicy != nil && o.Spec.RetentionPolicy.DeleteOnVMDelete != nil && !*o.Spec.RetentionPolicy.DeleteOnVMDelete
	})
}

// Outcome is Ready or Failed for a VMClone that will do no more, and otherwise empty. Where the annotation is missing,
// as on VirtRigaud's, the status tells.
func Outcome(clone *api.VMClone) api.ClonePhase {
	if noted := clone.Annotations[Finished]; noted != "" && Claimed(clone) {
		return api.ClonePhase(noted)
	}
	if phase := clone.Status.Phase; (phase == api.ClonePhaseReady || phase == api.ClonePhaseFailed) && !Claimed(clone) {
		return phase
	}
	return ""
}

// IsMaking says whether a VirtualMachine is the unfinished work of a VMClone.
func IsMaking(clone *api.VMClone, vm *api.VirtualMachine) bool {
	return vm.Annotations[Cloning] == clone.Namespace+"/"+clone.Name && Made(clone, vm)
}

// Made says whether a VirtualMachine is the one that a VMClone has made, or is making.
func Made(clone *api.VMClone, vm *api.VirtualMachine) bool {
	id := clone.Annotations[api.AnnotationID]
	return Claimed(clone) && id != "" && vm.Annotations[api.AnnotationID] == id
}
