package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/remotecommand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	instancetype "github.com/drover-vm/drover/api/instancetype/v1beta1"
	"github.com/drover-vm/drover/internal/gateway"
)

const tinyImage = "tiny"

type launch struct {
	image, class, provider     string
	instancetype               string
	sizing                     sizing
	userData                   string
	ports, networks, addresses []string
	patience                   patience
	output                     format
}

func (a *app) launchCommand() *cobra.Command {
	var l launch
	cmd := &cobra.Command{
		Use:     "launch NAME",
		Short:   "Create a VM, and wait until its guest answers",
		Example: "  drover launch web\n  drover launch db --image ubuntu:24.04 --cpus 2 --memory 4G --user-data db.yaml -p 5432:5432",
		Args:    names(1, 1),
		RunE:    a.withSession(func(ctx context.Context, s *session, args []string) error { return l.run(ctx, s, args[0]) }),
	}
	cmd.Flags().StringVar(&l.image, "image", tinyImage, "VMImage to boot, as NAME or NAMESPACE/NAME, or a catalog name such as debian:13")
	cmd.Flags().StringVar(&l.class, "class", "", "VMClass that gives the size (default: tiny for the image tiny, else small)")
	cmd.Flags().StringVar(&l.instancetype, "instancetype", "", "instance type that gives the size in place of a class, such as u1.medium")
	cmd.Flags().StringVar(&l.provider, "provider", "", "Provider to run on (default: the first that can)")
	l.sizing.addTo(cmd, "the class's")
	cmd.Flags().StringVar(&l.userData, "user-data", "", "file with cloud-init user data or an Ignition config; - is standard input")
	cmd.Flags().StringArrayVarP(&l.ports, "publish", "p", nil, "lead a port of the host to the guest, as [IP:]HOST:GUEST[/udp]")
	cmd.Flags().StringArrayVar(&l.networks, "network", nil, "network to put a NIC on, as NAME or NAMESPACE/NAME; repeat it for more NICs")
	cmd.Flags().StringArrayVar(&l.addresses, "ip", nil, "fixed IPv4 address of the first NIC, as IP[/PREFIX]; repeat it for the next")
	for _, flag := range []string{"class", "cpus", "memory"} {
		cmd.MarkFlagsMutuallyExclusive("instancetype", flag)
	}
	l.patience.addTo(cmd)
	l.output.addTo(cmd)
	return cmd
}

func checkName(kind, name string) error {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("%q cannot name a %s; use up to 253 lower-case letters, digits, hyphens and dots", name, kind)
	}
	return nil
}

func (l *launch) run(ctx context.Context, s *session, name string) error {
	if err := checkName("VM", name); err != nil {
		return err
	}
	// With an ID it is known to be new, and need not wait for a Provider that is down and might have its VM.
	vm := &api.VirtualMachine{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: name, Annotations: map[string]string{api.AnnotationID: uuid.NewString()}}}
	if err := errors.Join(l.customize(s, &vm.Spec), l.fill(ctx, s, &vm.Spec), l.connect(ctx, s, &vm.Spec)); err != nil {
		return err
	}
	if vm.Spec.ImageRef == nil {
		image, err := s.catalogImage(ctx, l.image)
		if err == nil && !l.patience.noWait {
			image, err = s.awaitImage(ctx, image, isPrepared)
		}
		if err != nil {
			return err
		}
		vm.Spec.ImageRef = s.ref(image.Namespace, image.Name)
	}
	if err := s.client.Create(ctx, vm); apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("there already is a VM %s; choose another name, or run: drover start %[1]s", name)
	} else if err != nil {
		return err
	}
	vm, err := s.awaitGuest(ctx, l.patience, vm)
	if errors.As(err, &failed{}) && vm.Status.ID == "" {
		return errors.Join(err, s.withdraw(ctx, l.patience, vm))
	} else if err != nil {
		return err
	}
	return l.output.print(s.out, presentable(vm), summary(vm))
}

// awaitGuest waits for the agent, which the status tells of, and meanwhile tries SSH.
func (s *session) awaitGuest(ctx context.Context, p patience, vm *api.VirtualMachine) (*api.VirtualMachine, error) {
	waiting, reached := context.WithCancel(ctx)
	defer reached()
	go func(name string) {
		try := func(onTerminal bool) error {
			return s.stream(waiting, name, gateway.Exec, url.Values{"command": {"true"}, "tty": {fmt.Sprint(onTerminal)}}, remotecommand.StreamOptions{Stdout: io.Discard, Tty: onTerminal})
		}
		for tick := time.Tick(time.Second); waiting.Err() == nil; {
			<-tick
			// The gateway refuses a terminal if it was the agent that answered. Then the status, with the address, is on its way.
			if try(false) == nil && !errors.As(try(true), new(apierrors.APIStatus)) {
				reached()
			}
		}
	}(vm.Name)
	seen, err := s.await(waiting, p, vm, guestAnswers)
	if err != nil && waiting.Err() != nil && ctx.Err() == nil {
		return s.get(ctx, vm.Name)
	}
	return seen, err
}

// withdraw deletes the object of a VM that never came to be. One that has changed since may have a VM by now, and stays.
func (s *session) withdraw(ctx context.Context, p patience, vm *api.VirtualMachine) error {
	if err := s.client.Delete(ctx, vm, client.Preconditions{ResourceVersion: &vm.ResourceVersion}); err != nil {
		return fmt.Errorf("the object %s was not removed: %w", vm.Name, err)
	}
	return s.awaitDeletion(ctx, p, vm)
}

// fill leaves out the reference to an image of the catalog, which may have to be made.
func (l *launch) fill(ctx context.Context, s *session, spec *api.VirtualMachineSpec) (err error) {
	if !strings.Contains(l.image, ":") {
		if spec.ImageRef, err = s.find(ctx, "VMImage", l.image, &api.VMImageList{}); err != nil {
			return fmt.Errorf("%w; for cloud images, see: drover image list --catalog", err)
		}
	}
	class := "small"
	if spec.ImageRef != nil && spec.ImageRef.Name == tinyImage {
		class = "tiny"
	}
	if l.instancetype != "" {
		spec.Instancetype, err = s.findInstancetype(ctx, l.instancetype)
	} else {
		spec.ClassRef, err = s.find(ctx, "VMClass", cmp.Or(l.class, class), &api.VMClassList{})
	}
	if err != nil || l.provider == "" {
		return err
	}
	spec.ProviderRef, err = s.find(ctx, "Provider", l.provider, &api.ProviderList{})
	return err
}

// findInstancetype prefers the namespace's own. A cluster-wide one that the user may not read is taken on trust.
func (s *session) findInstancetype(ctx context.Context, name string) (*api.InstancetypeMatcher, error) {
	if s.client.Get(ctx, s.key(name), &instancetype.VirtualMachineInstancetype{}) == nil {
		return &api.InstancetypeMatcher{Name: name, Kind: instancetype.Kind}, nil
	} else if err := s.client.Get(ctx, client.ObjectKey{Name: name}, &instancetype.VirtualMachineClusterInstancetype{}); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no instance type %q; create it, or KubeVirt's common ones, with: drover apply -f FILE", name)
	}
	return &api.InstancetypeMatcher{Name: name}, nil
}

// find looks for a name in the session's namespace and then at home, and lists what is there if it is in neither.
// A place that the user may not look into is taken on trust: the controller can see it, and will say.
func (s *session) find(ctx context.Context, kind, name string, list client.ObjectList) (*api.ObjectRef, error) {
	namespaces := slices.Compact([]string{s.namespace, s.home(ctx)})
	if namespace, rest, qualified := strings.Cut(name, "/"); qualified {
		namespaces, name = []string{namespace}, rest
	}
	var others []string
	for _, namespace := range namespaces {
		err := s.client.List(ctx, list, client.InNamespace(namespace))
		if apierrors.IsForbidden(err) {
			return s.ref(namespace, name), nil
		} else if err != nil {
			return nil, err
		}
		err = meta.EachListItem(list, func(item runtime.Object) error {
			others = append(others, item.(client.Object).GetName())
			return nil
		})
		if err != nil || slices.Contains(others, name) {
			return s.ref(namespace, name), err
		}
	}
	fix := "create it with: drover apply -f FILE"
	if len(others) > 0 {
		fix = "choose from " + strings.Join(others, ", ") + ", or " + fix
	}
	return nil, fmt.Errorf("there is no %s %q in the namespace %s; %s", kind, name, strings.Join(namespaces, " or "), fix)
}

func (s *session) ref(namespace, name string) *api.ObjectRef {
	if namespace == s.namespace {
		namespace = ""
	}
	return &api.ObjectRef{Namespace: namespace, Name: name}
}

// summary is one line on a VM.
func summary(vm *api.VirtualMachine) string {
	switch {
	case vm.Status.ObservedGeneration != vm.Generation:
		return vm.Name + ": the request is stored\n"
	case len(vm.Status.IPs) > 0:
		return fmt.Sprintf("%s is running at %s\n", vm.Name, strings.Join(vm.Status.IPs, ", "))
	}
	return fmt.Sprintf("%s is %s\n", vm.Name, strings.ToLower(string(vm.Status.Phase)))
}
