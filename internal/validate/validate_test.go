package validate_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-vm/drover/internal/validate"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

const vm = `# A comment, and an empty document.
---
---
apiVersion: infra.virtrigaud.io/v1beta1
kind: VirtualMachine
metadata:
  name: web
spec:
  classRef: {name: small}
  imageRef: {name: tiny}
  powerState: On
  disks:
    - name: data
      sizeGiB: 1
---
{apiVersion: v1, kind: Secret, metadata: {name: s}}
`

func TestEachFaultHasItsLine(t *testing.T) {
	for _, saved := range []func(string) string{strings.Clone, func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") }} {
		check.Equal(t, check.Must(validate.File(t.Context(), strings.NewReader(saved(vm))))(t), validate.Result{Checked: 1, Foreign: 1})
		for _, c := range [][3]string{
			{"powerState", "powerstate", "{11 spec.powerstate: there is no such field; did you mean powerState?}"},
			{"sizeGiB: 1", "sizeGiB: 1\n      tipe: thin", "{15 spec.disks[0].tipe: there is no such field; did you mean type?}"},
			{"  name: web", "  name: web\n  lables: {}", "{8 metadata.lables: there is no such field; did you mean labels?}"},
			{"sizeGiB: 1", "sizeGiB: large", "{14 spec.disks[0].sizeGiB: Invalid value"},
			{"      sizeGiB: 1\n", "", "{13 spec.disks[0].sizeGiB: Required value"},
			{"On", "Sideways", "{11 spec.powerState: Unsupported value"},
			{"web", "Web_1", "{7 metadata.name: Invalid value"},
			{"  powerState: On", "  instancetype: {name: u1.small}", "{8 spec: Invalid value"},
			{"VirtualMachine", "Virtualmachine", "{5 there is no infra.virtrigaud.io/v1beta1 Virtualmachine; did you mean infra.virtrigaud.io/v1beta1 VirtualMachine?}"},
			{"  powerState: On", "  classRef: {name: x}", `{11 the key "classRef" is there twice}`},
			{"  disks:", "\tdisks:", " it is no YAML"},
			{"kind: VirtualMachine\n", "", "{4 it is not a Kubernetes object"},
		} {
			result := check.Must(validate.File(t.Context(), strings.NewReader(saved(strings.Replace(vm, c[0], c[1], 1)))))(t)
			check.Contains(t, fmt.Sprint(result.Faults), c[2])
		}
	}
}

func TestTheExamplesAreValid(t *testing.T) {
	checked := 0
	for _, name := range check.Must(filepath.Glob(host.Repo("examples", "*.yaml")))(t) {
		result := check.Must(validate.File(t.Context(), strings.NewReader(string(check.Must(os.ReadFile(name))(t)))))(t)
		check.That(t, len(result.Faults) == 0, "%s: %v", name, result.Faults)
		checked += result.Checked
	}
	check.That(t, checked > 10, "only %d objects were checked", checked)
}
