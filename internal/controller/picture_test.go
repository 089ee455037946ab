package controller_test

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	agents "github.com/drover-vm/drover/api/agents/v1beta1"
	ext "github.com/drover-vm/drover/api/agentsext/v1beta1"
	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver/memory"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/memguest"
)

// camera puts all that a part has into words: its objects, its hypervisors, and its sandboxes on the one node.
type camera struct {
	cache  cache.Cache
	guests *memguest.Runtime
}

// patient reads from the cache what is no older there than in the caller's hand, so that a whole batch can wait on its
// objects without loading the API server.
type patient struct {
	client.Client
	cache client.Reader
}

func (p patient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	if known, isPictured := obj.(*unstructured.Unstructured); isPictured {
		cached := known.DeepCopy()
		if p.cache.Get(ctx, key, cached) == nil {
			if order, err := resourceversion.CompareResourceVersion(cached.GetResourceVersion(), known.GetResourceVersion()); err == nil && order >= 0 {
				*known = *cached
				return nil
			}
		}
	}
	return p.Client.Get(ctx, key, obj)
}

func kindsOf(version schema.GroupVersion, names ...string) (kinds []schema.GroupVersionKind) {
	for _, name := range names {
		kinds = append(kinds, version.WithKind(name))
	}
	return kinds
}

// pictured are in an order in which they can be deleted without being made again.
var pictured = slices.Concat(
	kindsOf(drover.GroupVersion, "MigrationPlan"),
	kindsOf(api.GroupVersion, "VMMigration", "VMClone", "VMSet", "VMSnapshot", "VirtualMachine", "VMNetworkAttachment", "VMPlacementPolicy", "VMImage", "VMClass", "Provider"),
	kindsOf(drover.GroupVersion, "DiskClaim", "IPPool", "IPClaim"), kindsOf(deckhouse.GroupVersion, "Instance"),
	kindsOf(ext.GroupVersion, "SandboxClaim", "SandboxWarmPool", "SandboxTemplate"), kindsOf(agents.GroupVersion, "Sandbox"),
	kindsOf(corev1.SchemeGroupVersion, "Node", "Secret", "Service", "ResourceQuota"), kindsOf(appsv1.SchemeGroupVersion, "ControllerRevision"),
)

func newCamera(w *world) *camera {
	ctx, cancel := context.WithCancel(w.ctx())
	w.Cleanup(cancel)
	c := &camera{cache: check.Must(cache.New(cluster, cache.Options{Scheme: w.api.Scheme(), DefaultTransform: cache.TransformStripManagedFields()}))(w), guests: startNode(ctx, w)}
	for _, kind := range pictured {
		obj := &unstructured.Unstructured{}
		obj.SetGroupVersionKind(kind)
		check.OK(w, c.cache.IndexField(ctx, obj, "part", func(obj client.Object) []string {
			return []string{partName.FindString(obj.GetNamespace() + " " + obj.GetName())}
		}))
	}
	go func() { _ = c.cache.Start(ctx) }()
	check.That(w, c.cache.WaitForCacheSync(ctx), "the cache was not filled")
	return c
}

func (c *camera) objects(w *world) (all []unstructured.Unstructured) {
	for _, kind := range pictured {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
		check.OK(w, c.cache.List(w.ctx(), list, client.MatchingFields{"part": w.home}, client.UnsafeDisableDeepCopy))
		all = append(all, list.Items...)
	}
	return all
}

// derived are the ends of names that differ from run to run.
var derived = regexp.MustCompile(`(\.?part-\d+|-\d{8}-\d{4}$|-[0-9a-f]{8,}$)`)

// picture leaves out what newWorld has, for as long as that is ready.
func (c *camera) picture(w *world) string {
	var lines []string
	marks := map[string]bool{}
	for _, obj := range c.objects(w) {
		name, state := derived.ReplaceAllString(obj.GetName(), ""), stateOf(&obj)
		if kind := obj.GetKind(); kind == "ControllerRevision" || kind == "Sandbox" && len(obj.GetOwnerReferences()) > 0 {
			name = "*"
		} else if kind == "IPClaim" {
			name, _, _ = unstructured.NestedString(obj.Object, "spec", "vm")
			name = strings.TrimPrefix(name, w.home+"/")
		}
		if marks[obj.GetAnnotations()[api.AnnotationID]] = true; len(name) > 1 || name == "*" || state != "" {
			lines = append(lines, obj.GetKind()+" "+name+state)
		}
	}
	slices.Sort(lines)
	return strings.Join(slices.Concat(lines, c.holdings(w, marks)), "\n")
}

// stateOf is empty for an object that is ready, or has no such notion.
func stateOf(obj *unstructured.Unstructured) string {
	var status anyStatus
	fields, _ := obj.Object["status"].(map[string]any)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"conditions": fields["conditions"]}, &status)
	switch ready := meta.FindStatusCondition(status.Conditions, api.ConditionReady); {
	case obj.GetDeletionTimestamp() != nil:
		return " is being deleted: " + cmp.Or(ready, &metav1.Condition{}).Message
	case slices.Contains([]string{"IPClaim", "Instance", "SandboxTemplate", "Node", "Secret", "Service", "ResourceQuota", "ControllerRevision"}, obj.GetKind()):
		return ""
	case ready == nil || ready.ObservedGeneration != obj.GetGeneration():
		return " has not been looked at"
	case ready.Status == metav1.ConditionTrue:
		return ""
	case ready.Reason == api.ReasonFailed || ready.Reason == api.ReasonWaiting:
		return " " + ready.Reason + ": " + ready.Message
	default:
		return " " + ready.Reason
	}
}

// holdings are what the hypervisors and the node have. marks are the IDs of the objects.
func (c *camera) holdings(w *world, marks map[string]bool) (lines []string) {
	unowned := map[bool]string{false: ", without an object"}
	for _, provider := range []string{"p", "q"} {
		d, on := w.hypervisor(provider), "on "+provider+": "
		for _, state := range w.vmsOn(provider) {
			var snapshots []string
			for _, s := range state.GetSnapshots() {
				snapshots = append(snapshots, derived.ReplaceAllString(s.GetObject(), ""))
			}
			d.Tamper(w.home, state.GetOwner().GetName(), func(v *memory.VM) {
				line := fmt.Sprintf("%s%s %s, started %d", on, derived.ReplaceAllString(state.GetOwner().GetName(), ""), map[bool]string{true: "runs", false: "is off"}[v.Booted != nil], v.Starts)
				for _, more := range [][2]any{
					{v.Data != "", "has " + v.Data}, {v.Machine.GetCpus() > 1, fmt.Sprint(v.Machine.GetCpus(), " CPUs")}, {len(v.Machine.GetDisks()) > 1, fmt.Sprint(len(v.Machine.GetDisks()), " disks")},
					{snapshots != nil, fmt.Sprint("snapshots ", snapshots)}, {v.Reverts > 0, fmt.Sprint("reverted ", v.Reverts)}, {v.Machine.GetFence() != "", "fenced"},
					{v.MovedTo != nil, "moved to " + v.MovedTo.GetHost()}, {strings.Contains(fmt.Sprint(cmp.Or(v.Booted, v.Machine).GetNics()), "VERDICT_DROP"), "firewalled"},
				} {
					if more[0].(bool) {
						line += fmt.Sprint(", ", more[1])
					}
				}
				lines = append(lines, line+unowned[marks[state.GetOwner().GetId()]])
			})
		}
		for _, mark := range check.Must(d.ListClaims(w.ctx()))(w) {
			data, _ := w.claimed(strings.TrimPrefix(mark.GetName(), "claim/"))
			lines = append(lines, on+mark.GetName()+" has "+cmp.Or(data, "nothing")+unowned[marks[mark.GetId()]])
		}
		for _, image := range check.Must(d.ListImages(w.ctx()))(w) {
			if image.GetName() != "i" {
				lines = append(lines, on+"image "+image.GetName())
			}
		}
	}
	slices.Sort(lines)
	if names := c.guests.In(w.home); len(names) > 0 {
		lines = append(lines, fmt.Sprint("on the node: ", len(names)))
	}
	return lines
}

// clear deletes all of a part's objects at once. They must go, and leave only the VMs that were not theirs to destroy.
func (c *camera) clear(w *world) {
	check.Eventually(w, "the end of all objects", func() (bool, any) {
		left := c.objects(w)
		for _, obj := range left {
			if obj.GetDeletionTimestamp() == nil && obj.GetKind() != "IPClaim" && obj.GetKind() != "Instance" {
				w.remove(obj.DeepCopy())
			}
		}
		return len(left) == 0 && !slices.ContainsFunc(c.holdings(w, nil), func(line string) bool { return !strings.Contains(line, "has kept") }), c.picture(w)
	})
}
