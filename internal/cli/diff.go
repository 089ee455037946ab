package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/machine"
)

// change is what applying would do to one object, or to a VM that builds on one.
type change struct {
	machine.Forecast

	Object string `json:"object"`
	Diff   string `json:"diff,omitempty"`
	// Note is what else there is to say.
	Note string `json:"note,omitempty"`
}

func (c change) String() string {
	text := c.Diff
	for _, line := range [][2]string{
		{"is refused: ", c.Refused}, {"needs a restart for ", strings.Join(c.Restart, ", ")},
		{"is changed live if its hypervisor and guest allow, and else at a restart, for ", strings.Join(c.Hotplug, ", ")}, {"", c.Note},
	} {
		if line[1] != "" {
			text += c.Object + " " + line[0] + line[1] + "\n"
		}
	}
	return text
}

func (a *app) diffCommand() *cobra.Command {
	var (
		files  manifests
		output format
	)
	cmd := &cobra.Command{Use: "diff -f FILE", Short: "Show what apply would change, and whether that is live, needs a restart or is refused", Args: names(0, 0)}
	cmd.RunE = a.withSession(func(ctx context.Context, s *session, _ []string) error {
		objects, err := files.objects(s.in)
		if err != nil {
			return err
		}
		changes, err := s.foresee(ctx, objects)
		text := ""
		for _, c := range changes {
			text += c.String() + "\n"
		}
		switch err = errors.Join(err, output.print(s.out, append([]change{}, changes...), text)); {
		case err != nil || len(changes) == 0:
			return err
		case slices.ContainsFunc(changes, func(c change) bool { return c.Refused != "" }):
			return exitError{code: exitFailed}
		}
		return exitError{code: exitDiffers}
	})
	files.addTo(cmd)
	output.addTo(cmd)
	return cmd
}

func (s *session) foresee(ctx context.Context, objects []*unstructured.Unstructured) (changes []change, _ error) {
	anyKind, err := client.New(s.config, client.Options{FieldOwner: fieldManager, DryRun: new(true)})
	if err != nil {
		return nil, err
	}
	// edited has, by namespace, the objects that VMs can build on.
	edited, vms := map[string][]*unstructured.Unstructured{}, map[client.ObjectKey]*unstructured.Unstructured{}
	places := map[client.ObjectKey]int{}
	for _, obj := range objects {
		c, after := change{Object: strings.ToLower(obj.GetKind()) + "/" + obj.GetName()}, obj.DeepCopy()
		before, err := s.applyOne(ctx, anyKind, after)
		if status := apierrors.APIStatus(nil); errors.As(err, &status) && !apierrors.IsUnauthorized(err) {
			changes = append(changes, change{Object: c.Object, Forecast: machine.Forecast{Refused: err.Error()}})
			continue
		} else if err != nil {
			return changes, fmt.Errorf("%s: %w", c.Object, err)
		} else if c.Diff = difference(c.Object, before, after); c.Diff == "" {
			continue
		}
		dropServerFields(obj)
		if obj.SetNamespace(after.GetNamespace()); obj.GetKind() == "VirtualMachine" {
			vms[client.ObjectKeyFromObject(obj)], places[client.ObjectKeyFromObject(obj)] = obj, len(changes)
		} else if slices.Contains(bearOnVMs, obj.GetKind()) {
			edited[obj.GetNamespace()] = append(edited[obj.GetNamespace()], obj)
		}
		changes = append(changes, c)
	}
	for key, vm := range vms {
		s.judge(ctx, key, append(slices.Clone(edited[key.Namespace]), vm), &changes[places[key]])
	}
	for namespace, parts := range edited {
		var stored api.VirtualMachineList
		if err := s.client.List(ctx, &stored, client.InNamespace(namespace)); err != nil {
			return changes, err
		}
		for _, vm := range stored.Items {
			if key := client.ObjectKeyFromObject(&vm); vms[key] == nil && vm.Status.ID != "" && buildsOn(&vm, parts) {
				changes = append(changes, change{Object: "virtualmachine/" + vm.Name})
				s.judge(ctx, key, parts, &changes[len(changes)-1])
			}
		}
	}
	return changes, nil
}

func buildsOn(vm *api.VirtualMachine, parts []*unstructured.Unstructured) bool {
	return slices.ContainsFunc(dependencies(vm), func(d dependency) bool {
		return slices.ContainsFunc(parts, func(obj *unstructured.Unstructured) bool {
			return obj.GetKind() == d.Kind && client.ObjectKeyFromObject(obj) == d.key()
		})
	})
}

// judge asks a VM's Provider. Of a new VM, which is the last of objects, it asks where it would go.
func (s *session) judge(ctx context.Context, key client.ObjectKey, objects []*unstructured.Unstructured, c *change) {
	vm := &api.VirtualMachine{}
	err := client.IgnoreNotFound(s.client.Get(ctx, key, vm))
	if err == nil && vm.Status.ID == "" {
		switch answer, err := (&place{top: 1}).ask(ctx, s, objects[len(objects)-1], objects[:len(objects)-1]); {
		case err != nil:
			c.Refused = err.Error()
		case answer.Fit == 0:
			c.Refused = answer.Complaint()
		default:
			c.Note = "is created on the Provider " + answer.Best[0].Provider
		}
		return
	}
	if err == nil {
		err = s.post(ctx, gateway.ForecastPath(key.Namespace, key.Name), gateway.Preview{Objects: objects}, &c.Forecast)
	}
	if err != nil {
		c.Note = "cannot be judged: " + err.Error()
	} else if c.Refused == "" && len(c.Restart)+len(c.Hotplug) == 0 {
		c.Note = "is changed at once"
	}
}

// difference is empty if there is none. It shows no Secret's values.
func difference(name string, before, after *unstructured.Unstructured) string {
	lines := func(obj *unstructured.Unstructured) []string {
		dropServerFields(obj)
		delete(obj.Object, "status")
		if text, _ := yaml.Marshal(obj.Object); obj.GetName() != "" {
			return slices.Collect(strings.Lines(string(text)))
		}
		return nil
	}
	text, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: lines(before), B: lines(after), FromFile: "stored " + name, ToFile: "applied " + name, Context: 2})
	if text != "" && after.GetKind() == "Secret" {
		return name + " differs, which is not shown\n"
	}
	return text
}
