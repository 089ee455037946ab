package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/machine"
	"github.com/drover-vm/drover/internal/memo"
)

// migrationTimeout is the API's.
const migrationTimeout = 4 * time.Hour

type migrating struct {
	editing

	to, name, host, class, cutover, limit, devices   string
	networks                                         map[string]string
	warm, live, dryRun, checkBoot, deleteSource, zip bool
}

func (a *app) migrateCommand() *cobra.Command {
	var m migrating
	cmd := &cobra.Command{
		Use: "migrate VM --to PROVIDER", Short: "Move a VM to another Provider or host, verified, with a way back", Args: names(1, 1),
		Example: "  drover migrate web --to lab --dry-run\n  drover migrate web --to lab --warm --cutover manual\n  drover migrate cutover web",
		RunE:    a.withSession(m.run),
	}
	flags := cmd.Flags()
	flags.StringVar(&m.to, "to", "", "the Provider to move it to; its own for another host")
	flags.StringVar(&m.name, "name", "", "name of the new VM (default: VM-PROVIDER)")
	flags.StringVar(&m.host, "host", "", "the host there (default: placement's choice)")
	flags.StringVar(&m.class, "class", "", "VMClass of the new VM (default: the source's)")
	flags.StringToStringVar(&m.networks, "network", nil, "NIC=NETWORK puts a NIC on another VMNetworkAttachment")
	flags.BoolVar(&m.warm, "warm", false, "copy while it runs, and stop it only for the last changes")
	flags.BoolVar(&m.live, "live", false, "never stop it; between hosts of one kind")
	cmd.MarkFlagsMutuallyExclusive("warm", "live")
	flags.StringVar(&m.cutover, "cutover", "", "with --warm: manual, or a time such as 2027-01-09T22:00:00Z (default: once converged)")
	flags.StringVar(&m.limit, "bandwidth", "", "most bytes per second, such as 50Mi")
	flags.BoolVar(&m.zip, "compress", false, "compress between drivers")
	flags.StringVar(&m.devices, "devices", "", "Virtio, Native (on vSphere, PVSCSI and VMXNET3) or Emulated (default: virtio if the guest has run on it)")
	flags.BoolVar(&m.checkBoot, "check-boot", false, "fail unless the guest's agent answers there")
	flags.BoolVar(&m.deleteSource, "delete-source", false, "delete the source once all checks have passed; there is then no way back")
	flags.BoolVar(&m.dryRun, "dry-run", false, "show what preflight finds, and change nothing")
	m.patience.addLongTo(cmd)
	m.output.addTo(cmd)
	cmd.AddCommand(a.cutoverCommand(), a.rollbackCommand(), a.planCommand(), a.reportCommand(), a.startPlanCommand(), a.planStatusCommand(), a.pausePlanCommand())
	return cmd
}

func (p *patience) addLongTo(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&p.timeout, "timeout", migrationTimeout, "how long to wait for the migration")
	cmd.Flags().BoolVar(&p.noWait, "no-wait", false, "return once the request is stored")
}

// newMigration moves a VM, with the power that it has, and reports a failure at once.
func newMigration(vm *api.VirtualMachine, to api.ObjectRef, mode string, timeout time.Duration) *api.VMMigration {
	name := vm.Name
	if cmp.Or(to.Namespace, vm.Namespace)+"/"+to.Name != vm.Status.HostedBy {
		name = memo.Name(strings.TrimSuffix(vm.Name, "-"+path.Base(vm.Status.HostedBy)), to.Name)
		if name == vm.Name {
			name += "-2"
		}
	}
	migration := &api.VMMigration{ObjectMeta: metav1.ObjectMeta{Namespace: vm.Namespace, GenerateName: strings.TrimRight(vm.Name[:min(len(vm.Name), 50)], ".-") + "-"}}
	migration.Spec = api.VMMigrationSpec{
		Source: api.MigrationSource{VMRef: api.LocalObjectReference{Name: vm.Name}, PowerOffBeforeMigration: mode == api.MigrationCold},
		Target: api.MigrationTarget{Name: name, ProviderRef: to, PowerOn: vm.Status.PowerState == api.PowerStateOn},
		Options: &api.MigrationOptions{
			Mode: mode, Timeout: &metav1.Duration{Duration: max(timeout, migrationTimeout)}, RetryPolicy: &api.MigrationRetryPolicy{MaxRetries: new(int32(0))},
		},
	}
	return migration
}

func (m *migrating) order(ctx context.Context, s *session, name string) (*api.VMMigration, error) {
	vm, err := s.getAccepted(ctx, name)
	if err != nil {
		return nil, err
	} else if m.to == "" {
		return nil, errors.New("name a Provider with --to; see: drover provider list")
	}
	to, err := s.find(ctx, "Provider", m.to, &api.ProviderList{})
	if err != nil {
		return nil, err
	}
	mode := cmp.Or(map[bool]string{true: api.MigrationWarm}[m.warm], map[bool]string{true: api.MigrationLive}[m.live], api.MigrationCold)
	migration := newMigration(vm, *to, mode, m.patience.timeout)
	spec, options := &migration.Spec, migration.Spec.Options
	spec.Target.Name, spec.Target.Host, spec.Source.DeleteAfterMigration = cmp.Or(m.name, spec.Target.Name), m.host, m.deleteSource
	options.PreflightOnly, options.Compress, options.Devices = m.dryRun, m.zip, api.DeviceKind(m.devices)
	if options.ValidationChecks = (&api.ValidationChecks{CheckBoot: m.checkBoot}); m.class != "" {
		spec.Target.ClassRef = &api.LocalObjectReference{Name: m.class}
	}
	if at, err := time.Parse(time.RFC3339, m.cutover); err == nil {
		options.Cutover = &api.MigrationCutover{At: &metav1.Time{Time: at}}
	} else if m.cutover == "manual" {
		options.Cutover = &api.MigrationCutover{Manual: true}
	} else if m.cutover != "" {
		return nil, errors.New("--cutover: give manual, or a time such as 2027-01-09T22:00:00Z")
	}
	if limit, err := resource.ParseQuantity(m.limit); err == nil && limit.Sign() > 0 {
		options.BandwidthLimit = &limit
	} else if m.limit != "" {
		return nil, errors.New("--bandwidth: give bytes per second, such as 50Mi")
	}
	spec.Target.Networks, err = remapped(vm, m.networks)
	return migration, err
}

func remapped(vm *api.VirtualMachine, networks map[string]string) ([]api.VMNetworkRef, error) {
	if len(networks) == 0 {
		return nil, nil
	}
	nics := vm.Spec.Networks
	if len(nics) == 0 {
		nics = []api.VMNetworkRef{{Name: "default"}}
	}
	for name, network := range networks {
		i := slices.IndexFunc(nics, func(nic api.VMNetworkRef) bool { return nic.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("--network: %s has no NIC %s; its first is %s", vm.Name, name, nics[0].Name)
		}
		nics[i].NetworkRef = &api.ObjectRef{Name: network}
	}
	return nics, nil
}

func (m *migrating) run(ctx context.Context, s *session, args []string) error {
	migration, err := m.order(ctx, s, args[0])
	if err != nil {
		return err
	} else if m.patience.noWait && !m.dryRun {
		if err := s.client.Create(ctx, migration); err != nil {
			return err
		}
		return m.output.print(s.out, presentable(migration), fmt.Sprintf("%s: the request is stored, as the VMMigration %s\n", args[0], migration.Name))
	}
	waiting, cancel := m.patience.within(ctx)
	defer cancel()
	migration, began, err := s.tryMigration(waiting, migration)
	if status := &migration.Status; m.dryRun && status.Progress != nil || m.dryRun && len(status.Findings) > 0 {
		text := describeFindings(migration)
		if err == nil {
			text += fmt.Sprintf("%s can move: about %s, %s\n", args[0], inBytes(cmp.Or(status.Progress, &api.MigrationProgress{}).TotalBytes), status.Transport)
		}
		return errors.Join(m.output.print(s.out, status, text), blocked(migration, err))
	} else if fmt.Fprint(s.err, describeFindings(migration)); err != nil {
		return blocked(migration, err)
	} else if !began {
		return m.output.print(s.out, status, fmt.Sprintf("%s can move: %s\n", args[0], status.Transport))
	}
	return s.seeThrough(waiting, migration, m.output)
}

// blocked keeps blockers that have been listed from being told twice.
func blocked(migration *api.VMMigration, err error) error {
	if ready := meta.FindStatusCondition(migration.Status.Conditions, api.ConditionReady); ready != nil && ready.Reason == api.ReasonBlocked {
		return fmt.Errorf("%s cannot move until the blockers are put right; nothing has changed", migration.Spec.Source.VMRef.Name)
	}
	return err
}

func describeFindings(migration *api.VMMigration) (text string) {
	for _, f := range migration.Status.Findings {
		text += fmt.Sprintf("%s: %s: %s\n", strings.ToLower(f.Severity), f.Cause, f.Message)
	}
	return printable(text)
}

// tryMigration creates one, and follows it through preflight. One that does not begin is deleted again.
func (s *session) tryMigration(ctx context.Context, migration *api.VMMigration) (_ *api.VMMigration, began bool, _ error) {
	if err := s.client.Create(ctx, migration); err != nil {
		return migration, false, err
	}
	migration, err := track(ctx, s, migration.Spec.Source.VMRef.Name, migration, &api.VMMigrationList{}, func(migration *api.VMMigration, _ *meter) (bool, error) {
		ready := meta.FindStatusCondition(migration.Status.Conditions, api.ConditionReady)
		if began = migration.Status.StartTime != nil; began || ready == nil || ready.Reason == api.ReasonPreflightPassed {
			return ready != nil, nil
		}
		return false, errors.New(ready.Message)
	})
	if !began {
		err = errors.Join(err, client.IgnoreNotFound(s.client.Delete(context.WithoutCancel(ctx), migration)))
	}
	return migration, began, err
}

// awaitMigration returns once it has ended, or waits for nothing but its cutover.
func (s *session) awaitMigration(ctx context.Context, migration *api.VMMigration) (*api.VMMigration, error) {
	migration, err := track(ctx, s, migration.Spec.Source.VMRef.Name, migration, &api.VMMigrationList{}, func(migration *api.VMMigration, m *meter) (bool, error) {
		status, cutover := &migration.Status, cmp.Or(cmp.Or(migration.Spec.Options, &api.MigrationOptions{}).Cutover, &api.MigrationCutover{})
		if status.CompletionTime != nil {
			return true, obstacle(migration, status.Conditions)
		} else if p := status.Progress; p != nil && p.TransferredBytes < p.TotalBytes && p.TransferRate > 0 {
			m.show(status.Message, &api.ImageImportProgress{TotalBytes: p.TotalBytes, TransferredBytes: p.TransferredBytes, Percentage: p.Percentage, TransferRate: p.TransferRate, ETA: p.ETA})
		} else if stage, _, _ := strings.Cut(status.Message, ": "); obstacle(migration, status.Conditions) != nil {
			m.show(status.Message, nil)
		} else if !strings.HasPrefix(stage, "the VM ") {
			m.show(stage, nil)
		}
		putOff := cutover.Manual || cutover.At != nil && cutover.At.After(time.Now())
		return len(status.Rounds) > 0 && putOff && migration.Annotations[api.AnnotationCutover] != "true", nil
	})
	if err != nil && migration.Status.CompletionTime == nil && !errors.Is(err, errGone) {
		err = fmt.Errorf("%w, as the VMMigration %s: %s", err, migration.Name, migration.Status.Message)
	}
	return migration, err
}

// seeThrough prints the manifest that takes the source's place, and all else on standard error.
func (s *session) seeThrough(ctx context.Context, migration *api.VMMigration, output format) error {
	migration, err := s.awaitMigration(ctx, migration)
	source, status, target := migration.Spec.Source.VMRef.Name, &migration.Status, &api.VirtualMachine{}
	if err != nil {
		return err
	} else if status.CompletionTime == nil {
		return output.print(s.out, presentable(migration), fmt.Sprintf("%s: the first round is verified, and more follow; to cut over now, run: drover migrate cutover %[1]s\n", source))
	}
	if fmt.Fprintf(s.err, "%s: %s", source, printable(status.Message)); status.Downtime != nil {
		fmt.Fprintf(s.err, ", after a downtime of %s", status.Downtime.Duration)
	}
	key := machine.TargetOf(migration)
	if fmt.Fprintln(s.err); key == s.key(source) {
		return output.print(s.out, presentable(migration), "")
	} else if err := s.client.Get(ctx, key, target); err != nil {
		return err
	}
	if !migration.Spec.Source.DeleteAfterMigration {
		fmt.Fprintf(s.err, "%s: it is kept; to return to it, run: drover migrate rollback %[1]s\n", source)
	}
	fmt.Fprintf(s.err, "%s: in Git, this manifest takes its place\n", source)
	output = cmp.Or(output, "yaml")
	return output.print(s.out, map[string]any{
		"apiVersion": api.GroupVersion.String(), "kind": "VirtualMachine", "spec": target.Spec,
		"metadata": &metav1.ObjectMeta{Namespace: target.Namespace, Name: target.Name, Labels: target.Labels, Annotations: migration.Spec.Target.Annotations},
	}, "")
}
