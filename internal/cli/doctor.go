package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authorization "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/datadir"
	"github.com/drover-vm/drover/internal/durable"
	"github.com/drover-vm/drover/internal/gateway"
	"github.com/drover-vm/drover/internal/hostnet/kernel"
	"github.com/drover-vm/drover/internal/kvm"
	"github.com/drover-vm/drover/internal/tool"
)

const (
	fine, warning, failure = "ok", "warning", "failed"
	// leastFreeBytes is what one cloud image and its VM need.
	leastFreeBytes = 10 << 30
	serverTime     = 15 * time.Second
)

type finding struct {
	Check   string `json:"check"`
	Result  string `json:"result"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

type findings []finding

// add notes good, or else the fault with its fix.
func (f *findings) add(check, good string, fault error, severity, fix string) {
	if fault == nil {
		*f = append(*f, finding{check, fine, good, ""})
	} else {
		*f = append(*f, finding{check, severity, explain(fault), fix})
	}
}

func faultIf(wrong bool, format string, args ...any) error {
	if wrong {
		return fmt.Errorf(format, args...)
	}
	return nil
}

func (a *app) doctorCommand() *cobra.Command {
	var (
		output  format
		orphans bool
		remove  []string
	)
	cmd := &cobra.Command{Use: "doctor", Short: "Check this host, the API server and each Provider, and give the fix for each finding", Args: names(0, 0)}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case orphans:
			return a.withSession(func(ctx context.Context, s *session, _ []string) error {
				if len(remove) > 0 {
					return a.removeOrphans(ctx, s, remove)
				}
				return a.listOrphans(ctx, s, output)
			})(cmd, args)
		case len(remove) > 0:
			return exitError{exitUsage, errors.New("--remove goes with --orphans")}
		}
		var all findings
		a.examineHost(cmd.Context(), &all)
		a.examineServer(cmd.Context(), &all)
		rows := newTable(false)
		for _, f := range all {
			if rows.add("", f.Result, f.Check, f.Message); f.Fix != "" {
				rows.add("", " ", " ", "fix: "+f.Fix)
			}
		}
		if err := output.print(a.out, all, rows.String()); err != nil || !slices.ContainsFunc(all, func(f finding) bool { return f.Result == failure }) {
			return err
		}
		return exitError{code: exitFailed}
	}
	output.addTo(cmd)
	cmd.Flags().BoolVar(&orphans, "orphans", false, "list the VMs, snapshots and disks that have an owner mark and no object, on this namespace's Providers")
	cmd.Flags().StringSliceVar(&remove, "remove", nil, "destroy the orphans with these keys")
	return cmd
}

// examineHost only warns, as a client of a cluster needs none of this.
func (a *app) examineHost(ctx context.Context, f *findings) {
	for _, p := range []struct{ name, debian, use string }{
		{"qemu-system-x86_64", "qemu-system-x86", "VMs on this host"}, {"qemu-img", "qemu-utils", "disks and images"}, {"qemu-nbd", "qemu-utils", "migration"},
		{"nft", "nftables", "firewalls on bridges"}, {"swtpm", "swtpm", "TPMs"},
	} {
		path, err := tool.Program{Name: p.name, Package: p.debian}.Path()
		f.add(p.name, path, faultIf(err != nil, "it is missing, and is needed for %s", p.use), warning, "apt-get install "+p.debian)
	}
	f.add("accelerator", "KVM runs guests", kvm.Probe(ctx, durable.Scratch(os.TempDir())), warning,
		"guests here are emulated, and slow; turn on virtualization in the firmware or for this VM, and join the group kvm")
	f.add("privileges", "bridges and VLANs can be made", faultIf(!kernel.Privileged(), "this user cannot make bridges or VLANs"), warning,
		"nat and isolated networks need nothing; for the others, run drover up with CAP_NET_ADMIN")
	var disk unix.Statfs_t
	if dir, err := datadir.Locate(a.dataDir); err == nil && unix.Statfs(string(dir), &disk) == nil {
		free := int64(disk.Bavail) * disk.Bsize
		f.add("disk", inBytes(free)+" are free", faultIf(free < leastFreeBytes, "only %s are free in %s, and VMs pause on a full disk", inBytes(free), dir), warning, "free some space there")
	}
}

func (a *app) examineServer(ctx context.Context, f *findings) {
	ctx, cancel := context.WithTimeout(ctx, serverTime)
	defer cancel()
	s, err := a.connect()
	if err != nil {
		f.add("API server", "", err, failure, "run drover up --detach, or give --kubeconfig")
		return
	}
	reviews, err := authorization.NewForConfig(s.config)
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
		ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: s.namespace, Verb: "create", Group: api.GroupVersion.Group, Resource: "virtualmachines"},
	}}
	if err == nil {
		review, err = reviews.SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	}
	if f.add("API server", s.config.Host, err, failure, "check the kubeconfig, and that its server runs"); err != nil {
		return
	}
	f.add("access", "you may create VMs in "+s.namespace, faultIf(!review.Status.Allowed, "you may not create VMs in %s", s.namespace), warning, "choose another with -n, or ask for the role edit there")
	_, err = s.ask(ctx, http.MethodGet, "/apis/"+gateway.GroupVersion.String(), nil)
	f.add("manager", "it answers", err, failure, "install the chart, or see the logs of its Pods")

	count := 0
	for _, namespace := range slices.Compact([]string{s.namespace, s.home(ctx)}) {
		var providers api.ProviderList
		if err := s.client.List(ctx, &providers, client.InNamespace(namespace)); err != nil {
			f.add("Providers", "", err, warning, "ask for the role view in "+namespace)
			return
		}
		for _, p := range providers.Items {
			f.examineProvider(&p)
			count++
		}
	}
	if count == 0 {
		f.add("Providers", "", faultIf(true, "there is none"), failure, "drover provider add NAME")
	}
}

func (f *findings) examineProvider(p *api.Provider) {
	check, ready := "Provider "+p.Name, cmp.Or(meta.FindStatusCondition(p.Status.Conditions, api.ConditionReady), &metav1.Condition{Message: "it has not been probed yet"})
	f.add(check, p.Status.Version, faultIf(ready.Status != metav1.ConditionTrue, "%s", ready.Message), failure, cmp.Or(map[string]string{
		api.ReasonUnauthorized: "put the login right in its Secret, which is then tried at once",
		api.ReasonUnavailable:  "check that its endpoint is reached from where its driver runs, and that its certificate is trusted",
		api.ReasonWaiting:      "create what it waits for",
	}[ready.Reason], "edit the Provider as that says"))
	if load := p.Status.ResourceUsage; load != nil && load.Storage != nil && load.Storage.UsagePercent >= 90 {
		f.add(check, "", faultIf(true, "its storage is %s full", percent(load.Storage)), warning, "delete snapshots and images, or move VMs away")
	}
}
