//go:build long

package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/manifest"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

// theirObjects are as VirtRigaud's own schemas demand.
const theirObjects = `
{apiVersion: v1, kind: Secret, metadata: {name: login}, stringData: {username: %q, password: %q}}
---
{kind: Provider, metadata: {name: vcenter}, spec: {type: vsphere, endpoint: %q, insecureSkipVerify: true, credentialSecretRef: {name: login},
  runtime: {image: "ghcr.io/projectbeskar/virtrigaud/provider-vsphere:v0.3.6"}}}
---
{kind: Provider, metadata: {name: kvm}, spec: {type: libvirt, endpoint: "qemu+tcp://%s/system", credentialSecretRef: {name: login},
  runtime: {image: "ghcr.io/projectbeskar/virtrigaud/provider-libvirt:v0.3.6"}}}
---
{kind: VMClass, metadata: {name: theirs}, spec: {cpu: 2, memory: 256Mi, diskDefaults: {size: 1Gi}}}
---
{kind: VMImage, metadata: {name: theirs}, spec: {source: {vsphere: {templateName: long-gone}, libvirt: {path: /long/gone}}}}
---
{kind: VMNetworkAttachment, metadata: {name: lan}, spec: {network: {vsphere: {portgroup: VM Network}, libvirt: {networkName: default}}}}
---
{kind: VirtualMachine, metadata: {name: web, finalizers: [%[5]s]}, spec: {providerRef: {name: vcenter}, classRef: {name: theirs}, imageRef: {name: theirs},
  networks: [{name: lan, networkRef: {name: lan}}], userData: {cloudInit: {inline: "#cloud-config"}}}}
---
{kind: VirtualMachine, metadata: {name: db, finalizers: [%[5]s]}, spec: {providerRef: {name: kvm}, classRef: {name: theirs}, imageRef: {name: theirs},
  networks: [{name: lan, networkRef: {name: lan}}], userData: {cloudInit: {inline: "#cloud-config"}}}}
---
{kind: VMClone, metadata: {name: done}, spec: {source: {vmRef: {name: web}}, target: {name: copy}}}
`

// installVirtRigaud puts its CRDs in place of Drover's, and then its objects with their status.
func installVirtRigaud(t *testing.T, c client.Client, crds []byte, objects string, statuses map[string]string) {
	var definitions []map[string]any
	if list := (struct{ Items *[]map[string]any }{&definitions}); json.Unmarshal(crds, &list) != nil {
		check.OK(t, json.Unmarshal(crds, &definitions))
	}
	for _, fields := range definitions {
		crd := &unstructured.Unstructured{Object: fields}
		check.OK(t, c.Delete(t.Context(), crd.DeepCopy()))
		check.Eventually(t, "their "+crd.GetName(), func() (bool, any) {
			err := c.Create(t.Context(), crd, client.FieldOwner("helm"))
			return err == nil, err
		})
	}
	objects = strings.ReplaceAll(objects, "\n{kind:", "\n{apiVersion: "+api.GroupVersion.String()+", kind:")
	for _, obj := range check.Must(manifest.Parse(strings.NewReader(objects)))(t) {
		obj.SetNamespace("default")
		check.Eventually(t, "their "+obj.GetName(), func() (bool, any) {
			err := c.Create(t.Context(), obj)
			return err == nil, err
		})
		if status := statuses[obj.GetName()]; status != "" {
			check.OK(t, c.Status().Patch(t.Context(), obj, client.RawPatch(types.MergePatchType, check.Must(yaml.YAMLToJSON([]byte("status: "+status)))(t))))
		}
	}
}

func TestLongTakingOverFromVirtRigaudChangesNoVM(t *testing.T) {
	crds := check.Must(os.ReadFile(host.Shared(t, "data", "virtrigaud", "crds.json")))(t)
	kvm, s := libvirtd.Start(t), testenv.NewStandalone(t, t.TempDir())
	v, _ := s.NewVCenter()
	operator := v.Operator(t)
	web, db := operator.Create("web"), kvm.CreateAsVirtRigaud("db")
	operator.SetPower(web, true)
	kvm.SetPower(db, true)
	hardware := func() []any { return []any{operator.Hardware(web), kvm.Hardware(db), kvm.Domain(db).ID} }
	before := hardware()
	objects := fmt.Sprintf(theirObjects, vcenter.Username, vcenter.Password, v.URL, host.NewRelay(t, "unix", kvm.Socket()).Address, api.FinalizerVirtualMachine)
	check.Must(testenv.WithAPIServerIn(string(s.Dir), func(config *rest.Config) int {
		installVirtRigaud(t, testenv.Client(t, config), crds, objects, map[string]string{
			"web": "{id: " + web + ", powerState: 'On'}", "db": "{id: db, powerState: 'On'}", "done": "{phase: Ready}",
		})
		return 0
	}))(t)

	s.Up()
	for _, name := range []string{"web", "db"} {
		vm := s.Await(name, "its mark", func(vm *api.VirtualMachine) bool {
			return strings.Contains(vm.Status.Message, "is on, and only observed")
		})
		check.Contains(t, meta.FindStatusCondition(vm.Status.Conditions, api.ConditionObserved).Message, "spec.cpu of VMClass theirs (from 1 to 2)")
	}
	check.Contains(t, s.Do("list"), "drover adopt --accept -n default web")
	check.Contains(t, s.Refuse("stop", "web"), "only observed")
	check.Contains(t, s.Do("adopt", "--accept", "--all", "--dry-run"), "provider/kvm: ", "vmimage/theirs: ", "vmclone/done: ", "virtualmachine/db: ")
	s.Do("down")
	s.Up()
	check.Equal(t, hardware(), before)
	check.Equal(t, len(v.Requests("CloneVM_Task", "ImportVApp")), 0)

	check.Equal(t, s.Do("adopt", "--accept", "web", "db"),
		"vmclass/theirs is accepted\nvmnetworkattachment/lan is accepted\nvirtualmachine/db is accepted\nvirtualmachine/web is accepted\n")
	check.Equal(t, kvm.Domain(db).ID, before[2].(int32))
	s.Do("stop", "--force", "web", "db")
	s.Do("start", "web", "db")
	check.That(t, operator.Config(web).Hardware.NumCPU == 2 && kvm.Definition(db).VCPU.Value == 2, "the VMs are %v", hardware())
	s.Do("delete", "web", "db")
	check.That(t, operator.Hardware(web) == "" && kvm.Hardware(db) == "", "the VMs are still there")
}
