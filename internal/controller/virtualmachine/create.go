package virtualmachine

import (
	"cmp"
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/controller/drivers"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// create makes the VM on the first of hosts that can honour it.
func (p *pass) create(ctx context.Context, hosts []host) error {
	resolved, resolveErr := p.resolve(ctx)
	image, imageErr := p.image(ctx)
	if err := status.All(resolveErr, imageErr); err != nil {
		return err
	}
	if err := p.choose(ctx, hosts, resolved); err != nil {
		return err
	}
	imageName := refs.Key(p.vm.Spec.ImageRef, p.vm.Namespace).String()
	prepared, err := drivers.PrepareImage(ctx, p.host.driver, image)
	if err != nil {
		return fmt.Errorf("the VMImage %s cannot be used: %w", imageName, err)
	} else if prepared.GetId() == "" {
		return status.Waiting("waiting for the VMImage %s: %s", imageName, prepared.GetActivity())
	}
	boot := resolved.Machine.GetDisks()[0]
	boot.ImageId, boot.ImageName = prepared.GetId(), imageName

	if err := p.claim(ctx); err != nil {
		return err
	}
	ifAbsent := driverv1.IfAbsent_IF_ABSENT_CREATE
	if p.wantsOn() {
		ifAbsent = driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START
	}
	if err := p.apply(ctx, resolved, ifAbsent); err != nil {
		return err
	}
	p.note("Created", "Created on the Provider %s", p.host.key())
	return nil
}

func (p *pass) choose(ctx context.Context, hosts []host, resolved machine.Resolved) error {
	var first error
	for _, h := range hosts {
		var err error
		if !h.DeletionTimestamp.IsZero() {
			err = status.Waiting("the Provider %s is being deleted; name another", h.key())
		} else if _, err = h.driver.Describe(ctx); err == nil {
			err = p.check(ctx, h, resolved)
		}
		if err == nil {
			p.host = h
			return nil
		}
		first = cmp.Or(first, err)
	}
	return first
}

// check returns a host's refusals, and keeps its hints.
func (p *pass) check(ctx context.Context, h host, resolved machine.Resolved) error {
	findings, err := h.driver.Check(ctx, resolved.Machine)
	p.hints = resolved.Explain(findings.GetHints())
	return cmp.Or(err, resolved.Explain(findings.GetRefusals()).Err())
}

func (p *pass) apply(ctx context.Context, resolved machine.Resolved, ifAbsent driverv1.IfAbsent) error {
	state, err := p.host.driver.Apply(ctx, resolved.Machine, ifAbsent)
	if err == nil {
		p.state, p.resolved = state, &resolved
	}
	return err
}

// configure hands an existing VM's spec to its driver. It needs no VMImage, which may be long gone.
func (p *pass) configure(ctx context.Context) error {
	spec := &p.vm.Spec
	if ref := spec.ProviderRef; ref != nil && refs.Key(ref, p.vm.Namespace) != p.host.key() {
		return status.Stalled(api.ReasonProviderChanged,
			"spec.providerRef: the VM is on the Provider %s and an edit does not move it; set the field back", p.host.key())
	}
	if ref := spec.ImageRef; ref != nil && refs.Key(ref, p.vm.Namespace).String() != p.state.GetImageName() {
		return status.Stalled(api.ReasonImageChanged,
			"spec.imageRef: the boot disk was made from the VMImage %s and an edit does not replace it; set the field back, or create another VM",
			p.state.GetImageName())
	}
	resolved, err := p.resolve(ctx)
	if err != nil {
		return err
	}
	if err := p.check(ctx, p.host, resolved); err != nil {
		return err
	}
	return p.apply(ctx, resolved, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)
}

// resolve reads all that the Machine depends on, and names everything that is missing at once.
func (p *pass) resolve(ctx context.Context) (machine.Resolved, error) {
	in := machine.Inputs{VM: p.vm, Owner: p.owner, AtHome: p.vm.Namespace == p.resolver.Home}
	var classErr, userErr, metaErr error
	if ref := p.vm.Spec.ClassRef; ref != nil {
		in.Class = &api.VMClass{}
		classErr = p.resolver.Shared(ctx, "VMClass", ref, p.vm.Namespace, in.Class)
	}
	in.UserData, userErr = p.secret(ctx, machine.UserDataSecret(p.vm))
	in.MetaData, metaErr = p.secret(ctx, machine.MetaDataSecret(p.vm))
	if err := status.All(classErr, userErr, metaErr); err != nil {
		return machine.Resolved{}, err
	}
	return machine.Resolve(in)
}

func (p *pass) secret(ctx context.Context, ref *api.LocalObjectReference) (map[string][]byte, error) {
	if ref == nil {
		return nil, nil
	}
	var secret corev1.Secret
	err := p.resolver.Get(ctx, "Secret", client.ObjectKey{Namespace: p.vm.Namespace, Name: ref.Name}, &secret)
	return secret.Data, err
}

func (p *pass) image(ctx context.Context) (*driverv1.Image, error) {
	ref := p.vm.Spec.ImageRef
	if ref == nil {
		return nil, status.Stalled(api.ReasonInvalid, "spec.imageRef: name the VMImage to boot from, such as tiny")
	}
	var image api.VMImage
	if err := p.resolver.Shared(ctx, "VMImage", ref, p.vm.Namespace, &image); err != nil {
		return nil, err
	}
	resolved, refusals := machine.Image(&image)
	return resolved, refusals.Of("VMImage", image.Name).Err()
}
