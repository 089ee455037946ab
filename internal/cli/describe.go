package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/machine"
)

const shownEvents = 10

// dependency is an object that a VM refers to.
type dependency struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	State     string `json:"state"`
	// Harms says that the VM suffers from that state.
	Harms bool `json:"harms"`
}

func (d dependency) key() client.ObjectKey {
	return client.ObjectKey{Namespace: d.Namespace, Name: d.Name}
}

// dependencies has first what the others need.
func dependencies(vm *api.VirtualMachine) (all []dependency) {
	add := func(kind string, ref *api.ObjectRef) {
		if ref != nil {
			if d := (dependency{Kind: kind, Namespace: cmp.Or(ref.Namespace, vm.Namespace), Name: ref.Name}); !slices.Contains(all, d) {
				all = append(all, d)
			}
		}
	}
	addLocal := func(kind string, refs ...*api.LocalObjectReference) {
		for _, ref := range refs {
			if ref != nil {
				add(kind, &api.ObjectRef{Name: ref.Name})
			}
		}
	}
	spec := &vm.Spec
	if namespace, name, placed := strings.Cut(vm.Status.HostedBy, "/"); placed {
		add("Provider", &api.ObjectRef{Namespace: namespace, Name: name})
	}
	add("Provider", spec.ProviderRef)
	add("VMClass", spec.ClassRef)
	add("VMImage", spec.ImageRef)
	for _, drive := range spec.CDROMs {
		add("VMImage", drive.ImageRef)
	}
	for _, nic := range spec.Networks {
		add("VMNetworkAttachment", nic.NetworkRef)
	}
	for _, disk := range spec.Disks {
		addLocal("DiskClaim", disk.ClaimRef)
	}
	addLocal("VMPlacementPolicy", spec.PlacementRef)
	addLocal("Secret", machine.SecretsOf(vm)...)
	return all
}

func (s *session) lookAt(ctx context.Context, d *dependency, vm *api.VirtualMachine) {
	obj, seen := &unstructured.Unstructured{}, struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}{}
	obj.SetGroupVersionKind(kindNamed(d.Kind))
	err := cmp.Or(s.client.Get(ctx, d.key(), obj), runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &seen))
	switch ready := meta.FindStatusCondition(seen.Status.Conditions, api.ConditionReady); {
	case apierrors.IsForbidden(err):
		d.State = "you may not read it"
	case apierrors.IsNotFound(err):
		d.State, d.Harms = "it does not exist", true
	case err != nil:
		d.State = err.Error()
	case ready != nil && ready.Status != metav1.ConditionTrue:
		d.State, d.Harms = ready.Reason+": "+ready.Message, true
	default:
		d.State = "ready"
	}
	// A disk that has been made needs its image no more.
	d.Harms = d.Harms && (d.Kind != "VMImage" || vm.Status.ID == "")
}

type description struct {
	// Problem is the first thing that is wrong.
	Problem      string              `json:"problem,omitempty"`
	VM           *api.VirtualMachine `json:"vm"`
	Dependencies []dependency        `json:"dependencies"`
	Events       []corev1.Event      `json:"events"`
}

func lastSeen(e corev1.Event) time.Time {
	if e.Series != nil {
		return e.Series.LastObservedTime.Time
	}
	return cmp.Or(e.LastTimestamp.Time, e.EventTime.Time)
}

func (a *app) describeCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{Use: "describe NAME", Short: "Show a VM and all that it depends on, with the first thing that is wrong at the top", Args: names(1, 1)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, args []string) error {
		vm, err := s.get(ctx, args[0])
		if err != nil {
			return err
		}
		d := description{VM: presentable(vm), Dependencies: dependencies(vm)}
		for i := range d.Dependencies {
			part := &d.Dependencies[i]
			if s.lookAt(ctx, part, vm); part.Harms && d.Problem == "" {
				d.Problem = fmt.Sprintf("the %s %s: %s", part.Kind, part.key(), part.State)
			}
		}
		if ready := meta.FindStatusCondition(vm.Status.Conditions, api.ConditionReady); ready == nil {
			d.Problem = cmp.Or(d.Problem, "no controller has seen it yet; see: drover doctor")
		} else if ready.Status != metav1.ConditionTrue {
			d.Problem = cmp.Or(d.Problem, ready.Reason+": "+ready.Message)
		}
		var events corev1.EventList
		if err := s.client.List(ctx, &events, s.scope(false), client.MatchingFields{"involvedObject.uid": string(vm.UID)}); err != nil && !apierrors.IsForbidden(err) {
			return err
		}
		slices.SortStableFunc(events.Items, func(a, b corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
		d.Events = events.Items[max(0, len(events.Items)-shownEvents):]
		return output.print(s.out, d, d.text(time.Now()))
	})
	output.addTo(cmd)
	return cmd
}

func (d description) text(now time.Time) string {
	vm, top := d.VM, summary(d.VM)
	if d.Problem != "" {
		top = fmt.Sprintf("%s has a problem: %s\n", vm.Name, d.Problem)
	}
	facts, parts, conditions, events := newTable(false), newTable(false), newTable(false), newTable(false)
	cpus, memory := sizeOf(vm)
	at := cmp.Or(vm.Status.Placement, &api.PlacementStatus{})
	for _, fact := range [][2]string{
		{"State", string(vm.Status.Phase)}, {"CPUs", cpus}, {"Memory", memory}, {"Addresses", strings.Join(vm.Status.IPs, ", ")}, {"Host", at.Host},
		{"Datastore", at.Datastore}, {"ID", vm.Status.ID}, {"Tags", strings.Join(vm.Spec.Tags, ", ")}, {"Snapshot", vm.Status.CurrentSnapshot},
	} {
		if fact[1] != "" {
			facts.add("", fact[0]+":", fact[1])
		}
	}
	for _, disk := range vm.Spec.Disks {
		facts.add("", "Disk:", fmt.Sprintf("%s, %d GiB", disk.Name, disk.SizeGiB))
	}
	parts.add("", "DEPENDS ON", "NAME", "STATE")
	for _, part := range d.Dependencies {
		parts.add("", part.Kind, strings.TrimPrefix(part.key().String(), vm.Namespace+"/"), part.State)
	}
	conditions.add("", "CONDITION", "STATUS", "MESSAGE")
	for _, c := range vm.Status.Conditions {
		conditions.add("", c.Type, string(c.Status), c.Message)
	}
	if len(d.Events) > 0 {
		events.add("", "EVENT", "AGE", "MESSAGE")
	}
	for _, e := range d.Events {
		events.add("", e.Reason, duration.HumanDuration(now.Sub(lastSeen(e))), e.Message)
	}
	return strings.TrimRight(strings.Join([]string{top, facts.String(), parts.String(), conditions.String(), events.String()}, "\n"), "\n") + "\n"
}
