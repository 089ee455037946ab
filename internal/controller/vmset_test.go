package controller_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/driver/memory"
	"github.com/drover-vm/drover/test/check"
)

const dataClaims = "volumeClaimTemplates: [{metadata: {name: data, labels: {tier: gold}}, spec: {resources: {requests: {storage: 1Gi}}}}]"

// orderSet creates the set web, with more lines of spec. Whatever it has made is deleted with the world.
func (w *world) orderSet(replicas int, more ...string) client.Object {
	w.Helper()
	w.Cleanup(func() {
		w.inject(nil)
		for _, kind := range []client.Object{&api.VMSet{}, &api.VirtualMachine{}, &drover.DiskClaim{}} {
			check.OK(w, w.api.DeleteAllOf(w.ctx(), kind, client.InNamespace(w.home)))
		}
	})
	return w.set(replicas, more...)
}

func (w *world) set(replicas int, more ...string) client.Object {
	w.Helper()
	return w.create(w.home, "VMSet", "web", fmt.Sprintf(`replicas: %d
selector: {matchLabels: {app: web}}
template: {metadata: {labels: {app: web}}, spec: {classRef: {name: c}, imageRef: {name: i}}}
%s`, replicas, strings.Join(more, "\n")))
}

func (w *world) readySet(replicas int, more ...string) client.Object {
	w.Helper()
	set := w.orderSet(replicas, more...)
	w.await(set, "Ready")
	return set
}

func (w *world) editSet(set client.Object, spec, reason string, parts ...string) api.VMSetStatus {
	w.Helper()
	w.patch(set, "spec: "+spec)
	w.await(set, reason, parts...)
	return statusOf[api.VMSetStatus](w, set)
}

func (w *world) member(name string) *api.VirtualMachine {
	w.Helper()
	vm := &api.VirtualMachine{}
	check.OK(w, w.api.Get(w.ctx(), client.ObjectKey{Namespace: w.home, Name: name}, vm))
	return vm
}

// hypervisorIDs returns each VM's name with its ID, which a replaced member does not keep.
func (w *world) hypervisorIDs() map[string]string {
	ids := map[string]string{}
	for _, state := range w.vmsOn("p") {
		ids[state.GetOwner().GetName()] = state.GetId()
	}
	return ids
}

// memberWrites returns how the set has created and deleted VMs since the last call. A create has no name in its path.
func (w *world) memberWrites() string {
	writes := slices.DeleteFunc(w.take(&w.writes, " virtualmachines"), func(write string) bool { return strings.HasPrefix(write, "P") && !strings.HasPrefix(write, "POST") })
	return strings.NewReplacer("POST virtualmachines", "+", "DELETE virtualmachines/web-", "-").Replace(strings.Join(writes, " "))
}

func withUserData(text string) string {
	return "{template: {spec: {userData: {cloudInit: {secretRef: null, inline: " + text + "}}}}}"
}

func TestASetKeepsItsOrder(t *testing.T) {
	w := newWorld(t)
	set := w.orderSet(3, "minReadySeconds: 60", "ordinals: {start: 1}")
	w.await(set, "Waiting", "0 of 3", "web-1: it has to stay ready")
	got := statusOf[api.VMSetStatus](w, set)
	check.Equal(t, []int32{got.Replicas, got.ReadyReplicas, got.AvailableReplicas}, []int32{1, 1, 0})
	w.skip(time.Hour, set)
	w.await(set, "Ready")
	check.Equal(t, w.hypervisorIDs(), map[string]string{"web-1": "vm-1", "web-2": "vm-2", "web-3": "vm-3"})
	got = statusOf[api.VMSetStatus](w, set)
	entry, update, first := got.VMStatus[0], got.UpdateStatus, got.UpdateRevision
	check.That(t, entry.CreationTime != nil && entry.LastUpdateTime != nil && update.StartTime != nil && update.CompletionTime != nil, "no times in %+v", got)
	check.Equal(t, entry, api.VMSetVMStatus{Name: "web-1", Phase: "Running", Ready: true, Revision: first, CreationTime: entry.CreationTime, LastUpdateTime: entry.LastUpdateTime})
	check.Equal(t, update.UpdatedVMs, []string{"web-1", "web-2", "web-3"})
	check.Equal(t, got, api.VMSetStatus{
		Replicas: 3, ReadyReplicas: 3, AvailableReplicas: 3, UpdatedReplicas: 3, CurrentReplicas: 3, CurrentRevision: first, UpdateRevision: first,
		Selector: "app=web", ObservedGeneration: 1, Conditions: got.Conditions, VMStatus: got.VMStatus, UpdateStatus: update,
	})

	w.memberWrites()
	w.patch(set, "spec: {updateStrategy: {rollingUpdate: {partition: 2, maxSurge: 0}}}")
	got = w.editSet(set, withUserData("new"), "Ready")
	check.Equal(t, w.memberWrites(), "-3 + -2 +")
	check.That(t, got.UpdateStatus.Phase == "Paused" && got.CurrentRevision == first && got.CurrentReplicas == 1 && got.UpdateStatus.PendingVMs[0] == "web-1", "%+v", got)
	old := w.member("web-1")
	w.remove(old)
	check.Eventually(t, "its successor", func() (bool, any) { return w.hypervisorIDs()["web-1"] == "vm-6", w.hypervisorIDs() })
	check.Equal(t, w.member("web-1").Spec, old.Spec)

	typed, scale := &api.VMSet{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: "web"}}, &autoscalingv1.Scale{}
	w.await(set, "Ready")
	check.OK(t, w.api.SubResource("scale").Get(w.ctx(), typed, scale))
	check.Equal(t, scale.Status, autoscalingv1.ScaleStatus{Replicas: 3, Selector: "app=web"})
	w.memberWrites()
	scale.Spec.Replicas, scale.ResourceVersion = 1, ""
	check.OK(t, w.api.SubResource("scale").Update(w.ctx(), typed, client.WithSubResourceBody(scale)))
	awaitStatus(w, set, "one member", func(s api.VMSetStatus) bool { return s.Replicas == 1 })
	check.Equal(t, w.memberWrites(), "-3 -2")

	// An idle set writes nothing, also at a start.
	w.await(set, "Ready")
	w.stop()
	w.take(&w.writes, "")
	w.start()
	w.editSet(set, "{minReadySeconds: 0}", "Ready")
	check.Equal(t, w.take(&w.writes, "sets"), []string{"PUT vmsets/web/status"})
}

func TestABadRevisionStopsAndACorrectedOneGoesOn(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(4, "updateStrategy: {rollingUpdate: {podManagementPolicy: Parallel, maxUnavailable: 1, maxSurge: 1}}", "revisionHistoryLimit: 1")
	before := w.hypervisorIDs()
	const failingHook = "{template: {spec: {lifecycle: {postStart: {exec: {command: [%s]}}}}}}"
	for attempt, command := range []string{"fail", "fail-again"} {
		w.patch(set, "spec: "+fmt.Sprintf(failingHook, command))
		got := awaitStatus(w, set, "two failures", func(s api.VMSetStatus) bool {
			return s.ObservedGeneration == set.GetGeneration() && s.UpdatedReplicas == 2 && s.ReadyReplicas == 3 && len(s.UpdateStatus.FailedVMs) == 2 &&
				!slices.ContainsFunc(s.VMStatus, func(m api.VMSetVMStatus) bool { return !m.Ready && !strings.Contains(m.Message, "has failed") })
		}).UpdateStatus
		failed := got.FailedVMs[0]
		check.That(t, got.Phase == "Failed" && failed.Name == "web-3" && failed.Reason == "PostStart" && int(failed.RetryCount) == attempt && failed.LastAttempt != nil, "%+v", got)
		check.Contains(t, failed.Message+got.Message, "postStart hook has failed", "goes no further")
	}
	w.stop()
	w.start()
	w.editSet(set, "{minReadySeconds: 0}", "Failed")
	for _, name := range []string{"web-0", "web-1", "web-2"} {
		check.Equal(t, w.hypervisorIDs()[name], before[name])
	}
	got := w.editSet(set, fmt.Sprintf(failingHook, "good"), "Ready")
	check.That(t, got.Replicas == 4 && got.CurrentReplicas == 4 && got.UpdateStatus.Phase == "Completed" && got.UpdateStatus.FailedVMs == nil, "%+v", got)
	check.Eventually(t, "a short history", func() (bool, any) {
		var list appsv1.ControllerRevisionList
		check.OK(t, w.api.List(w.ctx(), &list, client.InNamespace(w.home)))
		return len(list.Items) == 2 && list.Items[0].Revision+list.Items[1].Revision == 3+4, list.Items
	})
}

func TestPowerAndSizeChangeInPlace(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(2)
	before := w.hypervisorIDs()
	for starts, edit := range []string{"{spec: {resources: {cpu: 2}}}", "{metadata: {annotations: {drover.dev/restarted-at: now}}}"} {
		w.editSet(set, "{template: "+edit+"}", "Ready")
		for name := range before {
			got := w.real(w.member(name))
			check.That(t, got.Booted.GetCpus() == 2 && got.Starts == starts+2, "%s is %+v", name, got)
		}
	}
	w.editSet(set, `{template: {spec: {powerState: "Off"}}}`, "Ready")
	check.Equal(t, w.member("web-0").Status.PowerState, "Off")
	check.Equal(t, w.hypervisorIDs(), before)

	w.editSet(set, `{template: {spec: {powerState: "On"}}}`, "Ready")
	w.real(w.member("web-0"), func(v *memory.VM) { v.NoAgent = true })
	w.await(set, "Waiting", "web-0", "readyWhen")
	w.editSet(set, "{readyWhen: Running}", "Ready")
}

func TestOnDeleteAndRecreate(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(2, "updateStrategy: {type: OnDelete}")
	w.memberWrites()
	check.Equal(t, w.editSet(set, withUserData("a"), "Ready").UpdateStatus.Phase, "Pending")
	w.remove(w.member("web-0"))
	awaitStatus(w, set, "one update", func(s api.VMSetStatus) bool { return s.UpdatedReplicas == 1 && s.ReadyReplicas == 2 })
	check.Equal(t, w.memberWrites(), "+")
	w.patch(set, "spec: "+withUserData("b"))
	w.editSet(set, "{updateStrategy: {type: Recreate}}", "Ready")
	check.Equal(t, w.memberWrites(), "-1 -0 + +")
}

func (w *world) claimed(name string, write ...string) (data string, exists bool) {
	exists = w.hypervisor("p").TamperClaim(w.home, name, func(c *memory.Claim) {
		c.Data += strings.Join(write, "")
		data = c.Data
	})
	return data, exists
}

func (w *world) awaitDisks(want string) {
	w.Helper()
	check.Eventually(w, "the disks "+want, func() (bool, any) {
		var have []string
		for i := range 3 {
			if data, exists := w.claimed(fmt.Sprint("data-web-", i)); exists {
				have = append(have, fmt.Sprint(i, ":", data))
			}
		}
		return strings.Join(have, " ") == want, have
	})
}

func TestClaimsBelongToTheirOrdinal(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(3, dataClaims)
	for i, data := range []string{"a", "b", "c"} {
		w.claimed(fmt.Sprint("data-web-", i), data)
	}
	w.editSet(set, withUserData("new"), "Ready")
	w.editSet(set, "{replicas: 2}", "Ready")
	w.editSet(set, "{replicas: 1, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}}", "Ready")
	w.awaitDisks("0:a 2:c")

	before := w.hypervisorIDs()["web-0"]
	w.editSet(set, "{replicas: 3, "+strings.Replace(dataClaims, "1Gi", "2Gi", 1)+"}", "Ready")
	w.awaitDisks("0:a 1: 2:c")
	claim := &drover.DiskClaim{}
	check.Eventually(t, "its status", func() (bool, any) {
		check.OK(t, w.api.Get(w.ctx(), client.ObjectKey{Namespace: w.home, Name: "data-web-0"}, claim))
		return claim.Status.Size.String() == "2Gi" && claim.Status.VM == "web-0", claim
	})
	check.That(t, w.hypervisorIDs()["web-0"] == before && claim.Labels["tier"] == "gold" && claim.Status.HostedBy == w.home+"/p", "the claim is %+v", claim)

	w.remove(set)
	check.Eventually(t, "no VM", func() (bool, any) { return len(w.vmsOn("p")) == 0, w.hypervisorIDs() })
	set = w.readySet(1, dataClaims, "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}")
	w.awaitDisks("0:a 1: 2:c")
	w.remove(set)
	w.awaitGone(set)
	w.awaitDisks("1: 2:c")
}

func (w *world) diskClaim(name string) client.Object {
	return w.add(&drover.DiskClaim{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: name}})
}

func TestAClaimedDiskHasOneVMAndIsNeverMadeAgainBlank(t *testing.T) {
	w := newWorld(t)
	const disk = "disks: [{name: data, sizeGiB: 1, claimRef: {name: shared}}]"
	first := w.vm(w.home, "first", disk)
	w.await(first, "Waiting", "DiskClaim")
	w.inject(losingReply("Apply"))
	claim := w.diskClaim("shared")
	w.await(first, "Ready")
	w.claimed("shared", "precious")
	second := w.vm(w.home, "second", disk)
	w.await(second, "Waiting", "until the VM first has let go")
	w.patch(first, "spec: {disks: null}")
	w.await(second, "Unavailable", "the VM first has the disk")
	w.remove(first)
	w.await(second, "Ready")

	// A claim from Git meets the disk of its namesake.
	w.remove(second)
	w.awaitGone(second)
	w.stop()
	w.patch(claim, "metadata: {annotations: null}")
	w.start()
	third := w.vm(w.home, "third", disk)
	w.await(third, "Conflict", api.AnnotationReclaim)
	w.annotate(claim, api.AnnotationReclaim, "true")
	w.await(third, "Ready")
	w.remove(claim)
	w.remove(w.stock("p"))
	check.Eventually(t, "InUse", func() (bool, any) {
		check.OK(t, w.api.Get(w.ctx(), client.ObjectKeyFromObject(claim), claim))
		return strings.Contains(fmt.Sprint(claim.(*drover.DiskClaim).Status.Conditions), "stays until the VM third"), claim
	})
	data, _ := w.claimed("shared")
	check.Equal(t, data, "precious")
	w.inject(failing("DeleteClaim", driver.Errorf(driver.ErrUnavailable, "no route")))
	w.remove(third)
	w.await(w.stock("p"), "InUse", "the DiskClaim "+w.home+"/shared")
	w.inject(nil)
	w.awaitGone(w.stock("p"))
	_, exists := w.claimed("shared")
	check.That(t, !exists, "the disk is still there")
}

func TestALostClaimStopsItsVM(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(1, dataClaims)
	mark := w.real(w.member("web-0")).Machine.GetDisks()[1].GetClaim()
	w.editSet(set, "{replicas: 0}", "Ready")
	check.OK(t, w.hypervisor("p").DeleteClaim(context.Background(), mark))
	w.editSet(set, "{replicas: 1}", "Failed", "web-0", "not made again blank")
	w.awaitDisks("")
}

func TestDeletingAClaimAndItsMemberGivesABlankDisk(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(1, dataClaims)
	w.claimed("data-web-0", "spoilt")
	old := w.member("web-0")
	w.inject(failing("DeleteClaim", driver.Errorf(driver.ErrUnavailable, "no route")))
	w.lag("diskclaims")
	w.remove(&drover.DiskClaim{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: "data-web-0"}})
	w.remove(old)
	w.await(set, "Waiting", "the DiskClaim data-web-0 to be deleted")
	w.inject(nil)
	w.booted("web-0", old.UID)
	w.awaitDisks("0:")
}

func TestATemplateThatTheAPIServerRefusesCostsNoMember(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(2, "updateStrategy: {type: Recreate}")
	w.memberWrites()
	w.editSet(set, "{template: {metadata: {labels: {tier: 'no label'}}}}", "Invalid", "spec.template:", "no label")
	w.editSet(set, "{template: {metadata: {labels: {tier: null}}}, "+strings.Replace(dataClaims, "gold", "'no label'", 1)+"}", "Invalid", "spec.volumeClaimTemplates[0]:")
	w.editSet(set, "{volumeClaimTemplates: null}", "Ready")
	check.Equal(t, w.memberWrites(), "")
}

func TestASetTouchesOnlyItsOwn(t *testing.T) {
	w := newWorld(t)
	stranger := w.running("web-1")
	w.patch(stranger, "metadata: {labels: {app: web}, annotations: {drover.dev/set: web}}")
	set := w.orderSet(3, "updateStrategy: {rollingUpdate: {podManagementPolicy: Parallel}}", dataClaims, "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}")
	w.await(set, "Conflict", "web-1")
	w.awaitDisks("0: 2:")
	w.editSet(set, "{replicas: 1}", "Ready")
	w.annotate(stranger, api.AnnotationSet, "other")
	before := w.hypervisorIDs()
	check.Equal(t, len(before), 2)
	w.editSet(set, "{template: {metadata: {labels: {app: db}}}}", "Invalid", "spec.selector")
	w.editSet(set, "{template: {metadata: {labels: {app: web}}}}", "Ready")

	// A set from a backup knows its members, and another of its name has to be told.
	backup := w.backUp(set)
	for _, next := range []func() client.Object{
		func() client.Object {
			backup.SetResourceVersion("")
			return w.add(backup)
		},
		func() client.Object {
			fresh := w.orderSet(1, dataClaims)
			w.await(fresh, "Conflict", "an earlier VMSet")
			w.annotate(fresh, api.AnnotationReclaim, "true")
			return fresh
		},
	} {
		check.OK(t, w.api.Delete(w.ctx(), set, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
		w.awaitGone(set)
		set = next()
		w.await(set, "Ready")
		check.That(t, metav1.IsControlledBy(w.member("web-0"), set), "web-0 has no owner")
		check.Equal(t, w.hypervisorIDs(), before)
		w.awaitDisks("0: 2:")
	}
}

func TestOrphansOutliveASetThatTheCacheStillShows(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(1, dataClaims, "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}")
	w.claimed("data-web-0", "kept")
	w.lag("vmsets")
	check.OK(t, w.api.Delete(w.ctx(), set, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
	w.awaitGone(set)
	w.awaitDisks("0:kept")
	check.Equal(t, w.member("web-0").OwnerReferences, nil)
}

func TestReadyMembersAreAServicesEndpoints(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(2, "serviceName: front")
	await := func(want string) {
		t.Helper()
		check.Eventually(t, want, func() (bool, any) {
			var list discoveryv1.EndpointSliceList
			check.OK(t, w.api.List(w.ctx(), &list, client.InNamespace(w.home), client.MatchingLabels{discoveryv1.LabelServiceName: "front"}))
			var have []string
			for _, slice := range list.Items {
				for _, endpoint := range slice.Endpoints {
					have = append(have, *endpoint.Hostname+"="+endpoint.Addresses[0])
				}
				for _, port := range slice.Ports {
					have = append(have, fmt.Sprint(*port.Name, ":", *port.Port))
				}
			}
			return strings.Join(have, " ") == want, have
		})
	}
	await("web-0=192.0.2.15 web-1=192.0.2.15")
	w.add(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: "front"}, Spec: corev1.ServiceSpec{
		ClusterIP: "None", Ports: []corev1.ServicePort{{Name: "http", Port: 80, TargetPort: intstr.FromInt32(8080)}},
	}})
	w.real(w.member("web-0"), func(v *memory.VM) { v.NoAgent = true })
	await("web-1=192.0.2.15 http:8080")
	w.patch(set, "spec: {serviceName: null}")
	await("")
}

func TestARevisionsNameIsNeverAnothers(t *testing.T) {
	w := newWorld(t)
	set := w.readySet(0)
	name := statusOf[api.VMSetStatus](w, set).UpdateRevision
	taken := &appsv1.ControllerRevision{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: name}}
	w.patch(taken, "metadata: {annotations: null, labels: null, ownerReferences: null}")
	awaitStatus(w, set, "another name", func(s api.VMSetStatus) bool { return s.CollisionCount == 1 && s.UpdateRevision != name })
	check.Equal(t, w.editSet(set, "{replicas: 1}", "Ready").CollisionCount, 1)
}
