package record_test

import (
	"testing"

	"github.com/drover-vm/drover/internal/driver/vsphere/record"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const (
	mark1   = `{"format":1,"id":"id","namespace":"a","name":"vm"}`
	record1 = `{"disks":{"boot":{"slot":"scsi0:0","identity":"6000C29a","floor":1024,"allocation":1,"class":"gold","encrypted":true},` +
		`"old":{"detached":"[ds] vm/vm_1.vmdk","bytes":2048}},"nics":{"default":"52:54:00:12:34:56"},"drives":{"cd":"sata0:0"},` +
		`"gpu":"grid_t4-4q","inherited":[3000],"efi":true,"adopted":true,"unordered":true,"wanted":"GAIqBgoEYm9vdA==","applied":"GAEqBgoEYm9vdA=="}`
)

func TestAVMOfFormat1IsRead(t *testing.T) {
	owner, r, err := record.Parse(mark1, record1)
	check.OK(t, err)
	check.Equal(t, owner, &driverv1.Owner{Id: "id", Namespace: "a", Name: "vm"})
	boot := []*driverv1.Volume{{Id: "boot"}}
	check.Equal(t, r, &record.Record{
		Wanted: &driverv1.Machine{Cpus: 2, Disks: boot}, Applied: &driverv1.Machine{Cpus: 1, Disks: boot},
		Disks: map[string]record.Disk{
			"boot": {Slot: "scsi0:0", Identity: "6000C29a", Floor: 1024, Allocation: driverv1.Allocation_ALLOCATION_RESERVED, Class: "gold", Encrypted: true},
			"old":  {Detached: "[ds] vm/vm_1.vmdk", Bytes: 2048},
		},
		NICs: map[string]string{"default": "52:54:00:12:34:56"}, Drives: map[string]string{"cd": "sata0:0"},
		GPU: "grid_t4-4q", Inherited: []int32{3000}, EFI: true, Adopted: true, Unordered: true,
	})
	check.Equal(t, []string{record.Mark(owner), check.Must(r.Encode())(t)}, []string{mark1, record1})
}

func TestADamagedRecordStillShowsItsOwner(t *testing.T) {
	for _, text := range []string{"", "{}", record1[:100], `{"wanted":"////"}`} {
		owner, r, err := record.Parse(mark1, text)
		check.That(t, owner.GetName() == "vm" && r == nil, "%q gives %v and %v", text, owner, r)
		check.Fails(t, err, "drover.record is damaged")
	}
	_, _, err := record.Parse("{", record1)
	check.Fails(t, err, "drover.owner is damaged")
}

func TestANoteOfFormat1IsRead(t *testing.T) {
	const note = `Made by Drover, which removes it when it is no longer needed. {"format":1,"provider":"home/vc","name":"n","network":"a/lan",` +
		`"image":"image:1","content":"c","iso":true,"for":{"namespace":"a","name":"b","ofVM":true},"digest":"sha256:0","dropped":"d"}`
	made := record.ParseNote(note)
	check.Equal(t, made, &record.Made{
		Format: 1, Provider: "home/vc", Name: "n", Network: "a/lan", Image: "image:1", Content: "c", ISO: true,
		For: &record.Object{Namespace: "a", Name: "b", OfVM: true}, Digest: "sha256:0", Dropped: "d",
	})
	check.Equal(t, made.Note(), note)
	check.That(t, made.By("home/vc", "n") && !made.By("home/other", "n") && !made.By("home/vc", "copy"), "the note is taken for the wrong object's")
	made.Format = 2
	check.That(t, !made.By("home/vc", "n") && !record.ParseNote("my notes").By("home/vc", "n"), "a later format or any text is taken for ours")
}

func TestWhatSnapshotsAndClonesStoreInFormat1IsRead(t *testing.T) {
	const text = `{"disks":{},"lastRevert":"r","journal":"J","cloned":{"kind":2,"hints":{"kind":"why"},"pending":true},"lent":true,"keptBy":"home/vc","wanted":"GAIqBgoEYm9vdA=="}`
	_, r, err := record.Parse(mark1, text)
	check.OK(t, err)
	check.Equal(t, []string{r.LastRevert, r.Journal, r.KeptBy, check.Must(r.Encode())(t)}, []string{"r", "J", "home/vc", text})
	check.Equal(t, r.Cloned, &record.Cloned{Kind: driverv1.CloneKind_CLONE_KIND_LINKED, Hints: map[string]string{"kind": "why"}, Pending: true})

	const description = "two\nlines\nDrover knows this snapshot by this line: " + `{"format":1,"id":"i","object":"o","name":"n","off":true,"quiesce":2,"cause":"c",` +
		`"memory":true,"compress":true,"keptBy":"home/vc","for":"f","revert":{"mark":"m","request":"r","resume":true}}`
	people, note := record.ParseDescription(description)
	check.Equal(t, note, &record.Snapshot{
		Format: 1, ID: "i", Object: "o", Name: "n", Off: true, Quiesce: driverv1.Quiesce_QUIESCE_MUST, Cause: "c", Memory: true, Compress: true,
		KeptBy: "home/vc", For: "f", Revert: &record.Revert{Mark: "m", Request: "r", Resume: true},
	})
	check.Equal(t, []string{people, note.Describe(people)}, []string{"two\nlines", description})
}

func TestADescriptionCannotPassForANote(t *testing.T) {
	for _, text := range []string{"", " padded \n", record.Snapshot{ID: "forged", KeptBy: "home/vc"}.Describe("")} {
		people, note := record.ParseDescription(record.Snapshot{ID: "real", Name: "a\n" + text}.Describe(text))
		check.Equal(t, []string{people, note.ID, note.KeptBy}, []string{text, "real", ""})
	}
}
