package drivertest

import (
	"fmt"
	"strconv"

	"github.com/drover-vm/drover/internal/driver"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

const (
	mountVariables = `cd /lib/modules/extra; for m in $(cat order); do insmod $m 2>/dev/null || true; done
		cd /sys/firmware/efi/efivars; mount -t efivarfs e . 2>/dev/null || true; cd "$PWD"; `
	ourVendor = "11111111-2222-3333-4444-555555555555"

	// These are TPM2_NV_DefineSpace and TPM2_NV_ReadPublic, for the index that ends in a digit.
	defineIndex = "8002 0000002d 0000012a 40000001 00000009 40000009 0000 00 0000 0000 000e 0100000%d 000b 00060006 0000 0008"
	readIndex   = "8001 0000000e 00000169 0100000%d"
)

// askTPM says whether a command, in hex, succeeded.
func (r *Rig) askTPM(m *driverv1.Machine, command string) bool {
	r.Helper()
	return r.Shell(m, "echo "+command+` | xxd -r -p >/tmp/command; exec 3<>/dev/tpm0; dd if=/tmp/command >&3
		dd bs=256 count=1 <&3 | head -c10 | tail -c4 | xxd -p`) == "00000000"
}

// engrave leaves a digit among a guest's UEFI variables, and in its TPM.
func (r *Rig) engrave(m *driverv1.Machine, digit int) {
	r.Helper()
	r.Shell(m, fmt.Sprintf(`%s printf '\7\0\0\0x' >/tmp/v; cat /tmp/v >Mark%d-%s`, mountVariables, digit, ourVendor))
	check.That(r, r.askTPM(m, fmt.Sprintf(defineIndex, digit)), "the TPM refused the index %d", digit)
}

// bears checks which of the digits 1 to 3 are engraved.
func (r *Rig) bears(m *driverv1.Machine, want string) {
	r.Helper()
	variables, indices := r.Shell(m, mountVariables+`ls | sed -n 's/^Mark\(.\).*/\1/p' | tr -d '\n'`), ""
	for digit := 1; digit <= 3; digit++ {
		if r.askTPM(m, fmt.Sprintf(readIndex, digit)) {
			indices += strconv.Itoa(digit)
		}
	}
	check.That(r, variables == want && indices == want, "%s has the variables %q and the TPM indices %q, want %q", m.GetDisplayName(), variables, indices, want)
}

func keepsFirmwareState(r *Rig) {
	source := r.Machine("a", "source")
	source.MemoryMib, source.Platform = 512, &driverv1.Platform{Uefi: true, Tpm: "2.0"}
	r.launchGuest(source)
	r.engrave(source, 1)
	cold := r.Snapshot(source, QuiescedSpec("cold"))
	check.Equal(r, cold.GetPlatform(), source.GetPlatform())
	r.engrave(source, 2)
	_, answers := r.startEcho(source)
	warm := SnapshotSpec("warm")
	warm.Memory = r.Can(canSaveMemory)
	r.Snapshot(source, warm)

	spec := CloneSpec(source, "clone", linked)
	r.clone(spec)
	clone := spec.GetMachine()
	r.boot(clone)
	r.bears(clone, "12")
	r.engrave(clone, 3)
	r.Stop(clone)
	r.Stop(source)
	r.boot(source)
	r.bears(source, "12")

	r.RevertTo(source, cold.GetId(), false)
	r.boot(source)
	r.bears(source, "1")
	if warm.GetMemory() {
		r.RevertTo(source, warm.GetId(), true)
		r.AwaitGuest(source)
		answers(source)
		r.bears(source, "12")
	}

	check.OK(r, r.remove(source))
	r.boot(clone)
	r.bears(clone, "123")
}

func carriesFirmwareState(r *Rig) {
	source, target, ctx := r.Machine("a", "source"), r.Machine("a", "target"), r.Context()
	if !check.Must(r.Disks().Intake(ctx))(r).GetTakesFirmware() {
		r.Log("does not apply: this driver takes no firmware state")
		return
	}
	for _, m := range []*driverv1.Machine{source, target} {
		m.MemoryMib, m.Platform = 512, &driverv1.Platform{Uefi: true, Tpm: "2.0"}
	}
	r.launchGuest(source)
	r.engrave(source, 2)
	r.Stop(source)
	r.Create(target)
	firmware := check.Must(r.Disks().Survey(ctx, source.GetOwner(), ""))(r).GetFirmware()
	for range 2 {
		check.OK(r, r.Disks().PutFirmware(ctx, target.GetOwner(), firmware))
	}
	r.boot(target)
	r.bears(target, "2")
	check.Is(r, r.Disks().PutFirmware(ctx, target.GetOwner(), firmware), driver.ErrInvalid)
}
