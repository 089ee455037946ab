package kubevirt_test

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	kv "kubevirt.io/api/core/v1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/drivertest"
	"github.com/drover-vm/drover/internal/driver/kubevirt"
	"github.com/drover-vm/drover/internal/driver/kubevirt/manifest"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/standin"
)

func TestOnlyAKubeconfigThatStandsAloneIsTaken(t *testing.T) {
	open := func(config driver.Config) error {
		d, err := kubevirt.Opener(kubevirt.Options{DataDir: t.TempDir(), Own: cluster})(t.Context(), config)
		if err == nil {
			defer func() { check.OK(t, d.Close()) }()
			_, err = d.Describe(t.Context())
		}
		return err
	}
	with := func(old, edited string) driver.Config {
		return driver.Config{HostAccess: true, Login: driver.Secret{"kubeconfig": []byte(strings.Replace(string(virt.Kubeconfig(virt.Address, "default", "")), old, edited, 1))}}
	}
	check.Is(t, open(with("token: stand-in", "exec: {command: id}")), driver.ErrInvalid, "exec is not allowed")
	check.Is(t, open(with("token: stand-in", "tokenFile: token")), driver.ErrInvalid, "tokenFile is not allowed")
	check.Is(t, open(with("stand-in", "wrong")), driver.ErrUnauthorized)
	check.Is(t, open(with(`as: ""`, "as: nobody")), driver.ErrUnauthorized, `cannot list resource "nodes"`)
	check.Is(t, open(driver.Config{Namespace: "tenant"}), driver.ErrInvalid, "home namespace")
	check.OK(t, open(driver.Config{Namespace: "default", HostAccess: true}))
}

func TestAClusterWithoutKubeVirtOrCDISaysSo(t *testing.T) {
	transport := check.Must(rest.TransportFor(cluster))(t)
	for group, product := range map[string]string{"/kubevirt.io/": "KubeVirt is not installed", "/cdi.kubevirt.io/": "CDI, KubeVirt's Containerized Data Importer, is not installed"} {
		// The real server answers for a group that it does not have.
		own := &rest.Config{Host: cluster.Host, Transport: roundTripper(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			r.URL.Path = strings.Replace(r.URL.Path, group, "/absent.test/", 1)
			return transport.RoundTrip(r)
		})}
		d := check.Must(kubevirt.Opener(kubevirt.Options{DataDir: t.TempDir(), Own: own})(t.Context(), driver.Config{Namespace: "default", HostAccess: true}))(t)
		check.Is(t, check.Err(d.Describe(t.Context())), driver.ErrUnavailable, product)
		check.Is(t, check.Err(d.Get(t.Context(), &driverv1.Owner{Id: "id", Namespace: "a", Name: "vm"})), driver.ErrUnavailable, product)
		check.OK(t, d.Close())
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func download(namespace, url string) *driverv1.Image {
	return &driverv1.Image{
		Ref: &driverv1.ImageRef{Namespace: namespace, Name: "image"}, Source: &driverv1.Image_Download{Download: &driverv1.ImageDownload{Url: url}}, Policy: &driverv1.ImagePolicy{Usual: true},
	}
}

func TestAFailedDataVolumeSaysWhyAndIsNotMadeTwice(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	m.Disks[0].ImageId = r.Prepare(download("home", "http://example.test/broken.img"))
	check.Fails(t, r.tryLaunch(m), "has failed", "got 404")
	left := r.o.Leftovers()
	check.Fails(t, check.Err(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), "got 404")
	check.Fails(t, check.Err(r.TrySnapshot(m, drivertest.SnapshotSpec("s"))), "got 404")
	check.Contains(t, r.Launch(m).GetPowerCause(), "got 404")
	check.Equal(t, r.o.Leftovers(), left)
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	check.Equal(t, r.o.Leftovers(), nil)
}

func TestATenantReachesNeitherTheClustersURLsNorItsVolumes(t *testing.T) {
	r := newRig(t)
	server := httptest.NewServer(nil)
	defer server.Close()
	check.Equal(t, manifest.Direct(r.config, download("tenant", "http://example.test/a.img")), "")
	check.Equal(t, manifest.Direct(r.config, download("home", server.URL)), "")

	r.o.Create("golden")
	volume := func(namespace, name string) *driverv1.Image {
		return &driverv1.Image{Ref: &driverv1.ImageRef{Namespace: namespace, Name: "image"}, Source: &driverv1.Image_Volume{Volume: &driverv1.ImageVolume{Name: name}}}
	}
	check.Equal(t, len(check.Must(r.Images().PrepareImage(t.Context(), volume("tenant", "golden-root")))(t).GetFindings().GetRefusals()), 1)
	check.Is(t, check.Err(r.Images().PrepareImage(t.Context(), volume("home", "absent"))), driver.ErrNotFound, "absent")
	m := r.Machine("a", "vm")
	m.Disks[0].ImageId = r.Prepare(volume("home", "golden-root"))
	disk := manifest.PVCOf(r.o.VM(r.Launch(m).GetId()).Spec.Template.Spec.Volumes[0])
	check.Is(t, check.Err(r.Images().PrepareImage(t.Context(), volume("home", disk))), driver.ErrInvalid, "another namespace")

	m.Profile = &driverv1.Profile{Annotations: map[string]string{"cpu-quota.crio.io": "disable", "hooks.kubevirt.io/hookSidecars": "[]"}}
	check.Is(t, r.tryLaunch(m), driver.ErrUnsupported, `"hooks.kubevirt.io/hookSidecars"`)
}

func TestALostDiskIsNotMadeAgainBlank(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	drivertest.AddDisk(m, "data", 1<<30)
	id := r.Launch(m).GetId()
	check.Eventually(t, "the templates to go", func() (bool, any) { r.Update(m); return len(r.o.VM(id).Spec.DataVolumeTemplates) == 0, nil })
	r.Stop(m)
	name := manifest.PVCOf(r.o.VM(id).Spec.Template.Spec.Volumes[1])
	check.OK(t, virt.Client.Delete(t.Context(), &cdi.DataVolume{ObjectMeta: metav1.ObjectMeta{Namespace: r.o.Namespace, Name: name}}))
	check.Contains(t, r.Await(m, "the loss", func(s *driverv1.State) bool { return s.GetLost() != "" }).GetLost(), `"data"`, name)
	r.Update(m)
	check.Is(t, check.Err(r.SetPower(t.Context(), m.GetOwner(), driverv1.PowerAction_POWER_ACTION_START)), driver.ErrInvalid, name)
	check.That(t, !slices.Contains(r.o.Leftovers(), "DataVolume "+name), "it was made again")
}

func TestStorageWithoutSnapshotsOrGrowthIsRefusedAndUnharmed(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	drivertest.AddDisk(m, "data", 1<<30)
	m.Disks[1].StorageClass = "absent"
	check.Is(t, r.tryLaunch(m), driver.ErrUnsupported, "disks[1].storage_class", `"plain", "standard"`)
	m.Disks[0].StorageClass, m.Disks[1].StorageClass = standin.Plain, standin.Plain
	id := r.Launch(m).GetId()
	check.Equal(t, r.o.VM(id).Labels[corev1.LabelTopologyZone], "zone-1")
	left := r.o.Leftovers()
	check.Is(t, check.Err(r.TrySnapshot(m, drivertest.SnapshotSpec("s"))), driver.ErrUnsupported, "VolumeSnapshotClass")
	// KubeVirt's clone refers to the source's own disks.
	check.Is(t, check.Err(r.TryClone(drivertest.CloneSpec(m, "clone", driverv1.CloneKind_CLONE_KIND_FULL))), driver.ErrUnsupported, "VolumeSnapshotClass")
	check.Equal(t, r.o.Leftovers(), left)
	m.Disks[1].SizeBytes *= 2
	check.Is(t, r.tryLaunch(m), driver.ErrUnsupported, "lets no volume grow")
}

func TestAnEditKeepsWhatOthersHaveSet(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	m.Cdroms = []*driverv1.Cdrom{{Name: "cd", ImageName: "a/one", ImageId: r.Upload("one", make([]byte, 1<<20))}}
	m.Tags = []string{"old"}
	id := r.Create(m).GetId()
	r.o.Edit(id, func(vm *kv.VirtualMachine) {
		spec := &vm.Spec.Template.Spec
		vm.Labels["theirs"], spec.PriorityClassName, spec.Domain.Devices.Disks[0].Cache = "yes", "high", kv.CacheNone
	})
	m.Cpus, m.Tags, m.Cdroms, m.CloudInit.UserData = 2, []string{"new"}, nil, []byte("#cloud-config\n")
	m.Platform = &driverv1.Platform{Uefi: true, SecureBoot: true, Tpm: "2.0"}
	r.Update(m)
	vm := r.o.VM(id)
	spec := vm.Spec.Template.Spec
	check.Equal(t, vm.Labels, map[string]string{"kubevirt.io/vm": id, "md": id, "tag.drover.dev/new": "", "theirs": "yes"})
	check.Equal(t, []any{spec.PriorityClassName, spec.Domain.Devices.Disks[0].Cache, len(spec.Volumes), spec.Domain.Resources.Limits.Cpu().String(), *spec.Domain.Features.SMM.Enabled},
		[]any{"high", kv.CacheNone, 2, "2", true})
	var seed corev1.Secret
	check.OK(t, virt.Client.Get(t.Context(), client.ObjectKey{Namespace: vm.Namespace, Name: spec.Volumes[1].Secret.SecretName}, &seed))
	check.Equal(t, [][]byte{seed.Data["user-data"], seed.Data["meta-data"]}, [][]byte{m.GetCloudInit().GetUserData(), m.GetCloudInit().GetMetaData()})
	check.Equal(t, len(r.o.Leftovers()), len([]string{"the VM", "its DataVolume", "its PVC", "its Secret"}))
}

func TestAGuestThatHasShutDownOrIsPausedStartsAgain(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	first := r.Launch(m)
	r.o.SetPower(first.GetId(), false)
	r.Await(m, "the shutdown", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_OFF })
	second := r.Start(m)
	check.That(t, second.GetPower() == driverv1.Power_POWER_ON && second.GetBootId() != first.GetBootId() && len(second.GetAddresses()) == 1, "its state is %v", second)
	r.o.Pause(first.GetId())
	r.Await(m, "the pause", func(s *driverv1.State) bool { return s.GetPower() == driverv1.Power_POWER_PAUSED })
	check.Equal(t, r.Start(m), second)

	console := r.Driver.(driver.Console)
	r.Converse(console.Attach, m, "typed", "console:typed")
	r.Converse(console.Screen, m, "moved", "vnc:moved")

	nowhere := r.Machine("a", "nowhere")
	nowhere.Placement = &driverv1.Placement{Host: "absent"}
	check.Is(t, r.tryLaunch(nowhere), driver.ErrExhausted, "no node takes it")
}

// These have to be read by every later release.
const markOfFormat1, recordOfFormat1 = `["id","a","vm"]`, `{"format":1,"wanted":"CgsKAmlkEgFhGgJ2bRgCKgYKBGJvb3Q=","volumes":{"boot":{"pvc":"disk","floor":1,"bytes":2}},"reverted":{"request":"r","snapshot":"n","sequence":2,"ancestors":["s"]}}`

func TestARecordOfFormat1IsReadAndALaterOneIsNotTakenForNone(t *testing.T) {
	vm := &kv.VirtualMachine{Spec: kv.VirtualMachineSpec{Template: &kv.VirtualMachineInstanceTemplateSpec{}}}
	vm.Annotations = map[string]string{"drover.dev/owner": markOfFormat1, "drover.dev/record": recordOfFormat1}
	owner, record, err := manifest.Read(vm)
	check.OK(t, err)
	check.Equal(t, []any{manifest.Name(owner), record.Wanted.Message.GetCpus(), record.Volumes["boot"], record.Reverted.Ancestors},
		[]any{"vm-a-ad5b7544", uint32(2), manifest.Volume{PVC: "disk", Floor: 1, Bytes: 2}, []string{"s"}})
	vm.Annotations["drover.dev/record"] = `{"format":2}`
	later, _, err := manifest.Read(vm)
	check.Equal(t, later, owner)
	check.Is(t, err, driver.ErrUnsupported, "later Drover")
}

func TestADiskThatAnotherVMWasGivenOutlastsItsOwn(t *testing.T) {
	r := newRig(t)
	m := r.Machine("a", "vm")
	drivertest.AddDisk(m, "data", 1<<30)
	name := manifest.PVCOf(r.o.VM(r.Create(m).GetId()).Spec.Template.Spec.Volumes[1])
	stranger := r.o.Create("stranger")
	r.Reopen(func() {
		r.o.Edit(stranger, func(vm *kv.VirtualMachine) {
			spec := &vm.Spec.Template.Spec
			spec.Domain.Devices.Disks = append(spec.Domain.Devices.Disks, kv.Disk{Name: "given"})
			spec.Volumes = append(spec.Volumes, kv.Volume{Name: "given", VolumeSource: kv.VolumeSource{DataVolume: &kv.DataVolumeSource{Name: name}}})
		})
	})
	check.OK(t, r.Delete(t.Context(), m.GetOwner()))
	var kept cdi.DataVolume
	check.OK(t, virt.Client.Get(t.Context(), client.ObjectKey{Namespace: r.o.Namespace, Name: name}, &kept))
	check.That(t, kept.DeletionTimestamp == nil && len(kept.OwnerReferences) == 0, "it is going: %+v", kept.ObjectMeta)
}
