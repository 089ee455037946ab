package memo

import (
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/transfer"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

const (
	// Arriving is an Arrival as JSON, on a VirtualMachine.
	Arriving = "drover.dev/arriving"
	// MigratedBy names, as namespace/name, the VMMigration that has made a VirtualMachine.
	MigratedBy = "drover.dev/migrated-by"
	// Fetched says that a clone's disks have come from another Provider, so that its own driver knows of no cloning.
	Fetched = "drover.dev/fetched"
	// Leaving keeps a fenced VirtualMachine running, as its hypervisor is to move it live.
	Leaving = "drover.dev/leaving"
	// journey, on a VMMigration, is a Journey as JSON.
	journey       = "drover.dev/journey"
	journeyFormat = 1
)

// Arrival is what a migration, or a clone from another Provider, tells the controller of the VM that it makes.
type Arrival struct {
	// Disks has the boot disk first. Their landings are in Datastore.
	Disks     []ArrivingDisk `json:"disks"`
	Datastore string         `json:"datastore,omitempty"`
	Stage     ArrivalStage   `json:"stage"`
	// Power stands in for the spec's. Without one, the VM's power is left alone.
	Power api.PowerState `json:"power,omitempty"`
	// Isolated leaves out its NICs.
	Isolated bool `json:"isolated,omitempty"`
}

// ArrivingDisk has its source's name and size.
type ArrivingDisk struct {
	Name  string `json:"name"`
	Bytes uint64 `json:"bytes"`
}

// ArrivalStage says what may be done for an arriving VM.
type ArrivalStage string

// The stages.
const (
	// Copying gives it a place and its quota, and does not make it.
	Copying ArrivalStage = "copying"
	// Landed makes it from its landings, and Blank with blank disks.
	Landed ArrivalStage = "landed"
	Blank  ArrivalStage = "blank"
	// Discarded changes nothing but its power.
	Discarded ArrivalStage = "discarded"
)

// ArrivalOf returns nil for a VM that is its user's. One whose note is damaged is not made.
func ArrivalOf(vm *api.VirtualMachine) *Arrival {
	text, noted := vm.Annotations[Arriving]
	if a := (&Arrival{Stage: Copying}); noted {
		_ = json.Unmarshal([]byte(text), a)
		return a
	}
	return nil
}

// ArrivalFor is the first note for a copy of a source.
func ArrivalFor(source *driverv1.Portrait) *Arrival {
	a := &Arrival{Stage: Copying}
	for _, disk := range source.GetDisks() {
		a.Disks = append(a.Disks, ArrivingDisk{disk.GetName(), disk.GetSizeBytes()})
	}
	return a
}

// Note takes nil for the end of an arrival.
func (a *Arrival) Note(vm *api.VirtualMachine) {
	if Set(vm, Arriving, ""); a != nil {
		text, _ := json.Marshal(a)
		Set(vm, Arriving, string(text))
	}
}

// Landings are those of the VM with this mark.
func (a *Arrival) Landings(owner *driverv1.Owner) (refs []*driverv1.DiskRef) {
	for _, disk := range a.Disks {
		refs = append(refs, &driverv1.DiskRef{Owner: owner, Name: disk.Name, LandingBytes: disk.Bytes, Datastore: a.Datastore})
	}
	return refs
}

// Step is how far an attempt at a migration has come.
type Step string

// The steps, in their order. A cold move begins with Stopping, and a live one goes from Creating to Moving.
const (
	Placing  Step = "placing"
	Rounds   Step = "rounds"
	Stopping Step = "stopping"
	Final    Step = "final"
	Adapting Step = "adapting"
	Creating Step = "creating"
	Moving   Step = "moving"
	Starting Step = "starting"
	Checking Step = "checking"
	Retiring Step = "retiring"
	// Tidying leaves the target to its user, and Undoing removes it.
	Tidying Step = "tidying"
	Undoing Step = "undoing"
	Ended   Step = "ended"
)

// Journey is all that a migration must remember of its attempt. Its user can edit it, so it names nothing that the spec
// could not.
type Journey struct {
	Format int  `json:"format"`
	Step   Step `json:"step"`
	// The plan is fixed as the attempt begins. Moves says that the target takes the source's place. Host is for a live
	// move within one Provider.
	SourceID string    `json:"sourceID"`
	Provider string    `json:"provider"`
	Mode     string    `json:"mode"`
	Moves    bool      `json:"moves,omitempty"`
	Host     string    `json:"host,omitempty"`
	Given    string    `json:"givenSnapshot,omitempty"`
	Began    time.Time `json:"began"`
	Retries  int32     `json:"retries,omitempty"`
	// Adapts says that the guest is adapted, and GetsVirtio that it can drive virtio then.
	Adapts     bool `json:"adapts,omitempty"`
	GetsVirtio bool `json:"getsVirtio,omitempty"`

	// Round is under way, or next. Snapshots from Kept on may exist. Starts counts those of the round's copy.
	// Hurried says that the last round began once the cutover was due.
	Round   int32                `json:"round"`
	Kept    int32                `json:"kept"`
	InRound bool                 `json:"inRound,omitempty"`
	Starts  int                  `json:"starts,omitempty"`
	Hurried bool                 `json:"hurried,omitempty"`
	Marks   []transfer.Mark      `json:"marks,omitempty"`
	Done    []api.MigrationRound `json:"done,omitempty"`
	LastEnd time.Time            `json:"lastEnd,omitzero"`
	// Rehearsal is the one under way, and Rehearsed the last that has ended.
	Rehearsal *Rehearsal `json:"rehearsal,omitempty"`
	Rehearsed *Rehearsal `json:"rehearsed,omitempty"`
	// Altering says that an adaptation has begun, so the landings may hold a part of it.
	Altering bool `json:"altering,omitempty"`
	// Proven says that the target's disks have passed the checks that were asked for.
	Proven bool `json:"proven,omitempty"`
	// Staged says that the staging storage may hold data.
	Staged bool `json:"staged,omitempty"`

	Stopped   time.Time `json:"stopped,omitzero"`
	Started   time.Time `json:"started,omitzero"`
	Committed time.Time `json:"committed,omitzero"`
	// Paused is the downtime of a live move.
	Paused time.Duration `json:"paused,omitempty"`
	// Failure is why the attempt is being undone, or has ended badly. RetryAt is zero if no other follows.
	Failure *Failure  `json:"failure,omitempty"`
	RetryAt time.Time `json:"retryAt,omitzero"`
}

// Rehearsal goes through Placing, Final, Adapting, Creating, Checking and Undoing.
type Rehearsal struct {
	Request string `json:"request"`
	Step    Step   `json:"step"`
	// Since is when that step began.
	Since time.Time `json:"since"`
	Rate  int64     `json:"rate,omitempty"`
	// Passed and Message are its verdict.
	Passed  bool   `json:"passed,omitempty"`
	Message string `json:"message,omitempty"`
}

// Failure is the reason and message of a Ready condition.
type Failure struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// JourneyOf returns nil for a VMMigration that has not begun.
func JourneyOf(migration *api.VMMigration) (j *Journey, _ error) {
	text := migration.Annotations[journey]
	if text == "" || !Claimed(migration) {
		return nil, nil
	} else if err := json.Unmarshal([]byte(text), &j); err != nil || j == nil || j.Format != journeyFormat {
		return nil, driver.Errorf(driver.ErrInvalid, "its annotation %s is damaged, or from a later Drover", journey)
	}
	return j, nil
}

// Note stores j.
func (j *Journey) Note(migration metav1.Object) {
	j.Format = journeyFormat
	text, _ := json.Marshal(j)
	Set(migration, journey, string(text))
}
