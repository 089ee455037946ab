//go:build long

package e2e_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

// withNoise launches web, and gives it this much that neither compresses nor is a hole. It returns its checksum.
func withNoise(s *testenv.Standalone, provider string, mib int) string {
	s.Feed(testenv.Manifest("web", "providerRef: {name: "+provider+"}, disks: [{name: data, sizeGiB: 1}]"), "apply", "--wait", "-f", "-")
	return s.InGuest("web", fmt.Sprintf("echo precious >/root/file; dd if=/dev/urandom of=/dev/vdb bs=1M count=%d conv=fsync; %s", mib, noise(mib)))
}

func noise(mib int) string {
	return fmt.Sprintf("cat /root/file; head -c %d /dev/vdb | md5sum", mib<<20)
}

func TestLongADiskGoesBetweenEveryPairAndBoots(t *testing.T) {
	kvm, s := libvirtd.Start(t), testenv.Up(t)
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	want, vm := withNoise(s, "local", 3)+s.InGuest("web", whoAmI), "web"
	v, pve := s.AddVCenter(), s.AddProxmox()
	_, virt := s.AddKubeVirt()
	// As five is prime, each stride is a round trip through all, and the four of them take every pair once.
	providers := []string{"local", "kvm", "vcenter", "pve", "virt"}
	for stride := 1; stride < len(providers); stride++ {
		s.Do("stop", vm)
		var sum string
		for step := range providers {
			to := providers[(step+1)*stride%len(providers)]
			next := fmt.Sprint(to, "-", stride)
			s.Do("migrate", vm, "--to", to, "--name", next, "--delete-source")
			status := s.AwaitMigration(vm, "its end", testenv.HasEnded)
			sum, vm = cmp.Or(sum, status.DiskInfo.SourceChecksum), next
			check.That(t, sum != "" && status.DiskInfo.TargetChecksum == sum && *status.ValidationResults.ChecksumMatch, "the disk left as %s, and reached %s as %+v", sum, to, status.DiskInfo)
		}
		s.Do("start", vm)
		check.Equal(t, s.InGuest(vm, noise(3)+"; "+whoAmI), want)
	}
	s.Do("delete", vm)
	check.Equal(t, slices.Concat(kvm.Leftovers(), v.Operator(t).Leftovers(), pve.Leftovers(), virt.Leftovers()), nil)
	s.AssertEmpty()
}

func TestLongAGuestLeavesWarmForEachSimulator(t *testing.T) {
	s := testenv.Up(t)
	s.AddVCenter()
	s.AddProxmox()
	s.AddKubeVirt()
	s.Do("launch", "web")
	vm := "web"
	for _, provider := range []string{"vcenter", "pve", "virt"} {
		s.StartRecords(vm, provider, 20)
		s.Do("migrate", vm, "--to", provider, "--name", "on-"+provider, "--warm")
		s.Do("migrate", "on-"+provider, "--to", "local", "--name", "from-"+provider)
		hasRecords(s, "from-"+provider, provider, s.Acknowledged(vm, provider))
		vm = "from-" + provider
	}
}

func TestLongAGuestMovesLiveBetweenTwoLibvirtHosts(t *testing.T) {
	a, b := libvirtd.StartPair(t)
	s := testenv.Up(t)
	s.Do("provider", "add", "a", "--endpoint", a.URI())
	s.Do("provider", "add", "b", "--endpoint", b.URI())
	movesLiveAndBack(t, s)
	check.Equal(t, slices.Concat(a.Leftovers(), b.Leftovers()), nil)
}

func TestLongAGuestMovesLiveBetweenTwoQEMUHosts(t *testing.T) {
	s := testenv.Up(t)
	s.Do("provider", "drain", "local")
	a, b := enrol(t, s, "a", t.TempDir()), enrol(t, s, "b", t.TempDir())
	movesLiveAndBack(t, s)

	data := withNoise(s, "a", 32)
	s.InGuest("web", "sync")
	underWay := func() {
		check.Eventually(t, "the target's QEMU", func() (bool, any) { return len(host.QEMUs(t, b.Dir.Path("providers", "b"))) > 0, nil })
		status := s.AwaitMigration("web", "its status", func(api.VMMigrationStatus) bool { return true })
		check.That(t, !testenv.HasEnded(status), "it has ended too soon: %+v", status)
	}
	move := func() {
		s.Do("migrate", "web", "--to", "b", "--live", "--bandwidth", "8Mi", "--no-wait")
		underWay()
	}
	// A source that stops half-way has not moved.
	move()
	host.Kill(t, host.QEMUs(t, a.Dir.Path("providers", "a"))[0])
	status := s.AwaitMigration("web", "its end", testenv.HasEnded)
	check.That(t, status.Phase == api.MigrationPhaseFailed && status.CommitTime == nil, "the status is %+v", status)
	want := data + s.InGuest("web", boot)

	move()
	for _, harm := range []func(){b.crash, a.crash, func() { s.Kill(); s.Up() }} {
		underWay()
		harm()
	}
	status = s.AwaitMigration("web", "its end", testenv.HasEnded)
	check.That(t, status.Phase == api.MigrationPhaseReady, "the status is %+v", status)
	check.Equal(t, s.InGuest("web-b", "echo 3 >/proc/sys/vm/drop_caches; "+noise(32)+"; "+boot), want)
	s.Do("delete", "web", "web-b")
	check.Equal(t, slices.Concat(host.Leftovers(t, a.Dir.Path("providers", "a")), host.Leftovers(t, b.Dir.Path("providers", "b"))), nil)
}

const boot = "cat /proc/sys/kernel/random/boot_id; "

// movesLiveAndBack is for the Providers a and b.
func movesLiveAndBack(t *testing.T, s *testenv.Standalone) {
	data := withNoise(s, "a", 3)
	want := s.InGuest("web", boot) + data
	s.StartRecords("web", "live", 20)
	s.Do("migrate", "web", "--to", "b", "--live", "--timeout", "3m")
	check.Equal(t, s.InGuest("web-b", boot+"echo 3 >/proc/sys/vm/drop_caches; "+noise(3)), want)
	t.Log("the guest stood still for", s.AwaitMigration("web", "its end", testenv.HasEnded).Downtime)
	s.Await("web", "its stop", func(vm *api.VirtualMachine) bool { return vm.Status.PowerState == api.PowerStateOff })
	s.Do("delete", "web")

	// Draining takes the gentlest way, which leads back.
	check.Contains(t, s.Do("provider", "drain", "b", "--dry-run"), "default/web-b would move live to a")
	check.Contains(t, s.Do("provider", "drain", "b"), "name: web-a")
	check.Equal(t, s.InGuest("web-a", boot+noise(3)), want)
	check.Eventually(t, "more records", func() (bool, any) { return s.Acknowledged("web-a", "live") > 0, nil })
	s.Do("stop", "web-a")
	acknowledged := s.Acknowledged("web-a", "live")
	s.Do("start", "web-a")
	hasRecords(s, "web-a", "live", acknowledged)
	check.Equal(t, s.InGuest("web-a", noise(3)), data)

	s.Do("provider", "drain", "b", "--undo")
	s.Do("delete", "web-a", "web-b")
}

func TestLongAHostIsDrainedOnEachSimulator(t *testing.T) {
	s := testenv.Up(t)
	s.AddVCenter()
	s.AddProxmox()
	s.AddKubeVirt()
	for _, provider := range []string{"vcenter", "pve", "virt"} {
		s.Do("launch", provider, "--provider", provider)
		before := s.Await(provider, "its host", hasReason("Ready")).Status
		s.Do("provider", "drain", provider, "--host", before.Placement.Host)
		after := s.Await(provider, "its move", func(vm *api.VirtualMachine) bool {
			return hasReason("Ready")(vm) && vm.Status.Placement.Host != before.Placement.Host
		}).Status
		check.That(t, after.ID == before.ID && after.PowerState == api.PowerStateOn, "the VM has the status %+v", after)
	}
}

func enrol(t *testing.T, s *testenv.Standalone, name, home string) *rack {
	r := newRack(t, home)
	r.Feed(s.Do("provider", "enrol", name, r.address), "provider", "join")
	r.serve()
	awaitProvider(s, name, "its health", func(p api.ProviderStatus) bool { return p.Healthy })
	return r
}

func (r *rack) crash() {
	r.driver.End(syscall.SIGKILL)
	r.serve()
}

// midCopy returns once a copy has come further than it was.
func midCopy(s *testenv.Standalone, was int64) int64 {
	s.Helper()
	return s.AwaitMigration("web", "more of the copy", func(m api.VMMigrationStatus) bool {
		check.That(s, !testenv.HasEnded(m), "it has ended too soon: %+v", m)
		return m.Progress != nil && m.Progress.TransferredBytes > was+12<<20 && m.Progress.TransferRate > 0
	}).Progress.TransferredBytes
}

func TestLongACopyBetweenHostsOutlivesKillsAndAFullDisk(t *testing.T) {
	s, small := testenv.Up(t), host.SmallDisk(t, 2048)
	a, b := enrol(t, s, "a", t.TempDir()), enrol(t, s, "b", small)
	want := withNoise(s, "a", 64)
	move := func() { s.Do("migrate", "web", "--to", "b", "--warm", "--bandwidth", "3Mi", "--compress", "--no-wait") }

	move()
	midCopy(s, 0)
	free := host.Fill(t, small)
	check.Contains(t, s.AwaitMigration("web", "its failure", func(m api.VMMigrationStatus) bool { return strings.Contains(m.Message, "full") }).Transport, "from driver to driver")
	free()
	check.Equal(t, s.AwaitMigration("web", "its end", testenv.HasEnded).Phase, api.MigrationPhaseFailed)
	check.Equal(t, len(s.Await("web", "its state", hasReason("Ready")).Status.Snapshots), 0)

	move()
	var done int64
	for _, harm := range []func(){a.crash, b.crash, func() { s.Kill(); s.Up() }} {
		done = midCopy(s, done)
		harm()
	}
	status := s.AwaitMigration("web", "its end", testenv.HasEnded)
	check.That(t, status.Phase == api.MigrationPhaseReady && status.RetryCount == 0, "the status is %+v", status)
	check.Equal(t, s.InGuest("web-b", noise(64)), want)
	s.Do("delete", "web", "web-b")
	check.Equal(t, slices.Concat(host.Leftovers(t, a.Dir.Path("providers", "a")), host.Leftovers(t, b.Dir.Path("providers", "b"))), nil)
}

func TestLongADiskIsStagedOnS3(t *testing.T) {
	if !host.InNamespace(t) {
		return
	}
	kvm, s, data := libvirtd.Start(t), testenv.Up(t), t.TempDir()
	const endpoint, key, secret = "127.0.0.1:8333", "drover", "sesame"
	check.OK(t, os.WriteFile(filepath.Join(data, "s3.json"), []byte(`{"identities": [{"name": "a", "actions": ["Admin"], "credentials": [{"accessKey": "drover", "secretKey": "sesame"}]}]}`), 0o600))
	serve := func() *testenv.Process {
		return testenv.Start(t, exec.Command(host.Repo("bin", "test", "s3", "bin", "weed"), "server", "-dir", data, "-ip", "127.0.0.1", "-master.peers=none", "-master.telemetry=false",
			"-master.volumeSizeLimitMB=256", "-volume.max=20", "-s3", "-s3.config", filepath.Join(data, "s3.json")))
	}
	store, s3 := serve(), check.Must(minio.New(endpoint, &minio.Options{Creds: credentials.NewStaticV4(key, secret, "")}))(t)
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	want := withNoise(s, "local", 32)
	check.Eventually(t, "the bucket", func() (bool, any) {
		err := s3.MakeBucket(t.Context(), "moves", minio.MakeBucketOptions{})
		return err == nil, err
	})
	objects := func() (names []string) {
		for object := range s3.ListObjectsIter(t.Context(), "moves", minio.ListObjectsOptions{Recursive: true}) {
			if check.OK(t, object.Err); !strings.HasSuffix(object.Key, "/") {
				names = append(names, object.Key)
			}
		}
		return names
	}
	login := func(secret string) {
		s.Apply("{apiVersion: v1, kind: Secret, metadata: {name: s3}, stringData: {accessKeyID: " + key + ", secretAccessKey: " + secret + "}}")
	}
	login("guess")
	s.Apply(testenv.Object("VMMigration", "m", `
source: {vmRef: {name: web}, powerOffBeforeMigration: true}, target: {name: moved, providerRef: {name: kvm}, powerOn: true}, options: {compress: true, bandwidthLimit: 8Mi},
storage: {type: s3, transferMode: direct, s3: {bucket: moves, prefix: ours/, region: us-east-1, usePathStyle: true, endpoint: "http://`+endpoint+`", credentialsSecretRef: {name: s3}}}`))
	s.AwaitMigration("web", "the refusal", func(m api.VMMigrationStatus) bool { return strings.Contains(m.Message, "S3 refuses the login") })
	login(secret)
	check.Eventually(t, "a piece", func() (bool, any) { return len(objects()) > 1, nil })
	check.Contains(t, objects()[0], "ours/drover-")
	store.End(syscall.SIGKILL)
	s.AwaitMigration("web", "the loss of the store", func(m api.VMMigrationStatus) bool {
		return strings.Contains(m.Message, "staging storage cannot be used")
	})
	serve()
	status := s.AwaitMigration("web", "its end", testenv.HasEnded)
	check.That(t, status.Phase == api.MigrationPhaseReady && status.StorageInfo.CleanedUp, "the status is %+v", status)
	check.Equal(t, s.InGuest("moved", noise(32)), want)
	check.Equal(t, objects(), nil)
}

func TestLongAGuestIsClonedAbroadAndReturnsFromDevicesThatItCannotDrive(t *testing.T) {
	kvm, s := libvirtd.Start(t), testenv.Up(t)
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	want := withNoise(s, "local", 1)
	s.Feed(strings.Replace(cloneManifest("copy", "source: {vmRef: {name: web}}, options: {powerOn: true}"), "target: {", "target: {providerRef: {name: kvm}, ", 1), "apply", "--wait", "-f", "-")
	check.Equal(t, s.InGuest("copy", noise(1)+"; hostname"), want+"copy\n")
	_, said, code := s.Try("", "migrate", "web", "--to", "kvm", "--devices", "Emulated")
	check.That(t, code == 0 && strings.Contains(said, "emulated ones"), "it exited with %d: %s", code, said)
	// The firmware reads the kernel from SATA, for which that has no driver.
	check.Eventually(t, "the kernel", func() (bool, any) {
		log := s.Do("logs", "web-kvm")
		return strings.Contains(log, "mounting /dev/nvme0n1p2 on /root failed"), log
	})
	s.Do("migrate", "rollback", "web", "--yes")
	check.Equal(t, s.InGuest("web", noise(1)), want)
}
