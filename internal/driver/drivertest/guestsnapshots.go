package drivertest

import (
	"bytes"
	"slices"
	"strconv"
	"strings"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

var guestSnapshotCases = []feature{
	{"a file comes back after a revert to a quiesced snapshot", canSnapshot, bringsAFileBack},
	{"a guest is thawed however its snapshot is broken off", canSnapshot, thaws},
	{"a process survives a memory snapshot", canSaveMemory, keepsAProcess},
	{"a busy guest's disks are taken at one instant, and lose no write", canSnapshot, takesOneInstant},
	{"an encrypted disk is reverted and cloned", canClone, keepsEncryptedData},
}

func bringsAFileBack(r *Rig) {
	m := r.Machine("a", "vm")
	booted := r.launchGuest(m)
	// The file is now in the guest's cache alone, and only quiescing brings it to the disk in time.
	r.Shell(m, "mount -o remount,async /; echo then >/root/kept")
	s := r.Snapshot(m, QuiescedSpec("s"))
	check.That(r, s.GetConsistency() == driverv1.Consistency_CONSISTENCY_QUIESCED && s.GetConsistencyCause() == "", "the snapshot is %v", s)
	r.Shell(m, "rm /root/kept; echo since >/root/later; sync")
	r.runsOn(m, booted)

	check.Equal(r, r.RevertTo(m, s.GetId(), true).GetPower(), off)
	r.boot(m)
	check.Equal(r, r.Shell(m, "ls /root; cat /root/kept"), "kept\nthen")
}

// thaws restarts the driver in a snapshot, and then makes no call that would finish it.
func thaws(r *Rig) {
	m := r.Machine("a", "vm")
	booted := r.launchGuest(m)
	writesAgain := func(spec *driverv1.SnapshotSpec) {
		r.Helper()
		r.AwaitShell(m, "echo thawed >/root/f && sync && cat /root/f", "thawed")
		r.runsOn(m, booted)
		check.Equal(r, tree(r.DropSnapshot(m, spec.GetId())), "")
	}
	spec := QuiescedSpec("s")
	r.interrupt(m, r.snapshotCall(m, spec))
	r.Reopen()
	writesAgain(spec)

	link := r.hypervisor.Link
	if link == nil {
		return
	}
	defer link.Mend()
	for n, broke := 1, true; broke; n++ {
		r.Log("losing answer", n)
		r.AwaitGuest(m)
		spec := QuiescedSpec("s")
		link.CutAt(n)
		broke = check.Err(r.snapshotCall(m, spec)(r.Context())) != nil
		r.Reopen(link.Mend)
		r.awaitHealth()
		writesAgain(spec)
	}
}

func keepsAProcess(r *Rig) {
	m := r.Machine("a", "vm")
	booted := r.launchGuest(m)
	pid, answers := r.startEcho(m)
	r.Shell(m, "echo then >/root/f")
	awaitClock := r.putClockBack(m)
	s := r.Snapshot(m, MemorySpec("s"))
	check.That(r, s.GetConsistency() == driverv1.Consistency_CONSISTENCY_MEMORY && s.GetSizeBytes() > 16<<20, "the snapshot is %v", s)
	r.runsOn(m, booted)
	r.AwaitGuest(m)
	answers(m)

	for _, stop := range []bool{false, true} {
		if r.Shell(m, "kill "+pid+"; echo since >/root/f"); stop {
			r.Stop(m)
			r.Reopen()
		}
		check.Equal(r, r.RevertTo(m, s.GetId(), true).GetPower(), on)
		r.AwaitGuest(m)
		answers(m)
		awaitClock(m)
		check.Equal(r, r.Shell(m, "echo 3 >/proc/sys/vm/drop_caches; cat /root/f"), "then")
	}
}

// takesOneInstant has a guest write each number to its own sector, on one disk and then on the other.
func takesOneInstant(r *Rig) {
	if !r.hasData() {
		r.Log("does not apply: this hypervisor has no DiskFile")
		return
	}
	m := r.Machine("a", "vm")
	AddDisk(m, "first", 64<<20)
	AddDisk(m, "second", 64<<20)
	r.launchGuest(m)
	r.background(m, `n=0; until [ -e /tmp/stop ]; do
		for d in b c; do printf '%-511s\n' $n | dd of=/dev/vd$d seek=$n conv=notrunc,fsync; done
		n=$((n+1)); echo $n >/tmp/next; mv /tmp/next /tmp/count
	done; touch /tmp/stopped`)
	var ids []string
	for i := range 6 {
		r.Shell(m, "rm -f /tmp/count")
		r.AwaitShell(m, "ls /tmp/count", "/tmp/count")
		if ids = append(ids, r.Snapshot(m, SnapshotSpec("s")).GetId()); i%2 == 1 {
			// These are the oldest, the current, and one in the middle.
			gone := []int{0, 2, 2}[i/2]
			r.DropSnapshot(m, ids[gone])
			ids = slices.Delete(ids, gone, gone+1)
		}
	}
	r.AwaitShell(m, "touch /tmp/stop; ls /tmp/stopped", "/tmp/stopped")
	total := check.Must(strconv.Atoi(r.Shell(m, "cat /tmp/count")))(r)
	r.Stop(m)

	counts := func() (first, second int) {
		r.Helper()
		return r.countOn(m, 1), r.countOn(m, 2)
	}
	first, second := counts()
	check.Equal(r, []int{first, second}, []int{total, total})
	var earlier int
	for _, id := range ids {
		r.RevertTo(m, id, false)
		first, second = counts()
		check.That(r, (first == second || first == second+1) && second > earlier, "after %d numbers, a snapshot has %d and %d", earlier, first, second)
		earlier = second
	}
}

// countOn says how many numbers are on a disk, and checks that none is missing among them.
func (r *Rig) countOn(m *driverv1.Machine, disk int) int {
	r.Helper()
	numbers := strings.Fields(string(bytes.TrimRight(r.readDisk(m, m.GetDisks()[disk]), "\x00")))
	for i, number := range numbers {
		check.That(r, number == strconv.Itoa(i), "sector %d of disk %d has %.20q", i, disk, number)
	}
	return len(numbers)
}

func keepsEncryptedData(r *Rig) {
	m := r.withData("vm")
	for _, disk := range m.GetDisks() {
		disk.KeyProvider = "standard"
	}
	r.Create(m)
	r.boot(m)
	const read = "cat /root/f; head -n1 /dev/vdb"
	write := func(word string) { r.Shell(m, "echo "+word+" | tee /root/f >/dev/vdb; sync") }
	write("then")
	spec := SnapshotSpec("s")
	spec.KeyProvider = "standard"
	r.Snapshot(m, spec)
	write("since")
	clone := CloneSpec(m, "clone", linked)
	r.clone(clone)
	r.RevertTo(m, spec.GetId(), false)
	r.DropSnapshot(m, spec.GetId())
	r.boot(m)
	check.Equal(r, r.Shell(m, read), "then\nthen")

	// The source's keys go with it.
	check.OK(r, r.remove(m))
	r.boot(clone.GetMachine())
	check.Equal(r, r.Shell(clone.GetMachine(), read), "since\nsince")
}
