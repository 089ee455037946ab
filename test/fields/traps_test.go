package fields_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

// traps are faults that users of other VM tools have reported, each with the tests that show Drover to be free of it.
// A proof that is no test's name is a scenario of the conformance suite, which every driver runs.
var traps = []struct {
	fault  string
	proofs []string
}{
	1:  {"a retry makes a second VM", []string{"TestEveryOperationOutlivesAFaultAtAnyStep", "a create whose answer is lost makes one VM", "TestASlowCloneIsFoundAgainAfterARestart"}},
	2:  {"a name or ID is taken for ownership", []string{"a stranger's VM with our name is not touched", "TestARecycledIDIsNotOurVM", "TestAnObjectWithoutItsIDMakesNoSecondVM"}},
	3:  {"a failed lookup is taken for absence", []string{"TestAFailedLookupIsNotAnAbsentVM", "TestAVMThatANodeLacksIsFoundOnAnother", "a hypervisor that is cut off is not taken for an empty one"}},
	4:  {"a restore replays work", []string{"TestARestoredObjectFindsItsVMOrIsLost", "TestAMigrationFromABackupTouchesNeitherVM", "TestARevertHappensOnceForEachRequest", "TestACloneEndsWithOneVMOrNone"}},
	5:  {"GitOps tools see drift", []string{"TestCreateTakesTwoWritesAndARestartNone", "TestEveryOperationOutlivesAFaultAtAnyStep", "TestScripts"}},
	6:  {"the finalizer goes before the VM", []string{"TestAnObjectGoesOnlyAfterItsVM"}},
	7:  {"credentials are deleted first", []string{"TestSecretProviderAndVMGoInAnyOrder"}},
	8:  {"a backing file is deleted or replaced", []string{"a linked one is made once, and outlasts all that is done to its source", "TestOnlyWhatNothingNeedsIsCollected", "TestAnImageStaysWhileAnyDiskIsOverIt"}},
	9:  {"an image refers to host files", []string{"TestWhatReachesOutsideTheFileIsRefusedByName"}},
	10: {"a clone shares UEFI variables", []string{"a UEFI guest's variables and TPM are reverted and cloned"}},
	11: {"snapshots fail on UEFI guests", []string{"a UEFI guest's variables and TPM are reverted and cloned", "TestLongACrashInARevertKeepsUEFIVariablesWithTheDisks"}},
	12: {"growing a disk recreates it", []string{"TestDisksComeGrowAndGoLive", "TestARefusedEditChangesNothingButTheVMCanStop"}},
	13: {"clones get the same address", []string{"TestACloneHasItsSourcesDataAndItsOwnIdentity", "TestCloudInit"}},
	14: {"first boot runs again", []string{"TestEachVMHasItsOwnLastingLogin", "TestAColdMoveKeepsTheMachineAndFencesItsSource", "TestLongOneManifestRunsOnEveryHypervisor"}},
	15: {"the seed disk is invisible", []string{"TestTinyTakesItsSettingsFromTheSeed", "TestAStockCloudImageIsSetUpAndReached"}},
	16: {"a MAC of digits is read as a number", []string{"TestCloudInit"}},
	17: {"the wrong IP is reported", []string{"TestOnlyUsableAddressesOnOurNICsAreReported", "TestAChannelRecoversFromAnAgentThatMisbehaves"}},
	18: {"vSphere ignores user data", []string{"TestTheGuestsDocumentsGoIntoGuestinfoAlone"}},
	19: {"vCenter sessions expire or pile up", []string{"TestAnExpiredSessionCostsOneLoginAndNoCall", "TestABrokenConnectionLeavesNoSessionOrCollectorBehind", "TestAWrongPasswordIsTriedOnceInAWhile"}},
	20: {"libvirt calls hang", []string{"TestALibvirtdThatRestartsIsFollowed", "a call to a frozen hypervisor ends with its context"}},
	21: {"Firecracker runs on after a poweroff", []string{"TestLongAGuestPowersOffRebootsAndRunsOnFromMemory"}},
	22: {"nextid is only a hint", []string{"TestParallelCreatesEachGetAVM"}},
	23: {"Proxmox VE's locks time out", []string{"TestALockIsWaitedForAndNeverForced"}},
	24: {"a task with warnings is taken for failed", []string{"TestAWarningIsASuccessAndAFailureHasItsLog"}},
	25: {"not found is an HTTP 500", []string{"TestAVMThatANodeLacksIsFoundOnAnother"}},
	26: {"sshkeys is encoded twice, which is why keys travel in the seed", []string{"TestTheSeedIsADiscThatFollowsTheMachine"}},
	27: {"snippets cannot be uploaded", []string{"TestTheSeedIsADiscThatFollowsTheMachine"}},
	28: {"a disk arrives and does not boot", []string{"TestLongADiskGoesBetweenEveryPairAndBoots", "TestASourceIsDeletedOnlyAfterEveryCheck", "TestAMigrationOutlivesACrashAfterEachCall"}},
	29: {"temporary snapshots pile up", []string{"TestAFaultEndsInAVerifiedTargetOrAnUnharmedSource"}},
	30: {"a new disk renames the NIC", []string{"TestDisksKeepTheirDataAndDevicesTheirPlaces", "TestAVMWithEveryPortTakenBoots"}},
	31: {"the CPU model is too old", []string{"TestAGuestSeesItsPlatform", "TestLongAGuestSeesItsPlatform"}},
	32: {"someone else's disk is destroyed", []string{"someone else's disk is reported and outlives the VM"}},
	33: {"a port group with a slash is not found", []string{"TestAPortGroupIsFoundByTheNameThatVCenterDisplays"}},
	34: {"clones draw the same random numbers", []string{"an instant clone has its source's process, and its own name, MAC and random numbers", "TestSandboxesAreTheirOwnAndAreContained"}},
}

func TestEveryTrapHasATest(t *testing.T) {
	tests, suite := allTests(t), ""
	for _, file := range check.Must(filepath.Glob(host.Repo("internal", "driver", "drivertest", "*.go")))(t) {
		suite += string(check.Must(os.ReadFile(file))(t))
	}
	for _, trap := range traps[1:] {
		check.That(t, len(trap.proofs) > 0, "nothing shows that %s", trap.fault)
		for _, proof := range trap.proofs {
			check.That(t, tests[proof] || strings.Contains(suite, `{"`+proof+`"`), "there is no test %q", proof)
		}
	}
	known := regexp.MustCompile(`(?m)^\d+\. `).FindAll(check.Must(os.ReadFile(host.Shared(t, "traps.md")))(t), -1)
	check.Equal(t, len(traps[1:]), len(known))
}
