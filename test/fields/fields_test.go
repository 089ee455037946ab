// Package fields_test holds that no field is ignored in silence, and writes docs/fields.tsv from what it finds.
package fields_test

import (
	stdcmp "cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/testing/protocmp"
	"sigs.k8s.io/yaml"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	instancetype "github.com/drover-vm/drover/api/instancetype/v1beta1"
	"github.com/drover-vm/drover/internal/crds"
	"github.com/drover-vm/drover/internal/ipam"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
)

var update = flag.Bool("update", false, "write docs/fields.tsv")

const thisTest = "TestNoFieldIsIgnored"

const instancetypeBase = "{metadata: {name: t}, spec: {cpu: {guest: 1}, memory: {guest: 1Gi}}}"

// bases are the objects in which each field is changed, unless a driver has its own.
var bases = map[string]string{
	"Provider":                          "{metadata: {name: p, namespace: home}, spec: {type: qemu, " + devices + "}}",
	"VMClass":                           "{metadata: {name: c}, spec: {cpu: 4, memory: 1Gi}}",
	"IPPool":                            "{metadata: {name: pool}, spec: {subnets: [{cidr: 192.0.2.0/24}]}}",
	"IPClaim":                           "{spec: {}}",
	"VMNetworkAttachment":               "{metadata: {name: net, namespace: home}, spec: {network: {type: nat, subnets: [192.0.2.0/24]}}}",
	"VMSet":                             "{metadata: {name: s}, spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {}}}}",
	"MigrationPlan":                     "{spec: {}}",
	"DiskClaim":                         "{spec: {}}",
	"Sandbox":                           "{spec: {}}",
	"SandboxTemplate":                   "{spec: {}}",
	"SandboxWarmPool":                   "{spec: {}}",
	"SandboxClaim":                      "{spec: {}}",
	"VMPlacementPolicy":                 "{metadata: {name: p}, spec: {}}",
	"VirtualMachineInstancetype":        instancetypeBase,
	"VirtualMachineClusterInstancetype": instancetypeBase,
	"VMSnapshot":                        "{metadata: {name: s}, spec: {vmRef: {name: v}}}",
	"VMClone":                           "{metadata: {name: c, namespace: home}, spec: {source: {vmRef: {name: v}}, target: {name: copy}}}",
	"VMMigration":                       "{metadata: {name: m, namespace: home}, spec: {source: {vmRef: {name: v}}, target: {name: moved, providerRef: {name: p}}}}",
	"VMImage":                           "{metadata: {name: i}, spec: {source: {libvirt: {path: /base}}}}",
	"VirtualMachine":                    "{metadata: {name: v, namespace: home}, spec: {classRef: {name: c}, imageRef: {name: i}}}",
}

// outcome is what becomes of a set of objects.
type outcome struct {
	Plan any
	// Image is what the image store is asked for. What it makes of that is for its own tests to show.
	Image    *driverv1.Image
	Hints    machine.Refusals
	Refusals machine.Refusals
}

func run(t *testing.T, d realDriver, kind string, obj map[string]any) outcome {
	if order := orders[kind]; order != nil {
		return order(t, obj)
	}
	var (
		provider   api.Provider
		class      api.VMClass
		image      api.VMImage
		vm         api.VirtualMachine
		attachment api.VMNetworkAttachment
		pool       drover.IPPool
		o          outcome
	)
	for name, typed := range map[string]any{
		"Provider": &provider, "VMClass": &class, "VMImage": &image, "VirtualMachine": &vm, "VMNetworkAttachment": &attachment, "IPPool": &pool,
	} {
		text := []byte(d.base(name))
		if name == kind {
			text = check.Must(json.Marshal(obj))(t)
		}
		check.OK(t, yaml.UnmarshalStrict(text, typed))
	}
	secret, keys := map[string][]byte{"only": []byte(`{"ignition": {"version": "3.0.0"}}`)}, map[string]map[string][]byte{}
	for _, name := range machine.ImageSecrets(&image) {
		keys[name] = map[string][]byte{}
		for _, key := range strings.Fields("one two username password token tls.crt tls.key .dockerconfigjson") {
			keys[name][key] = []byte(name + key)
		}
	}
	sized := sizedBy(t, kind, obj, &vm)
	network, ofNetwork := connect(d.name, kind, &vm, &attachment, &pool)
	if o.Refusals = ofNetwork; len(ofNetwork) > 0 {
		return o
	}
	resolved, err := machine.Resolve(machine.Inputs{
		Instancetype: sized, On: d.name,
		Networks: map[string]*machine.Network{"home/one": network, "home/two": network, "one/one": network, "two/one": network},
		Claims:   map[string]*driverv1.Owner{"one": {Id: "1", Namespace: "home", Name: "claim/one"}, "two": {Id: "2", Namespace: "home", Name: "claim/two"}},
		VM:       &vm, Class: map[bool]*api.VMClass{true: &class}[vm.Spec.Instancetype == nil], Owner: &driverv1.Owner{Id: "id", Namespace: "home", Name: "v"}, UserData: secret, MetaData: secret, Ignition: secret, AtHome: true,
	})
	errors.As(err, &o.Refusals)
	wanted, ofImage := machine.Image(&image, &provider, keys, true)
	config, ofProvider := machine.Config(machine.ProviderInputs{Provider: &provider, Home: "home", CA: secret})
	if o.Refusals = slices.Concat(o.Refusals, ofImage, ofProvider); len(o.Refusals) > 0 {
		return o
	}
	if o.Image, resolved.Machine.Windows = wanted.Image, resolved.Machine.GetWindows() || wanted.Windows; vm.Spec.ImportedDisk != nil {
		o.Image = machine.ImportedDisk(&vm)
	}
	resolved.Machine.Disks[0].ImageId = "image"
	for _, drive := range resolved.Machine.GetCdroms() {
		drive.ImageId = drive.GetImageName()
	}
	var addresses []netip.Addr
	for _, want := range resolved.Wants {
		next, _ := new(ipam.Taken).Next(want.Pool)
		addresses = append(addresses, stdcmp.Or(want.Fixed, want.Preferred, next))
	}
	check.OK(t, resolved.Grant(addresses))
	var findings *driverv1.Findings
	o.Plan, findings = d.plan(config, resolved.Machine)
	stored := d.inspect(o.Image)
	o.Refusals = slices.Concat(resolved.Explain(findings.GetRefusals()), wanted.Explain(stored.GetRefusals()))
	o.Hints = slices.Concat(resolved.Hints, resolved.Explain(findings.GetHints()), wanted.Explain(stored.GetHints()), machine.ProviderHints(&provider.Spec))
	return o
}

// sizedBy gives the VM an instance type in place of its class, if that or the VM's matcher is what is being changed.
func sizedBy(t *testing.T, kind string, obj map[string]any, vm *api.VirtualMachine) *machine.Instancetype {
	if strings.HasSuffix(kind, "Instancetype") {
		vm.Spec.Instancetype = &api.InstancetypeMatcher{Name: "t"}
	} else if obj = nil; vm.Spec.Instancetype == nil {
		return nil
	} else {
		check.OK(t, yaml.Unmarshal([]byte(instancetypeBase), &obj))
	}
	vm.Spec.ClassRef = nil
	return &machine.Instancetype{Spec: typed[instancetype.VirtualMachineInstancetype](t, obj).Spec}
}

// connect puts the VM on the network, and that on the pool, if those are what is being changed.
func connect(on api.ProviderType, kind string, vm *api.VirtualMachine, attachment *api.VMNetworkAttachment, pool *drover.IPPool) (*machine.Network, machine.Refusals) {
	in := machine.NetworkInputs{Object: attachment, AtHome: true, For: on}
	if kind == "IPPool" {
		attachment.Spec.Network.Subnets = nil
		attachment.Spec.IPAllocation = &api.IPAllocationConfig{Type: api.IPAllocationPool, PoolConfig: &api.IPPoolConfig{PoolRef: api.LocalObjectReference{Name: "pool"}}}
	}
	if kind == "IPPool" || kind == "VMNetworkAttachment" {
		vm.Spec.Networks = []api.VMNetworkRef{{Name: "nic", NetworkRef: &api.ObjectRef{Name: "one"}}}
	}
	if kind == "VMNetworkAttachment" && !on.RunsOnItsHost() && on != api.ProviderTypeLibvirt && attachment.Spec.IPAllocation == nil {
		// The subnets of a network that Drover does not make matter to a fixed address alone.
		vm.Spec.Networks[0].IPAddress = "192.0.2.5"
	}
	var ofPool machine.Refusals
	if machine.PoolOf(attachment) != "" {
		in.Pools, ofPool = machine.Pools(&pool.Spec)
	}
	in.Key = map[string][]byte{"key": []byte(sum + machine.KeyOf(attachment)), "hosts": []byte("192.0.2.1:1")}
	network, refusals := machine.ResolveNetwork(in)
	return network, append(ofPool, refusals...)
}

var everyField = cmp.Exporter(func(reflect.Type) bool { return true })

type row struct{ status, where, proof string }

// effects are the values of a field that had each effect.
type effects struct{ refused, barred, hinted, sent, asked []string }

// try sets a field to each of its values, and compares the outcome with that of leaving it as it was.
func try(t *testing.T, d realDriver, f *field, root *schema) (e effects) {
	with := func(value any) outcome {
		var obj map[string]any
		check.OK(t, yaml.Unmarshal([]byte(d.base(f.kind)), &obj))
		if within(f.path, "spec.source") && !within(f.path, "spec.source.libvirt") {
			// Another hypervisor's section is passed over unless it is the only one.
			obj["spec"].(map[string]any)["source"] = map[string]any{}
		}
		// A narrower context comes later, and has the last word.
		contexts := maps.Clone(contexts)
		maps.Copy(contexts, d.contexts)
		for _, section := range slices.Sorted(maps.Keys(contexts)) {
			if within(f.name(), section) {
				check.OK(t, yaml.Unmarshal([]byte(contexts[section]), new(obj["spec"].(map[string]any))))
			}
		}
		if section, name := reach(obj, root, f.path); value != nil {
			section[name] = value
		}
		fillDefaults(obj, root)
		return run(t, d, f.kind, obj)
	}
	naming := func(list machine.Refusals, cause machine.Cause) bool {
		return slices.ContainsFunc(list, func(r machine.Refusal) bool {
			return r.Cause == cause && within(f.path, strings.ReplaceAll(r.Path, "[0]", "[]"))
		})
	}
	before, candidates := with(nil), samples[f.name()]
	if candidates == nil {
		candidates = values(f.schema)
	}
	for _, value := range candidates {
		switch after, text := with(value), fmt.Sprint(value); {
		case naming(after.Refusals, machine.Unsupported):
			e.refused = append(e.refused, text)
		case naming(after.Hints, machine.Unsupported):
			e.hinted = append(e.hinted, text)
		case slices.ContainsFunc(after.Refusals, func(r machine.Refusal) bool { return r.Cause == machine.Unsupported }):
			// What the field is a part of, or needs, is refused.
			e.barred = append(e.barred, text)
		case len(after.Refusals) > 0:
		case !cmp.Equal(before.Plan, after.Plan, protocmp.Transform(), everyField) && len(before.Refusals) == 0:
			e.sent = append(e.sent, text)
		case !cmp.Equal(before.Image, after.Image, protocmp.Transform()):
			e.asked = append(e.asked, text)
		}
	}
	return e
}

func judgeSpec(t *testing.T, f *field, root *schema) row {
	// by lists the drivers under what each makes of the field.
	by, asked := map[string][]string{}, false
	drivers := realDrivers
	if orders[f.kind] != nil {
		drivers = []realDriver{controller}
	}
	for _, d := range drivers {
		if f.String() == "Provider spec.type" {
			break
		}
		e, verdict := try(t, d, f, root), "ignored"
		for _, effect := range []struct {
			verdict string
			values  []string
		}{{"refused", e.barred}, {"hint", e.hinted}, {"refused", e.refused}, {"asked", e.asked}, {"sent", e.sent}} {
			if len(effect.values) > 0 {
				verdict = effect.verdict
			}
		}
		if verdict != "sent" && verdict != "asked" && d.passesOver(f.path) {
			continue
		}
		by[verdict], asked = append(by[verdict], string(d.name)), asked || len(e.asked) > 0
	}
	var others string
	for _, verdict := range []string{"hint", "refused"} {
		if len(by[verdict]) > 0 {
			others += "; " + verdict + " on " + strings.Join(by[verdict], " ")
		}
	}
	// The narrowest claim comes first.
	for _, section := range slices.Backward(slices.Sorted(maps.Keys(claims))) {
		if c := claims[section]; within(f.name(), section) {
			if c.where != imageStore {
				return row{"honoured", c.where, c.proof}
			} else if !asked || len(by["ignored"]) > 0 {
				t.Errorf("%s is claimed to work, and does not reach the image store of %v", f, by["ignored"])
			}
			return row{"honoured", "images on " + strings.Join(slices.Concat(by["sent"], by["asked"]), " ") + others, c.proof}
		}
	}
	switch {
	case slices.ContainsFunc(descriptive, func(section string) bool { return within(f.String(), section) }):
		return row{"descriptive", "-", "-"}
	case len(by["ignored"])+len(by["asked"]) > 0 || len(by) == 0:
		t.Errorf("%s is ignored on %v: no value of it changes what the driver sends, refuses or lists as a hint", f, slices.Concat(by["ignored"], by["asked"]))
	case len(by["sent"]) > 0:
		return row{"honoured", strings.Join(by["sent"], " ") + others, thisTest}
	}
	return row{"refused", strings.TrimPrefix(others, "; "), thisTest}
}

func judgeStatus(f *field) row {
	for _, r := range reported {
		if r.kind == f.kind && slices.Contains(strings.Fields(r.names), strings.TrimPrefix(f.path, "status.")) {
			return row{"honoured", "controller", r.proof}
		}
	}
	if slices.Contains(neverSet, f.String()) {
		return row{"refused", "never applies", "-"}
	}
	return row{"pending", "never filled in", "-"}
}

var judged = map[string]row{}

// judge returns the lines for a field and all below it. A section has the best status of what it holds.
func judge(t *testing.T, f *field, root *schema) (own row, lines []string) {
	switch {
	case len(f.children) > 0:
		ranks := []string{"honoured", "pending", "refused", "descriptive", ""}
		for _, child := range f.children {
			r, more := judge(t, child, root)
			if lines = append(lines, more...); slices.Index(ranks, r.status) < slices.Index(ranks, own.status) {
				own = row{r.status, "section", r.proof}
			}
		}
	case within(f.path, "spec"):
		own = judgeSpec(t, f, root)
		if rest, inTemplate := strings.CutPrefix(f.String(), "VMSet spec.template."); inTemplate && own.status == "honoured" {
			// What reaches a member fares as it does in any VM, whose kind has been judged before.
			own = stdcmp.Or(judged["VirtualMachine "+rest], own)
		}
		judged[f.String()] = own
	default:
		own = judgeStatus(f)
	}
	if !strings.Contains(f.path, ".") {
		return own, lines
	}
	return own, slices.Insert(lines, 0, strings.Join([]string{f.kind, f.path, own.status, own.where, own.proof}, "\t"))
}

func TestNoFieldIsIgnored(t *testing.T) {
	lines := []string{"kind\tpath\tstatus\twhere\tproof"}
	for _, crd := range check.Must(crds.All())(t) {
		root := crd.Spec.Versions[0].Schema.OpenAPIV3Schema
		for _, half := range []string{"spec", "status"} {
			if _, has := root.Properties[half]; has {
				_, more := judge(t, walk(crd.Spec.Names.Kind, half, new(root.Properties[half])), root)
				lines = append(lines, more...)
			}
		}
	}
	table, path := strings.Join(lines, "\n")+"\n", host.Repo("docs", "fields.tsv")
	if *update && !t.Failed() {
		check.OK(t, os.WriteFile(path, []byte(table), 0o644))
	}
	check.Equal(t, table, string(check.Must(os.ReadFile(path))(t)))
}
