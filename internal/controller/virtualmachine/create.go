package virtualmachine

import (
	"cmp"
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/adoption"
	"github.com/drover-vm/drover/internal/controller/refs"
	"github.com/drover-vm/drover/internal/controller/status"
	"github.com/drover-vm/drover/internal/machine"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// create makes the VM at the best place that hosts have for it.
func (p *pass) create(ctx context.Context, hosts []host) error {
	hosts, err := p.readClaims(ctx, hosts)
	if err != nil {
		return err
	}
	d, err := p.choose(ctx, hosts)
	if err != nil {
		return err
	}
	if err := p.prepareImages(ctx, d.needs, d.Machine); err != nil {
		return err
	}
	if p.arrival != nil {
		p.imageBytes = p.sizeArrivals(d.Machine)
	}
	if err := p.admit(ctx, d.Machine); err != nil {
		return err
	}
	if err := status.EditMetadata(ctx, p.client, p.vm, func() { p.recordClaim(); p.pin(d.Revision()) }); err != nil {
		return err
	}
	if err := p.land(ctx, d.Machine); err != nil {
		return err
	}
	ifAbsent := driverv1.IfAbsent_IF_ABSENT_CREATE
	if p.wantsOn() {
		ifAbsent = driverv1.IfAbsent_IF_ABSENT_CREATE_AND_START
	}
	if err := p.apply(ctx, d.Resolved, ifAbsent); err != nil {
		return err
	}
	p.note("Created", "Created on the Provider %s", p.host.key())
	return nil
}

func (p *pass) apply(ctx context.Context, resolved machine.Resolved, ifAbsent driverv1.IfAbsent) error {
	if err := p.grantAddresses(ctx, resolved); err != nil {
		return err
	}
	if err := p.holdClaims(ctx, false); err != nil {
		return err
	}
	resolved.Machine.Fence = p.fence()
	send := p.host.driver.Apply
	if p.state == nil && p.isCloning() {
		send = p.clone
	}
	state, err := send(ctx, resolved.Machine, ifAbsent)
	if err != nil {
		return err
	}
	if p.state, p.resolved = state, &resolved; p.arrival != nil && p.arrival.Isolated {
		// Its addresses wait for its NICs.
		return nil
	}
	return cmp.Or(p.holdClaims(ctx, true), p.book.Release(ctx, client.ObjectKeyFromObject(p.vm), state.GetLeases()))
}

// vet returns the Machine for an existing VM, unless its spec is refused.
func (p *pass) vet(ctx context.Context) (resolved machine.Resolved, err error) {
	spec := &p.vm.Spec
	if ref := spec.ProviderRef; ref != nil && refs.Key(ref, p.vm.Namespace) != p.host.key() {
		return resolved, status.Stalled(api.ReasonProviderChanged,
			"spec.providerRef: the VM is on the Provider %s and an edit does not move it; set the field back", p.host.key())
	}
	if name := machine.BootImageName(p.vm); name != "" && name != p.state.GetImageName() && p.state.GetAdopted() == nil {
		field := "spec.imageRef"
		if spec.ImportedDisk != nil {
			field = "spec.importedDisk"
		}
		return resolved, status.Stalled(api.ReasonImageChanged,
			"%s: the boot disk was made from %s and an edit does not replace it; set the field back, or create another VM",
			field, cmp.Or(p.state.GetImageName(), "no image"))
	}
	if _, err := p.readClaims(ctx, []host{p.host}); err != nil {
		return resolved, err
	}
	if resolved, err = p.resolve(ctx, p.host, p.state.GetAdopted()); err == nil {
		p.hints, err = p.pool.Judge(ctx, p.host.Provider, resolved)
	}
	return resolved, err
}

// configure hands an existing VM's spec to its driver. It needs a VMImage only for a disc that is new; the others may
// be long gone.
func (p *pass) configure(ctx context.Context) error {
	resolved, err := p.vet(ctx)
	if err != nil {
		return err
	}
	needs, err := p.loadImages(ctx, p.host)
	if err != nil {
		return err
	}
	if err := p.prepareImages(ctx, needs, resolved.Machine); err != nil {
		return err
	}
	if err := p.admit(ctx, resolved.Machine); err != nil {
		return err
	}
	if err := status.EditMetadata(ctx, p.client, p.vm, func() { p.pin(resolved.Revision()) }); err != nil {
		return err
	}
	return p.apply(ctx, resolved, driverv1.IfAbsent_IF_ABSENT_UNSPECIFIED)
}

// resolve reads all that the Machine depends on, and names everything that is missing at once. If all that is wrong is
// the VM's own fields or its class's, there is a Machine beside the error.
func (p *pass) resolve(ctx context.Context, h host, adopted *driverv1.Machine) (machine.Resolved, error) {
	in := machine.Inputs{VM: p.vm, Owner: p.owner, AtHome: p.vm.Namespace == p.resolver.Home, On: h.Spec.Type, Adopted: adopted, Claims: p.claimMarks()}
	in.Isolated = p.arrival != nil && p.arrival.Isolated
	keys, keysErr := p.keyring.Keys(ctx, machine.Ancestor(p.vm, p.owner))
	in.Login = keys.ForGuest
	var classErr, typeErr, networkErr, userErr, metaErr, ignitionErr error
	if ref := p.vm.Spec.ClassRef; ref != nil {
		in.Class = &api.VMClass{}
		classErr = p.resolver.Shared(ctx, "VMClass", ref, p.vm.Namespace, in.Class)
		classErr = cmp.Or(classErr, p.mayUse("VMClass", in.Class))
	}
	in.Instancetype, typeErr = p.instancetype(ctx)
	in.Networks, networkErr = p.networks(ctx, h.Spec.Type)
	in.UserData, userErr = p.secret(ctx, machine.UserDataSecret(p.vm))
	in.MetaData, metaErr = p.secret(ctx, machine.MetaDataSecret(p.vm))
	in.Ignition, ignitionErr = p.secret(ctx, machine.IgnitionSecret(p.vm))
	if err := status.All(keysErr, classErr, typeErr, networkErr, userErr, metaErr, ignitionErr); err != nil {
		return machine.Resolved{}, err
	}
	return machine.Resolve(in)
}

// mayUse keeps an object that is only observed from acting through a VM that is not.
func (p *pass) mayUse(kind string, obj client.Object) error {
	if adoption.IsObserved(p.vm) || p.state == nil && adoption.ClaimOf(p.vm) != "" {
		return nil
	}
	return status.Accepted(kind, obj)
}

func (p *pass) secret(ctx context.Context, ref *api.LocalObjectReference) (map[string][]byte, error) {
	if ref == nil {
		return nil, nil
	}
	var secret corev1.Secret
	err := p.resolver.Get(ctx, "Secret", client.ObjectKey{Namespace: p.vm.Namespace, Name: ref.Name}, &secret)
	return secret.Data, err
}
