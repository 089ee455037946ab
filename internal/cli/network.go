package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
)

func (a *app) networkCommand() *cobra.Command {
	return group("network", "Create, list and delete networks", a.createNetworkCommand(), a.listNetworksCommand(), a.deleteNetworkCommand())
}

type newNetwork struct {
	kind, bridge, uplink, pool string
	subnets                    []string
	vlan, mtu                  int32
	patience                   patience
	output                     format
}

func (a *app) createNetworkCommand() *cobra.Command {
	var n newNetwork
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Create a network, and wait until VMs can join it", Args: names(1, 1),
		Example: "  drover network create lab\n  drover network create back --type isolated --subnet 10.9.0.0/24\n  drover network create lan --type bridged --bridge br0",
		RunE:    a.withSession(func(ctx context.Context, s *session, args []string) error { return n.run(ctx, s, args[0]) }),
	}
	cmd.Flags().StringVar(&n.kind, "type", string(api.NetworkTypeNAT), "nat, isolated, host-only, bridged or external")
	cmd.Flags().StringArrayVar(&n.subnets, "subnet", nil, "its CIDR; repeat it for IPv6 (default: a /24 in 10.128.0.0/9)")
	cmd.Flags().StringVar(&n.pool, "pool", "", "IPPool to take addresses from")
	cmd.Flags().StringVar(&n.bridge, "bridge", "", "the host's bridge for a bridged network, and otherwise one to make")
	cmd.Flags().StringVar(&n.uplink, "uplink", "", "the host's interface for an external network")
	cmd.Flags().Int32Var(&n.vlan, "vlan", 0, "VLAN of a bridged or external network")
	cmd.Flags().Int32Var(&n.mtu, "mtu", 1500, "largest packet, in bytes")
	n.patience.addTo(cmd)
	n.output.addTo(cmd)
	return cmd
}

func (n *newNetwork) spec() api.VMNetworkAttachmentSpec {
	spec := api.VMNetworkAttachmentSpec{Network: api.NetworkConfig{Type: api.NetworkType(strings.ToLower(n.kind)), Subnets: n.subnets, Uplink: n.uplink, MTU: &n.mtu}}
	if n.vlan != 0 {
		spec.Network.VLAN = &n.vlan
	}
	if n.bridge != "" {
		spec.Network.Libvirt = &api.LibvirtNetworkConfig{Bridge: &api.BridgeConfig{Name: n.bridge}}
	}
	if n.pool != "" {
		spec.IPAllocation = &api.IPAllocationConfig{Type: api.IPAllocationPool, PoolConfig: &api.IPPoolConfig{PoolRef: api.LocalObjectReference{Name: n.pool}}}
	}
	return spec
}

// run leaves no network behind that cannot be used.
func (n *newNetwork) run(ctx context.Context, s *session, name string) error {
	network := &api.VMNetworkAttachment{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name}, Spec: n.spec()}
	if err := s.client.Create(ctx, network); apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("there already is a network %s; choose another name", name)
	} else if err != nil {
		return err
	} else if n.patience.noWait {
		return n.output.print(s.out, presentable(network), name+": the request is stored\n")
	}
	network, err := s.awaitNetwork(ctx, n.patience, network, func(seen *api.VMNetworkAttachment) bool { return seen.Status.ObservedGeneration == seen.Generation })
	if err != nil {
		return err
	}
	if network.Status.Ready {
		return n.output.print(s.out, presentable(network), strings.Join(append([]string{name, "is ready"}, network.Status.Subnets...), " ")+"\n")
	}
	if err = fmt.Errorf("%s: %s", name, network.Status.Message); network.Status.ConnectedVMs > 0 {
		return err
	}
	return errors.Join(err, s.deleteNetwork(ctx, n.patience, network))
}

// awaitNetwork returns the first version that reached accepts, or errGone.
func (s *session) awaitNetwork(ctx context.Context, p patience, network *api.VMNetworkAttachment, reached func(*api.VMNetworkAttachment) bool) (*api.VMNetworkAttachment, error) {
	ctx, cancel := p.within(ctx)
	defer cancel()
	return track(ctx, s, network.Name, network, &api.VMNetworkAttachmentList{}, func(seen *api.VMNetworkAttachment, _ *meter) (bool, error) { return reached(seen), nil })
}

func (s *session) deleteNetwork(ctx context.Context, p patience, network *api.VMNetworkAttachment) error {
	if err := s.client.Delete(ctx, network.DeepCopy(), client.Preconditions{UID: &network.UID}); err != nil || p.noWait {
		return client.IgnoreNotFound(err)
	}
	seen, err := s.awaitNetwork(ctx, p, network, func(seen *api.VMNetworkAttachment) bool {
		ready := meta.FindStatusCondition(seen.Status.Conditions, api.ConditionReady)
		return ready != nil && ready.Reason == api.ReasonInUse
	})
	if errors.Is(err, errGone) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("%s: %s; it goes when they have left", seen.Name, seen.Status.Message)
}

// usersOf names the VMs on a network that the user can see.
func (s *session) usersOf(ctx context.Context, network *api.VMNetworkAttachment) (users []string, _ error) {
	var vms api.VirtualMachineList
	err := s.client.List(ctx, &vms)
	if apierrors.IsForbidden(err) {
		err = s.client.List(ctx, &vms, client.InNamespace(network.Namespace))
	}
	for _, vm := range vms.Items {
		names := slices.ContainsFunc(vm.Spec.Networks, func(nic api.VMNetworkRef) bool {
			return nic.NetworkRef != nil && nic.NetworkRef.Name == network.Name && cmp.Or(nic.NetworkRef.Namespace, vm.Namespace) == network.Namespace
		})
		if names && (vm.Namespace == network.Namespace || vm.Status.ID != "") {
			users = append(users, strings.TrimPrefix(vm.Namespace+"/"+vm.Name, network.Namespace+"/"))
		}
	}
	return users, err
}

func (a *app) deleteNetworkCommand() *cobra.Command {
	var p patience
	cmd := &cobra.Command{
		Use: "delete NAME...", Short: "Delete networks that no VM is on", Args: names(1, -1),
		RunE: a.withSession(func(ctx context.Context, s *session, args []string) error {
			networks := make([]api.VMNetworkAttachment, len(args))
			for i, name := range args {
				if err := s.client.Get(ctx, s.key(name), &networks[i]); apierrors.IsNotFound(err) {
					return fmt.Errorf("there is no network %s in the namespace %s; see: drover network list", name, s.namespace)
				} else if err != nil {
					return err
				}
				if users, err := s.usersOf(ctx, &networks[i]); err != nil {
					return err
				} else if len(users) > 0 {
					return fmt.Errorf("the network %s is used by %.500s; delete those VMs or take them off it first", name, strings.Join(users, ", "))
				}
			}
			for _, network := range networks {
				if err := s.deleteNetwork(ctx, p, &network); err != nil {
					return err
				}
				fmt.Fprintln(s.out, network.Name, map[bool]string{false: "is deleted", true: "is being deleted"}[p.noWait])
			}
			return nil
		}),
	}
	p.addTo(cmd)
	return cmd
}

func (a *app) listNetworksCommand() *cobra.Command {
	var (
		all    bool
		output format
	)
	cmd := &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List networks", Args: names(0, 0),
		RunE: a.withSession(func(ctx context.Context, s *session, _ []string) error {
			var networks api.VMNetworkAttachmentList
			if err := s.client.List(ctx, &networks, s.scope(all), &s.selector); err != nil {
				return err
			}
			rows := newTable(all)
			rows.add("NAMESPACE", "NAME", "TYPE", "STATE", "SUBNETS", "VMS", "AGE")
			for i := range networks.Items {
				network := presentable(&networks.Items[i])
				rows.note(network, network.Status.Conditions)
				rows.add(network.Namespace, network.Name, string(network.Spec.Network.Type), string(cmp.Or(network.Status.Phase, api.NetworkAttachmentPhasePending)),
					strings.Join(network.Status.Subnets, ","), fmt.Sprint(network.Status.ConnectedVMs), duration.HumanDuration(time.Since(network.CreationTimestamp.Time)))
			}
			return output.print(s.out, listOf(networks.Items), rows.String())
		}),
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "list the networks of every namespace")
	output.addTo(cmd)
	return cmd
}
