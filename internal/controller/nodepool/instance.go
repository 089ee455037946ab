package nodepool

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// instanceName is NAME.NAMESPACE. A namespace has no dot, so no two members share one.
func instanceName(member client.ObjectKey) string {
	name, room := member.Name, validation.DNS1123SubdomainMaxLength-len(member.Namespace)-1
	if len(name) > room {
		digest := fmt.Sprintf("-%.8x", sha256.Sum256([]byte(name)))
		name = cut(name, room-len(digest)) + digest
	}
	return name + "." + member.Namespace
}

func cut(name string, most int) string { return strings.TrimRight(name[:min(len(name), most)], "-.") }

// publish makes the member's Instance say what has been decided, where Instances can be had.
func (p *pass) publish(ctx context.Context, v verdict) error {
	if err := defined(ctx, p.instances.cache); errors.As(err, new(disowned)) {
		return p.removeInstance(ctx)
	} else if _, blind := p.instances.sight(); err != nil || blind != nil {
		// Every member is woken when Instances come into sight.
		return err
	}
	instance := p.instances.named(instanceName(p.key))
	switch {
	case instance == nil:
		// The cache may not show yet that the last one went with its CRD.
		if err := defined(ctx, p.live); errors.As(err, new(disowned)) {
			return nil
		} else if err != nil {
			return err
		}
		instance = &deckhouse.Instance{ObjectMeta: metav1.ObjectMeta{
			Name: instanceName(p.key), Finalizers: []string{deckhouse.FinalizerInstance},
			Labels: map[string]string{
				deckhouse.LabelManagedBy: deckhouse.ManagedByDrover, deckhouse.LabelNamespace: p.key.Namespace,
				deckhouse.LabelGroup: cut(cmp.Or(setOf(p.vm), &metav1.OwnerReference{}).Name, validation.LabelValueMaxLength),
			},
			Annotations: map[string]string{deckhouse.AnnotationMember: p.key.String(), deckhouse.AnnotationMemberUID: string(p.vm.UID)},
		}}
		// If it exists, the watch is behind, and will bring it.
		if err := p.live.Create(ctx, instance); err != nil {
			return client.IgnoreAlreadyExists(err)
		}
	case !deckhouse.IsDrovers(instance):
		p.notices.say(p.vm, corev1.EventTypeWarning, "NoInstance", "The Instance "+instance.Name+" is not Drover's, so this member does without one")
		return nil
	case !p.owns(instance):
		return p.removeInstance(ctx)
	}
	next := p.describe(ctx, instance.Status, v)
	if equality.Semantic.DeepEqual(instance.Status, next) {
		return nil
	}
	instance.Status = next
	return overtaken(p.live.Status().Update(ctx, instance))
}

func (p *pass) owns(instance *deckhouse.Instance) bool {
	return instance != nil && deckhouse.IsDrovers(instance) && instance.Annotations[deckhouse.AnnotationMemberUID] == string(p.vm.UID)
}

// describe returns an Instance's next status. Each time in it moves only with what it dates.
func (p *pass) describe(ctx context.Context, last deckhouse.InstanceStatus, v verdict) deckhouse.InstanceStatus {
	next := deckhouse.InstanceStatus{
		NodeRef:       deckhouse.NodeRef{Name: p.note.Name},
		MachineRef:    deckhouse.MachineRef{APIVersion: api.GroupVersion.String(), Kind: "VirtualMachine", Namespace: p.key.Namespace, Name: p.key.Name},
		CurrentStatus: deckhouse.CurrentStatus{Phase: v.phase, LastUpdateTime: last.CurrentStatus.LastUpdateTime},
		LastOperation: deckhouse.LastOperation{Type: v.operation, State: v.state, Description: clip(v.description), LastUpdateTime: last.LastOperation.LastUpdateTime},
	}
	now := *status.Time(p.clock.Now())
	if next.CurrentStatus != last.CurrentStatus {
		next.CurrentStatus.LastUpdateTime = now
	}
	if next.LastOperation != last.LastOperation {
		next.LastOperation.LastUpdateTime = now
	}
	if class := p.vm.Spec.ClassRef; class != nil {
		next.ClassReference = deckhouse.ClassReference{Kind: "VMClass", Name: class.Name}
	} else if matcher := p.vm.Spec.Instancetype; matcher != nil {
		next.ClassReference = deckhouse.ClassReference{Kind: cmp.Or(matcher.Kind, "VirtualMachineClusterInstancetype"), Name: matcher.Name}
	}
	if !p.note.Joined && !isDeleted(p.vm) && p.logPath != nil && (last.BootstrapStatus.LogsEndpoint != "" || p.hasLog(ctx)) {
		endpoint := p.logPath(p.key) + "?follow=true"
		next.BootstrapStatus = deckhouse.BootstrapStatus{LogsEndpoint: endpoint, Description: "To follow the boot log, run: kubectl get --raw '" + endpoint + "'"}
	}
	return next
}

// hasLog says whether the VM runs on a hypervisor that keeps a serial log.
func (p *pass) hasLog(ctx context.Context) bool {
	var provider api.Provider
	key, given := refs.HostOf(p.vm)
	if !given || p.vm.Status.Phase != api.VirtualMachinePhaseRunning || p.client.Get(ctx, key, &provider) != nil {
		return false
	}
	session, err := p.drivers.Open(ctx, &provider)
	return err == nil && slices.Contains(session.Health(ctx).Info.GetCapabilities(), driverv1.Capability_CAPABILITY_LOG)
}
