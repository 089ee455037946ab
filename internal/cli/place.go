package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/placement"
	"github.com/drover-vm/drover/internal/rollout"
)

type place struct {
	files  manifests
	top    int
	output format
}

// bearOnVMs are the kinds that a question about a VM can bring along.
var bearOnVMs = []string{"VMPlacementPolicy", "VMClass", "VMImage", "VMNetworkAttachment", "Secret"}

// ranked is the answer for one VM.
type ranked struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	placement.Ranking
}

func (a *app) placeCommand() *cobra.Command {
	var p place
	cmd := &cobra.Command{
		Use:     "place -f FILE",
		Short:   "Show where the VMs in manifests would go, and create nothing",
		Example: "  drover place -f examples/placement.yaml",
		Args:    names(0, 0),
		RunE:    a.withSession(p.run),
	}
	p.files.addTo(cmd)
	cmd.Flags().IntVar(&p.top, "top", 10, "how many places to list")
	p.output.addTo(cmd)
	return cmd
}

func (p *place) run(ctx context.Context, s *session, _ []string) error {
	if p.top < 1 || p.top > gateway.MaxRanked {
		return fmt.Errorf("--top: give a number from 1 to %d", gateway.MaxRanked)
	}
	vms, others, err := p.read(s)
	if err != nil {
		return err
	}
	var (
		answers []ranked
		texts   []string
		errs    []error
	)
	for _, vm := range vms {
		answer, err := p.ask(ctx, s, vm, others)
		if err == nil {
			if answers = append(answers, answer); answer.Fit > 0 {
				texts = append(texts, describeRanking(answer))
				continue
			}
			err = errors.New(answer.Complaint())
		}
		errs = append(errs, fmt.Errorf("%s: %w", vm.GetName(), err))
	}
	return errors.Join(append(errs, p.output.print(s.out, oneOrList(answers), strings.Join(texts, "\n")))...)
}

// read returns the VMs, a set's first member among them, and the objects that can bear on their places.
func (p *place) read(s *session) (vms, others []*unstructured.Unstructured, _ error) {
	objects, err := p.files.objects(s.in)
	for _, obj := range objects {
		if s.app.namespace != "" && cmp.Or(obj.GetNamespace(), s.namespace) != s.namespace {
			return nil, nil, fmt.Errorf("%s is in the namespace %s and -n says %s; leave one out", obj.GetName(), obj.GetNamespace(), s.namespace)
		}
		obj.SetNamespace(cmp.Or(obj.GetNamespace(), s.namespace))
		switch dropServerFields(obj); {
		case obj.GetKind() == "VirtualMachine":
			vms = append(vms, obj)
		case obj.GetKind() == "VMSet":
			member, memberErr := firstMember(obj)
			vms, err = append(vms, member), cmp.Or(err, memberErr)
		case slices.Contains(bearOnVMs, obj.GetKind()):
			others = append(others, obj)
		default:
			fmt.Fprintf(s.err, "passed over %s/%s: it counts once it has been applied\n", strings.ToLower(obj.GetKind()), obj.GetName())
		}
	}
	if err == nil && len(vms) == 0 {
		err = errors.New("the manifests hold no VirtualMachine or VMSet")
	}
	return vms, others, err
}

// firstMember has plain disks in place of the set's claims, which may not exist yet.
func firstMember(obj *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	var set api.VMSet
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(obj.Object, &set, true); err != nil {
		return nil, fmt.Errorf("vmset/%s: %w", obj.GetName(), err)
	}
	vm := rollout.RevisionOf(&set.Spec).VM(set.Name, rollout.Slot{Extra: true})
	vm.Namespace, vm.Name = set.Namespace, rollout.Slot{Number: rollout.RulesOf(&set.Spec).Start}.In(set.Name)
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(presentable(vm))
	delete(fields, "status")
	return &unstructured.Unstructured{Object: fields}, err
}

func (p *place) ask(ctx context.Context, s *session, vm *unstructured.Unstructured, others []*unstructured.Unstructured) (ranked, error) {
	answer := ranked{Namespace: vm.GetNamespace(), Name: vm.GetName()}
	objects := slices.DeleteFunc(slices.Clone(others), func(obj *unstructured.Unstructured) bool { return obj.GetNamespace() != vm.GetNamespace() })
	err := s.post(ctx, gateway.RankingPath(answer.Namespace, answer.Name), gateway.Preview{Objects: append(objects, vm), Top: p.top}, &answer.Ranking)
	return answer, err
}

func describeRanking(r ranked) string {
	rows, all := newTable(false), r.Fit
	rows.add("", "RANK", "PROVIDER", "HOST", "DATASTORE", "ZONE", "SCORE", "WHY")
	for i, c := range r.Best {
		score := fmt.Sprint(c.Score)
		if c.Deference != 0 {
			score = fmt.Sprint(c.Deference, ", then ", c.Score)
		}
		rows.add("", fmt.Sprint(i+1), strings.TrimPrefix(c.Provider, r.Namespace+"/"), cmp.Or(c.Host, "any"), cmp.Or(c.Datastore, "any"), c.Zone, score, strings.Join(c.Reasons, ", "))
	}
	for _, o := range r.RuledOut {
		all += o.Hosts
		fmt.Fprintf(&rows.notes, "%d ruled out by %s\n", o.Hosts, o.Reason)
	}
	return fmt.Sprintf("%s: %d of %d hosts fit\n%s", r.Name, r.Fit, all, rows)
}
