package fields_test

import "strings"

// This file says what cannot be seen in a driver's plan. A claim covers a field and all below it.

// descriptive fields are names, notes and labels.
var descriptive = []string{
	"VMImage spec.metadata.annotations",
	"VMImage spec.metadata.description",
	"VMImage spec.metadata.displayName",
	"VMImage spec.metadata.tags",
	"VMImage spec.metadata.version",
	"VMImage spec.distribution.kernel",
	"VMImage spec.distribution.name",
	"VMImage spec.distribution.variant",
	"VMImage spec.distribution.version",
}

type claim struct{ where, proof string }

// claims names, for each field that acts outside a Machine, the test that shows its effect.
var claims = map[string]claim{
	"Provider spec.type":              {"controller", "TestAProviderReportsItsHypervisor"},
	"Provider spec.allowedNamespaces": {"controller", "TestANamespaceIsAWall"},
	"Provider spec.accelerator":       {"qemu", "TestAProvidersSettingsReachItsDriver"},
	"Provider spec.allowedPaths":      {"qemu", "TestAProvidersSettingsReachItsDriver"},

	"VMImage spec.source.builtin":              {"qemu", "TestALifeFromLaunchToDelete"},
	"VMImage spec.source.libvirt.path":         {"qemu", "TestAProvidersSettingsReachItsDriver"},
	"VMImage spec.source.libvirt.format":       {"qemu", "TestAFileIsImported"},
	"VMImage spec.source.libvirt.checksum":     {"qemu", "TestChecksums"},
	"VMImage spec.source.libvirt.checksumType": {"qemu", "TestChecksums"},
	"VMImage spec.prepare.validateChecksum":    {"qemu", "TestChecksumsAsPeopleWriteThem"},

	"VirtualMachine spec.classRef":                          {"controller", "TestANamespaceIsAWall"},
	"VirtualMachine spec.imageRef":                          {"controller", "TestAnImageSaysWhereItIs"},
	"VirtualMachine spec.providerRef":                       {"controller", "TestAVMGoesToAProviderThatItsSpecAllows"},
	"VirtualMachine spec.providerSelector":                  {"controller", "TestAVMGoesToAProviderThatItsSpecAllows"},
	"VirtualMachine spec.powerState":                        {"controller", "TestTheThreePowerStates"},
	"VirtualMachine spec.lifecycle.gracefulShutdownTimeout": {"controller", "TestAGuestGetsItsTimeToShutDownAndNoMore"},
	"VirtualMachine spec.deletionPolicy":                    {"controller", "TestAnObjectWithoutItsIDMakesNoSecondVM"},
	"VirtualMachine spec.userData.cloudInit.secretRef":      {"controller", "TestAVMNamesWhatItWaitsFor"},
	"VirtualMachine spec.metaData.cloudInit.secretRef":      {"controller", "TestAVMNamesWhatItWaitsFor"},
}

// reported lists, by the test that reads them, the status fields that a controller fills in. The rest are pending.
var reported = []struct{ kind, proof, names string }{
	{"Provider", "TestAProviderReportsItsHypervisor", "healthy version capabilities conditions observedGeneration"},
	{"Provider", "TestCreateTakesTwoWritesAndARestartNone", "connectedVMs"},
	{"Provider", "TestAProvidersSettingsReachItsDriver", "accelerator"},
	{"VMClass", "TestCreateTakesTwoWritesAndARestartNone", "usedByVMs observedGeneration"},
	{"VMClass", "TestRefusedFieldsStopAVMAndHintsDoNot", "conditions"},
	{"VMImage", "TestAnImageSaysWhereItIs", "ready phase message availableOn conditions observedGeneration lastPrepareTime size checksum format " +
		"providerStatus{}.available providerStatus{}.id providerStatus{}.size providerStatus{}.lastUpdated providerStatus{}.message"},
	{"VirtualMachine", "TestCreateTakesTwoWritesAndARestartNone", "id bootID powerState phase message ips conditions observedGeneration " +
		"currentResources.cpu currentResources.memoryMiB"},
	{"VirtualMachine", "TestAGuestGetsItsTimeToShutDownAndNoMore", "shutdownDeadline"},
	{"VirtualMachine", "TestAProvidersSettingsReachItsDriver", "provider"},
}

// within says whether path is section or lies below it.
func within(path, section string) bool {
	rest, found := strings.CutPrefix(path, section)
	return found && (rest == "" || strings.ContainsAny(rest[:1], ".[{"))
}
