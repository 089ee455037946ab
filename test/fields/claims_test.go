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
	"VMImage spec.distribution.variant",
	"VMImage spec.distribution.version",
	"VMNetworkAttachment spec.metadata",
	"VMNetworkAttachment spec.security.firewall.rules[].name",
	"VMClone spec.metadata",
	"VMMigration spec.metadata",
	"MigrationPlan spec.vms[].title",
	"Provider spec.kubevirt.providerNetwork",
	"VirtualMachineInstancetype spec.gpus[].name",
	"VirtualMachineInstancetype spec.hostDevices[].name",
	"VirtualMachineClusterInstancetype spec.gpus[].name",
	"VirtualMachineClusterInstancetype spec.hostDevices[].name",
	"VMSnapshot spec.metadata",
	"VirtualMachine spec.importedDisk.source",
	"VirtualMachine spec.importedDisk.migrationRef",
}

// neverSet are status fields that are about something that Drover does not have, as their documentation says.
var neverSet = []string{"VMNetworkAttachment status.ipAllocations[].leaseExpiry"}

// imageStore is where a claimed field must be seen to arrive.
const imageStore = "images"

const sandboxTest = "TestSandboxesInACluster"

type claim struct{ where, proof string }

// claims names, for each field that acts outside a Machine, the test that shows its effect.
var claims = map[string]claim{
	"Provider spec.sandboxNetworkRef":                  {"controller", sandboxTest},
	"Sandbox spec":                                     {"controller", sandboxTest},
	"Sandbox spec.podTemplate.spec":                    {"sandbox nodes", "TestEachFieldOfAPodHasAnEffectOrIsNamed"},
	"SandboxTemplate spec":                             {"controller", sandboxTest},
	"SandboxTemplate spec.podTemplate.spec":            {"sandbox nodes", "TestEachFieldOfAPodHasAnEffectOrIsNamed"},
	"SandboxTemplate spec.networkPolicy":               {"sandbox nodes", "TestASandboxReachesOnlyWhatItsRulesAllow"},
	"SandboxClaim spec":                                {"controller", sandboxTest},
	"SandboxWarmPool spec":                             {"controller", sandboxTest},
	"SandboxWarmPool spec.readinessGracePeriodSeconds": {"sandbox nodes", "TestLongAnUnreadyMemberHasItsGracePeriod"},

	"Provider spec.runtime":           {"controller", "TestARuntimeShapesItsDeployment"},
	"Provider spec.remote":            {"controller", "TestAnEnrolledHostRunsVMs"},
	"Provider spec.type":              {"controller", "TestAProviderReportsItsHypervisor"},
	"Provider spec.allowedNamespaces": {"controller", "TestANamespaceIsAWall"},
	"Provider spec.hostDevices":       {"qemu libvirt proxmox kubevirt", "TestAProviderOffersItsDevicesByNamespace"},
	"Provider spec.accelerator":       {"qemu libvirt", "TestAProvidersSettingsReachItsDriver"},
	"Provider spec.allowedPaths":      {"qemu libvirt", "TestAProvidersSettingsReachItsDriver"},

	"Provider spec.credentialSecretRef": {"controller", "TestALoginRotatesWithoutARestart"},
	"Provider spec.caBundleRef":         {"controller", "TestALoginRotatesWithoutARestart"},
	"Provider spec.healthCheck":         {"controller", "TestHealthChangesAtItsThresholds"},

	"VirtualMachine spec.instancetype": {"controller", "TestAVMKeepsTheRevisionOfItsInstancetype"},
	"Instancetype spec.nodeSelector":   {"controller", "TestAVMKeepsTheRevisionOfItsInstancetype"},
	"VMImage spec.source.proxmox":      {imageStore, "TestTemplatesAreFoundAndCopiedOrLinked"},
	"VMImage spec.source.dataVolume":   {imageStore, "TestATenantReachesNeitherTheClustersURLsNorItsVolumes"},

	"DiskClaim spec": {"controller", "TestClaimsBelongToTheirOrdinal"},
	"IPClaim spec":   {"controller", "TestNoAddressIsGivenTwice"},
	"VMNetworkAttachment spec.ipAllocation.poolConfig.poolRef": {"controller", "TestNoAddressIsGivenTwice"},
	"VirtualMachine spec.networks[].networkRef":                {"controller", "TestANetworkInUseStays"},

	"VMImage spec.source.builtin":                           {"qemu libvirt vsphere proxmox kubevirt", "TestALifeFromLaunchToDelete"},
	"VMImage spec.source.catalog":                           {imageStore, "TestThePublishersChecksumFileIsObeyed"},
	"VMImage spec.source.upload":                            {imageStore, "TestAnUploadIsWholeOrAbsent"},
	"VMImage spec.source.registry":                          {imageStore, "TestAContainerDiskIsPulled"},
	"VMImage spec.source.http.url":                          {imageStore, "TestAnImageIsDownloadedOnceWithItsLogin"},
	"VMImage spec.source.http.headers":                      {imageStore, "TestAnImageIsDownloadedOnceWithItsLogin"},
	"VMImage spec.source.http.authentication.basicAuth":     {imageStore, "TestAnImageIsDownloadedOnceWithItsLogin"},
	"VMImage spec.source.http.authentication.bearer":        {imageStore, "TestALoginGoesOnlyToItsOwnServer"},
	"VMImage spec.source.http.authentication.clientCert":    {imageStore, "TestTLSAndAClientCertificate"},
	"VMImage spec.source.http.checksum":                     {imageStore, "TestChecksums"},
	"VMImage spec.source.http.checksumType":                 {imageStore, "TestChecksums"},
	"VMImage spec.source.http.timeout":                      {imageStore, "TestADownloadEndsAtItsTimeoutOrWithItsObject"},
	"VMImage spec.source.libvirt.path":                      {imageStore, "TestAProvidersSettingsReachItsDriver"},
	"VMImage spec.source.libvirt.url":                       {imageStore, "TestADescriptorsFilesAndAMissingFileAreDownloaded"},
	"VMImage spec.source.libvirt.format":                    {imageStore, "TestEveryFormatGivesTheSameDisk"},
	"VMImage spec.source.libvirt.checksum":                  {imageStore, "TestChecksums"},
	"VMImage spec.source.libvirt.checksumType":              {imageStore, "TestChecksums"},
	"VMImage spec.prepare.validateChecksum":                 {imageStore, "TestChecksumsAsPeopleWriteThem"},
	"VMImage spec.prepare.onMissing":                        {imageStore, "TestThePolicySaysWhenToDownload"},
	"VMImage spec.prepare.force":                            {imageStore, "TestThePolicySaysWhenToDownload"},
	"VMImage spec.prepare.retries":                          {imageStore, "TestOnlyAFailureThatMayPassIsRetried"},
	"VMImage spec.prepare.timeout":                          {imageStore, "TestADownloadEndsAtItsTimeoutOrWithItsObject"},
	"VMImage spec.prepare.optimization.enableDeltaSync":     {imageStore, "TestThePolicySaysWhenToDownload"},
	"VMImage spec.prepare.optimization.convertFormat":       {imageStore, "TestAnImageIsStoredAsAsked"},
	"VMImage spec.prepare.optimization.enableCompression":   {imageStore, "TestAnImageIsStoredAsAsked"},
	"VMImage spec.prepare.optimization.removeUnusedSpace":   {imageStore, "TestAnImageIsStoredAsAsked"},
	"VMImage spec.prepare.storage.compression":              {imageStore, "TestAnImageIsStoredAsAsked"},
	"VMImage spec.prepare.storage.preferredFormat":          {imageStore, "TestAnImageIsStoredAsAsked"},
	"VMImage spec.prepare.storage.libvirt.allocationPolicy": {imageStore, "TestAnImageIsStoredAsAsked"},
	"VMImage spec.prepare.storage.libvirt.preallocation":    {imageStore, "TestAnImageIsStoredAsAsked"},

	"VMImage spec.source.libvirt.storagePool":          {imageStore, "TestAnImageStaysWhileAnyDiskIsOverIt"},
	"VMImage spec.prepare.storage.libvirt.storagePool": {imageStore, "TestAnImageStaysWhileAnyDiskIsOverIt"},
	"VMImage spec.prepare.storage.vsphere":             {imageStore, "TestAnImageArrivesAsAMarkedTemplateWithItsContent"},
	"VMImage spec.source.vsphere.templateName":         {imageStore, "TestATemplateIsFoundByNameOrPathOrTheCauseIsGiven"},
	"VMImage spec.source.vsphere.contentLibrary":       {imageStore, "TestLibraryItems"},
	"VMImage spec.source.vsphere.ovaURL":               {imageStore, "TestAnApplianceKeepsItsDisksAndHardware"},
	"VMImage spec.source.vsphere.checksum":             {imageStore, "TestAnApplianceKeepsItsDisksAndHardware"},
	"VMImage spec.source.vsphere.checksumType":         {imageStore, "TestAnApplianceKeepsItsDisksAndHardware"},
	"VMImage spec.source.vsphere.providerRef":          {"controller", "TestEachProviderReadsItsOwnSectionOfAnImage"},

	"VMNetworkAttachment spec.network.vsphere.vlan.type": {"controller", "TestAVLANsTypeMustAgreeWithItsTags"},

	"VMSnapshot spec.vmRef":                               {"controller", "TestSnapshotsFormATree"},
	"VMSnapshot spec.metadata.pinned":                     {"controller", "TestRetentionSparesThePinnedTheNeededAndTheLastGood"},
	"VMSnapshot spec.retentionPolicy":                     {"controller", "TestRetentionSparesThePinnedTheNeededAndTheLastGood"},
	"VMSnapshot spec.schedule.concurrencyPolicy":          {"controller", "TestConcurrencyPolicies"},
	"VMSnapshot spec.schedule.cronSpec":                   {"controller", "TestABadScheduleIsRefused"},
	"VMSnapshot spec.schedule.enabled":                    {"controller", "TestABadScheduleIsRefused"},
	"VMSnapshot spec.schedule.timezone":                   {"controller", "TestABadScheduleIsRefused"},
	"VMSnapshot spec.schedule.suspend":                    {"controller", "TestAScheduleKeepsItsHistoryAndCatchesUpOnce"},
	"VMSnapshot spec.schedule.failedJobsHistoryLimit":     {"controller", "TestAScheduleKeepsItsHistoryAndCatchesUpOnce"},
	"VMSnapshot spec.schedule.successfulJobsHistoryLimit": {"controller", "TestAScheduleKeepsItsHistoryAndCatchesUpOnce"},

	"VMSet spec.minReadySeconds":                      {"controller", "TestASetKeepsItsOrder"},
	"VMSet spec.persistentVolumeClaimRetentionPolicy": {"controller", "TestClaimsBelongToTheirOrdinal"},
	"VMSet spec.readyWhen":                            {"controller", "TestPowerAndSizeChangeInPlace"},
	"VMSet spec.revisionHistoryLimit":                 {"controller", "TestABadRevisionStopsAndACorrectedOneGoesOn"},
	"VMSet spec.selector":                             {"controller", "TestASetKeepsItsOrder"},
	"VMSet spec.serviceName":                          {"controller", "TestReadyMembersAreAServicesEndpoints"},
	"VMSet spec.template.metadata":                    {"controller", "TestASetKeepsItsOrder"},
	"VMSet spec.volumeClaimTemplates":                 {"controller", "TestClaimsBelongToTheirOrdinal"},

	"VMSet spec.nodePool.kubeconfigSecretRef": {"controller", "TestAPoolSuppliesTheClusterOfAKubeconfig"},
	"VMSet spec.nodePool.joinTimeout":         {"controller", "TestFailedMembersAreReplacedUnlessManyFail"},
	"VMSet spec.nodePool.healthTimeout":       {"controller", "TestFailedMembersAreReplacedUnlessManyFail"},
	"VMSet spec.nodePool.drainTimeout":        {"controller", "TestFailedMembersAreReplacedUnlessManyFail"},
	"VMSet spec.nodePool.maxUnhealthy":        {"controller", "TestFailedMembersAreReplacedUnlessManyFail"},

	"Provider spec.allHosts":           {"controller", "TestEachConstraintFiltersOrPrefers"},
	"Provider spec.hosts":              {"controller", "TestEachConstraintFiltersOrPrefers"},
	"VirtualMachine spec.placementRef": {"controller", "TestVMsThatAreCreatedAtOnceKeepTheirRules"},

	"VMPlacementPolicy spec.hard":                {"controller", "TestEachConstraintFiltersOrPrefers"},
	"VMPlacementPolicy spec.soft":                {"controller", "TestEachConstraintFiltersOrPrefers"},
	"VMPlacementPolicy spec.hard.tolerations":    {"controller", "TestTaintsAndTolerations"},
	"VMPlacementPolicy spec.soft.tolerations":    {"controller", "TestTaintsAndTolerations"},
	"VMPlacementPolicy spec.affinity":            {"controller", "TestAffinityRules"},
	"VMPlacementPolicy spec.antiAffinity":        {"controller", "TestAffinityRules"},
	"VMPlacementPolicy spec.resourceConstraints": {"controller", "TestResourcesAndSecurity"},
	"VMPlacementPolicy spec.securityConstraints": {"controller", "TestResourcesAndSecurity"},
	"VMPlacementPolicy spec.priority":            {"controller", "TestPriorityAndWeight"},
	"VMPlacementPolicy spec.weight":              {"controller", "TestPriorityAndWeight"},

	"VMMigration spec.source":                                     {"controller", "TestPreflightChangesNothing"},
	"VMMigration spec.source.vmRef":                               {"controller", "TestAColdMoveKeepsTheMachineAndFencesItsSource"},
	"VMMigration spec.source.powerOffBeforeMigration":             {"controller", "TestAColdMoveKeepsTheMachineAndFencesItsSource"},
	"VMMigration spec.source.snapshotRef":                         {"controller", "TestACopyOfARunningSourceHasNoNICs"},
	"VMMigration spec.source.deleteAfterMigration":                {"controller", "TestASourceIsDeletedOnlyAfterEveryCheck"},
	"VMMigration spec.options.mode":                               {"controller", "TestAWarmMoveFollowsItsSourceUntilTheCutover"},
	"VMMigration spec.options.cutover":                            {"controller", "TestAWarmMoveFollowsItsSourceUntilTheCutover"},
	"VMMigration spec.options.preflightOnly":                      {"controller", "TestPreflightChangesNothing"},
	"VMMigration spec.options.diskFormat":                         {"controller", "TestPreflightChangesNothing"},
	"VMMigration spec.options.bandwidthLimit":                     {"controller", "TestACopyKeepsItsLimitAndShowsItsProgress"},
	"VMMigration spec.options.cleanupPolicy":                      {"controller", "TestAStagedCopyFollowsItsCleanupPolicy"},
	"VMMigration spec.options.compress":                           {"controller", "TestAStagedCopyFollowsItsCleanupPolicy"},
	"VMMigration spec.options.retryPolicy":                        {"controller", "TestAFaultEndsInAVerifiedTargetOrAnUnharmedSource"},
	"VMMigration spec.options.timeout":                            {"controller", "TestAFaultEndsInAVerifiedTargetOrAnUnharmedSource"},
	"VMMigration spec.options.verifyChecksums":                    {"controller", "TestACopyOfARunningSourceHasNoNICs"},
	"VMMigration spec.options.validationChecks":                   {"controller", "TestACopyOfARunningSourceHasNoNICs"},
	"VMMigration spec.options.validationChecks.checkBoot":         {"controller", "TestASourceIsDeletedOnlyAfterEveryCheck"},
	"VMMigration spec.options.validationChecks.checkConnectivity": {"controller", "TestASourceIsDeletedOnlyAfterEveryCheck"},
	"VMMigration spec.options.adaptGuest":                         {"controller", "TestAGuestWithAStaticAddressIsRehearsedAndMovesToVirtio"},
	"VMMigration spec.options.adaptGuest.nics[].gateways":         {"controller", "TestWindowsGetsItsAddressesAndNoOtherText"},
	"VMMigration spec.options.adaptGuest.nics[].dns":              {"controller", "TestWindowsGetsItsAddressesAndNoOtherText"},
	"VMMigration spec.options.rehearsalNetworkRef":                {"controller", "TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied"},
	"MigrationPlan spec.from":                                     {"controller", "TestAPlanMovesNothingWhileItIsBlocked"},
	"MigrationPlan spec.to":                                       {"controller", "TestAPlanMovesNothingWhileItIsBlocked"},
	"MigrationPlan spec.started":                                  {"controller", "TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied"},
	"MigrationPlan spec.paused":                                   {"controller", "TestAPlanMovesNothingWhileItIsBlocked"},
	"MigrationPlan spec.adaptGuests":                              {"controller", "TestAGuestWithAStaticAddressIsRehearsedAndMovesToVirtio"},
	"MigrationPlan spec.checks":                                   {"controller", "TestNetworksAndStorageAreProposedByNameAndVLAN"},
	"MigrationPlan spec.rehearsalNetworkRef":                      {"controller", "TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied"},
	"MigrationPlan spec.limits":                                   {"controller", "TestAPlanKeepsItsLimitsFull"},
	"MigrationPlan spec.limits.bandwidth":                         {"controller", "TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied"},
	"MigrationPlan spec.networks":                                 {"controller", "TestNetworksAndStorageAreProposedByNameAndVLAN"},
	"MigrationPlan spec.storage":                                  {"controller", "TestNetworksAndStorageAreProposedByNameAndVLAN"},
	"MigrationPlan spec.waves":                                    {"controller", "TestAFailureHoldsItsWaveAndNothingElse"},
	"MigrationPlan spec.vms":                                      {"controller", "TestAPlanMovesNothingWhileItIsBlocked"},
	"MigrationPlan spec.vms[].mode":                               {"controller", "TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied"},
	"MigrationPlan spec.vms[].nics":                               {"controller", "TestNetworksAndStorageAreProposedByNameAndVLAN"},
	"VMMigration spec.storage":                                    {"controller", "TestAStagedCopyFollowsItsCleanupPolicy"},
	"VMMigration spec.storage.s3":                                 {"controller", "TestLongADiskIsStagedOnS3"},
	"VMMigration spec.storage.pvc":                                {"controller", "TestLongDriversInPodsCopyDirectlyOrThroughAClaim"},

	"VMClone spec.source":                   {"controller", "TestEachSourceAndTypeOfClone"},
	"VMClone spec.options.includeSnapshots": {"qemu libvirt; refused on vsphere proxmox kubevirt", "TestEachSourceAndTypeOfClone"},
	"VMClone spec.options.powerOn":          {"controller", "TestEachSourceAndTypeOfClone"},
	"VMClone spec.options.retryPolicy":      {"controller", "TestACloneIsRetriedEverLater"},
	"VMClone spec.options.timeout":          {"controller", "TestACloneEndsWithOneVMOrNone"},

	"VirtualMachine spec.lifecycle.postStart.snapshot":      {"controller", "TestASnapshotCanOutliveItsVM"},
	"VirtualMachine spec.lifecycle.preStop.snapshot":        {"controller", "TestASnapshotCanOutliveItsVM"},
	"VirtualMachine spec.snapshot":                          {"controller", "TestARevertHappensOnceForEachRequest"},
	"VirtualMachine spec.cdroms[].name":                     {"controller", "TestAnInstallerNeedsADiskAndItsDisc"},
	"VirtualMachine spec.disks[].name":                      {"controller", "TestADiskThatLeavesKeepsItsDataUntilTheVMGoes"},
	"VirtualMachine spec.guestSecretRef":                    {"vsphere", "TestAVCenterFromItsLoginToItsLastVM"},
	"VirtualMachine spec.importedDisk.diskID":               {imageStore, "TestAnImportedDiskIsCopied"},
	"VirtualMachine spec.importedDisk.format":               {imageStore, "TestAnImportedDiskIsCopied"},
	"VirtualMachine spec.importedDisk.path":                 {imageStore, "TestAnImportedDiskIsCopied"},
	"VirtualMachine spec.lifecycle.postStart.exec":          {"controller", "TestHooksRunOnceForEachStartAndStop"},
	"VirtualMachine spec.lifecycle.postStart.httpGet":       {"controller", "TestHooksRunOnceForEachStartAndStop"},
	"VirtualMachine spec.lifecycle.preStop.exec":            {"controller", "TestHooksRunOnceForEachStartAndStop"},
	"VirtualMachine spec.lifecycle.preStop.httpGet":         {"controller", "TestHooksRunOnceForEachStartAndStop"},
	"VirtualMachine spec.tags":                              {"qemu firecracker libvirt vsphere proxmox kubevirt", "TestAGuestSeesItsPlatform"},
	"VirtualMachine spec.userData.ignition.secretRef":       {"controller", "TestEachVMHasItsOwnLastingLogin"},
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
	{"Sandbox", sandboxTest, "observedGeneration conditions podIPs nodeName service serviceFQDN selector"},
	{"SandboxClaim", sandboxTest, "observedGeneration conditions sandbox.name sandbox.podIPs sandbox.serviceFQDN"},
	{"SandboxWarmPool", sandboxTest, "conditions replicas readyReplicas selector observedGeneration"},
	{"Provider", "TestAProviderReportsItsHypervisor", "healthy version capabilities conditions observedGeneration lastHealthCheck " +
		"resourceUsage.memory.total resourceUsage.memory.available"},
	{"Provider", "TestARuntimeShapesItsDeployment", "runtime.mode runtime.endpoint runtime.serviceRef runtime.phase runtime.readyReplicas runtime.availableReplicas runtime.message"},
	{"VirtualMachine", "TestParallelCreatesStayWithinAQuota", "charged.cpu charged.memoryMiB charged.disksMiB"},
	{"DiskClaim", "TestKstatusJudgesEveryKind", "observedGeneration"},
	{"Provider", "TestAProvidersAnnotationsAdoptItsVMs", "adoption.lastDiscoveryTime adoption.discoveredVMs adoption.adoptedVMs adoption.failedAdoptions adoption.message"},
	{"Provider", "TestAVCenterFromItsLoginToItsLastVM", "resourceUsage.cpu.total resourceUsage.cpu.used resourceUsage.cpu.available resourceUsage.cpu.usagePercent " +
		"resourceUsage.memory.used resourceUsage.memory.usagePercent resourceUsage.storage.total resourceUsage.storage.used resourceUsage.storage.available resourceUsage.storage.usagePercent"},
	{"Provider", "TestLongOneManifestRunsOnEveryHypervisor", "resourceUsage.network.bytesReceived resourceUsage.network.bytesSent " +
		"resourceUsage.network.packetsReceived resourceUsage.network.packetsSent"},
	{"VirtualMachine", "TestAVCenterFromItsLoginToItsLastVM", "lastTaskRef"},
	{"VirtualMachine", "TestTheStatusNamesAReconfigureWhileItLasts", "reconfigureTaskRef"},
	{"VirtualMachine", "TestACopyOrAForeignDeviceIsReported", "consoleURL"},
	{"Provider", "TestCreateTakesTwoWritesAndARestartNone", "connectedVMs"},
	{"Provider", "TestAProvidersSettingsReachItsDriver", "accelerator"},
	{"IPPool", "TestNoAddressIsGivenTwice", "allocated free allocations[].ip allocations[].vm conditions observedGeneration"},
	{"VMNetworkAttachment", "TestANetworkInUseStays", "ready phase message subnets availableOn connectedVMs conditions observedGeneration " +
		"ipAllocations[].vm ipAllocations[].ip ipAllocations[].mac ipAllocations[].allocatedAt providerStatus{}.available providerStatus{}.id " +
		"providerStatus{}.state providerStatus{}.lastUpdated providerStatus{}.message"},
	{"VMClass", "TestCreateTakesTwoWritesAndARestartNone", "usedByVMs observedGeneration"},
	{"VMClass", "TestRefusedFieldsStopAVMAndHintsDoNot", "conditions"},
	{"VMImage", "TestAnImageSaysWhereItIs", "ready phase message availableOn conditions observedGeneration lastPrepareTime size checksum format " +
		"providerStatus{}.available providerStatus{}.id providerStatus{}.size providerStatus{}.lastUpdated providerStatus{}.message"},
	{"VirtualMachine", "TestCreateTakesTwoWritesAndARestartNone", "id hostedBy bootID powerState phase message ips conditions observedGeneration " +
		"currentResources.cpu currentResources.memoryMiB"},
	{"VMClass", "TestRefusedFieldsStopAVMAndHintsDoNot", "supportedProviders validationResults{}.valid validationResults{}.message " +
		"validationResults{}.warnings validationResults{}.lastValidated"},
	{"VMImage", "TestAnImageIsDownloadedOnceWithItsLogin", "prepareTaskRef providerStatus{}.path importProgress.eta importProgress.percentage " +
		"importProgress.startTime importProgress.totalBytes importProgress.transferRate importProgress.transferredBytes"},
	{"VirtualMachine", "TestAChangeWaitsForOneRestart", "lastReconfigureTime currentResources.gpu.count currentResources.gpu.type currentResources.gpu.memory"},
	{"VirtualMachine", "TestAGuestGetsItsTimeToShutDownAndNoMore", "shutdownDeadline"},
	{"VirtualMachine", "TestAProvidersSettingsReachItsDriver", "provider"},
	{"VirtualMachine", "TestARevertHappensOnceForEachRequest", "lastRevertRequest"},
	{"VirtualMachine", "TestSnapshotsFormATree", "currentSnapshot snapshots[].id snapshots[].name snapshots[].description snapshots[].creationTime " +
		"snapshots[].hasMemory snapshots[].sizeBytes"},
	{"VMSnapshot", "TestSnapshotsFormATree", "snapshotID phase message consistency observedGeneration size virtualSize creationTime completionTime conditions " +
		"parent.name parent.namespace parent.uid children[].name children[].namespace children[].uid providerStatus{}.available providerStatus{}.id " +
		"providerStatus{}.path providerStatus{}.state providerStatus{}.message providerStatus{}.lastUpdated"},
	{"VMSnapshot", "TestSnapshotsOfOneVMQueueAndShowTheirProgress", "taskRef progress.totalBytes progress.completedBytes progress.percentage progress.startTime progress.eta"},
	{"VMSnapshot", "TestAScheduleKeepsItsHistoryAndCatchesUpOnce", "nextScheduleTime"},
	{"VMSnapshot", "TestASingleSnapshotExpiresByItsOwnPolicy", "expiryTime"},
	{"VMClone", "TestACloneHasItsSourcesDataAndItsOwnIdentity", "phase message targetRef.name targetVMID actualCloneType startTime completionTime conditions " +
		"observedGeneration taskRef progress.totalDisks progress.completedDisks progress.overallPercentage progress.eta progress.currentDisk.name " +
		"progress.currentDisk.totalBytes progress.currentDisk.completedBytes progress.currentDisk.percentage progress.currentDisk.transferRate"},
	{"VMMigration", "TestAColdMoveKeepsTheMachineAndFencesItsSource", "phase message conditions observedGeneration startTime completionTime commitTime downtime transport " +
		"targetVMID targetVMRef.name exportID importID progress.currentPhase progress.phaseStartTime progress.totalBytes progress.transferredBytes progress.percentage " +
		"diskInfo.checksum diskInfo.sourceChecksum diskInfo.targetChecksum diskInfo.sourceDiskID diskInfo.targetDiskID diskInfo.sourceFormat diskInfo.targetFormat " +
		"diskInfo.sourceSize diskInfo.targetSize diskInfo.targetPath validationResults.checksumMatch validationResults.diskSizeMatch"},
	{"VMMigration", "TestPreflightChangesNothing", "findings[].severity findings[].cause findings[].message"},
	{"VMMigration", "TestAWarmMoveFollowsItsSourceUntilTheCutover", "snapshotID rounds[].number rounds[].bytes rounds[].duration"},
	{"VMMigration", "TestACopyOfARunningSourceHasNoNICs", "snapshotRef"},
	{"VMMigration", "TestASourceIsDeletedOnlyAfterEveryCheck", "validationResults.bootSuccess validationResults.connectivitySuccess validationResults.validationErrors"},
	{"VMMigration", "TestAFaultEndsInAVerifiedTargetOrAnUnharmedSource", "retryCount lastRetryTime"},
	{"VMMigration", "TestACopyKeepsItsLimitAndShowsItsProgress", "progress.eta progress.transferRate"},
	{"VMMigration", "TestAStagedCopyFollowsItsCleanupPolicy", "storageInfo.url storageInfo.size storageInfo.uploadedAt storageInfo.cleanedUp"},
	{"VMMigration", "TestLongDriversInPodsCopyDirectlyOrThroughAClaim", "storagePVCName taskRef"},
	{"VMMigration", "TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied", "rehearsal.request rehearsal.passed rehearsal.message"},
	{"VMMigration", "TestAGuestWithAStaticAddressIsRehearsedAndMovesToVirtio", "rehearsal.screenshot"},
	{"VMMigration", "TestLongSixVMsLeaveVSphere", "rehearsal.transferRate"},
	{"MigrationPlan", "TestAPlanMovesNothingWhileItIsBlocked", "message conditions observedGeneration findings[].severity findings[].cause findings[].message findings[].vms " +
		"waves[].name waves[].phase waves[].bytes waves[].message vms[].name vms[].phase vms[].bytes vms[].message"},
	{"MigrationPlan", "TestARehearsalLeavesItsSourceRunningAndKeepsWhatItCopied", "transferRate waves[].estimate vms[].percentage"},
	{"VMSet", "TestASetKeepsItsOrder", "replicas readyReplicas availableReplicas updatedReplicas currentReplicas currentRevision updateRevision selector " +
		"observedGeneration conditions vmStatus[].name vmStatus[].phase vmStatus[].ready vmStatus[].revision vmStatus[].creationTime vmStatus[].lastUpdateTime " +
		"updateStatus.phase updateStatus.startTime updateStatus.completionTime updateStatus.updatedVMs updateStatus.pendingVMs"},
	{"VMSet", "TestABadRevisionStopsAndACorrectedOneGoesOn", "vmStatus[].message updateStatus.message updateStatus.failedVMs[].name updateStatus.failedVMs[].reason " +
		"updateStatus.failedVMs[].message updateStatus.failedVMs[].lastAttempt updateStatus.failedVMs[].retryCount"},
	{"VMSet", "TestARevisionsNameIsNeverAnothers", "collisionCount"},
	{"DiskClaim", "TestClaimsBelongToTheirOrdinal", "hostedBy size vm"},
	{"DiskClaim", "TestLongASetRollsAndKeepsItsData", "datastore"},
	{"DiskClaim", "TestAClaimedDiskHasOneVMAndIsNeverMadeAgainBlank", "conditions"},
	{"Instance", "TestAnInstanceFollowsItsMemberAndDeletingItDrains", "nodeRef.name machineRef.apiVersion machineRef.kind machineRef.namespace machineRef.name " +
		"classReference.kind classReference.name currentStatus.phase currentStatus.lastUpdateTime lastOperation.type lastOperation.state " +
		"lastOperation.description lastOperation.lastUpdateTime"},
	{"Instance", "TestAnInstanceLeadsToItsGuestsBootLog", "bootstrapStatus.logsEndpoint bootstrapStatus.description"},
	{"VirtualMachine", "TestAMoveOrATaintIsReported", "placement.host placement.cluster placement.zone placement.region placement.datastore placement.folder " +
		"placement.resourcePool placement.taintedSince"},
	{"VMPlacementPolicy", "TestAMoveOrATaintIsReported", "placementStats.constraintViolations"},
	{"VMPlacementPolicy", "TestVMsThatAreCreatedAtOnceKeepTheirRules", "usedByVMs[].name placementStats.totalPlacements placementStats.successfulPlacements " +
		"placementStats.failedPlacements placementStats.averagePlacementTime placementStats.lastPlacementTime placementStats.placementDistribution"},
	{"VMPlacementPolicy", "TestAPolicySaysWhoCanMeetIt", "conditions observedGeneration validationResults{}.valid validationResults{}.warnings validationResults{}.errors " +
		"validationResults{}.supportedFeatures validationResults{}.unsupportedFeatures validationResults{}.lastValidated validationResults{}.message " +
		"conflictingPolicies[].policyName conflictingPolicies[].conflictType conflictingPolicies[].description conflictingPolicies[].severity " +
		"conflictingPolicies[].resolutionSuggestion"},
	{"VMClone", "TestACloneIsRetriedEverLater", "retryCount lastRetryTime nextRetryTime"},
	{"VMClone", "TestCustomizationFollowsItsSteps", "customizationStatus.started customizationStatus.completed customizationStatus.completedSteps " +
		"customizationStatus.failedSteps customizationStatus.currentStep customizationStatus.message"},
}

// within says whether path is section or lies below it.
func within(path, section string) bool {
	rest, found := strings.CutPrefix(path, section)
	return found && (rest == "" || strings.ContainsAny(rest[:1], ".[{"))
}
