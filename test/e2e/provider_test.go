package e2e_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/sim/vcenter"
	"github.com/drover-vm/drover/test/testenv"
)

func awaitProvider(s *testenv.Standalone, name, what string, wanted func(api.ProviderStatus) bool) api.ProviderStatus {
	s.Helper()
	c, provider := s.Client(), &api.Provider{}
	check.Eventually(s, what, func() (bool, any) {
		check.OK(s, c.Get(s.Context(), client.ObjectKey{Namespace: "default", Name: name}, provider))
		return wanted(provider.Status), provider.Status
	})
	return provider.Status
}

func TestAVCenterFromItsLoginToItsLastVM(t *testing.T) {
	s := testenv.Up(t)
	v, flags := s.NewVCenter()
	operator, c := v.Operator(t), s.Client()
	add := func(stdin string, flags ...string) (output string, code int) {
		stdout, stderr, code := s.Try(stdin, append([]string{"provider", "add", "vcenter"}, flags...)...)
		return stdout + stderr, code
	}
	login := "\ufeff" + vcenter.Username + "\r\n" + vcenter.Password + "\r\n"
	for _, slip := range []struct {
		stdin, cause string
		flags        []string
	}{
		{"", "give --endpoint", nil},
		{login, "--ca-file", flags[:2]},
		{vcenter.Username + "\nguess\n", "login", flags},
	} {
		output, code := add(slip.stdin, slip.flags...)
		check.That(t, code == 1 && strings.Contains(output, slip.cause), "it exited with %d: %s", code, output)
	}
	var secrets corev1.SecretList
	check.OK(t, c.List(t.Context(), &secrets, client.InNamespace("default")))
	check.That(t, len(secrets.Items) == 0 && v.Counts()["Login"] == 1, "%d Secrets were stored, after %v", len(secrets.Items), v.Counts())

	old := operator.Create("Old <DB> & 100%")
	operator.Create("spare")
	operator.SetPower(old, true)
	before := operator.Hardware(old)
	output, _ := add(login, flags...)
	check.Contains(t, output, "vcenter is added", "vCenter")
	load := awaitProvider(s, "vcenter", "its health", func(p api.ProviderStatus) bool { return p.Healthy }).ResourceUsage
	for _, stats := range []*api.ResourceUsageStats{load.CPU, load.Memory, load.Storage} {
		check.That(t, stats.Total > 0 && stats.Used+stats.Available == stats.Total && int64(stats.UsagePercent) == 100*stats.Used/stats.Total, "the load is %+v", stats)
	}
	check.Contains(t, s.Do("provider", "list"), "vcenter   vsphere   yes", "local     qemu")

	// Adopting.
	check.Contains(t, s.Do("adopt", "vcenter", "--dry-run"), `"Old <DB> & 100%"`, "spare", "nothing was adopted")
	check.Contains(t, s.Refuse("adopt", "vcenter", "--match", "("), "--match")
	check.Contains(t, s.Refuse("adopt", "nowhere"), "there is no Provider nowhere")
	manifests := s.Do("adopt", "vcenter", "--match", "^Old", "-o", "yaml")
	check.Contains(t, manifests, "deletionPolicy: Orphan", "portgroup: VM Network")
	check.Contains(t, s.Feed(manifests, "apply", "--wait", "-f", "-"), "virtualmachine/old-db-100")
	adopted := s.Await("old-db-100", "its guest", func(vm *api.VirtualMachine) bool { return len(vm.Status.IPs) > 0 })
	check.That(t, adopted.Status.ID == old && adopted.Annotations[api.AnnotationObserve] == "", "the object is %+v", adopted)
	check.Equal(t, operator.Hardware(old), before)

	// A new VM, whose power is put back.
	check.Contains(t, s.Do("launch", "web", "--provider", "vcenter"), "web is running")
	web := s.Await("web", "its state", func(vm *api.VirtualMachine) bool { return vm.Status.ConsoleURL != "" && vm.Status.LastTaskRef != "" })
	operator.SetPower(web.Status.ID, false)
	s.Await("web", "another boot", func(vm *api.VirtualMachine) bool {
		return vm.Status.BootID != "" && vm.Status.BootID != web.Status.BootID
	})
	check.Contains(t, s.Refuse("exec", "web", "--", "true"), "spec.guestSecretRef")
	s.Apply(testenv.Manifest("web", "providerRef: {name: vcenter}, guestSecretRef: {name: guest}"), testenv.Login("guest", vcenter.GuestUsername+"\n", vcenter.GuestPassword))
	check.Equal(t, s.Do("exec", "web", "--", "echo", "through Tools"), "through Tools\n")
	s.Apply(testenv.Manifest("lost", "providerRef: {name: vcenter}, placement: {datastore: nope}"))
	lost := s.Await("lost", "the refusal", func(vm *api.VirtualMachine) bool {
		return strings.Contains(vm.Status.Message, "spec.placement.datastore")
	})
	check.Contains(t, lost.Status.Message, `"nope"`, `"`+vcenter.Datastore+`"`)

	// The password changes on the vCenter first.
	v.SetPassword("the next one")
	v.Forget()
	check.OK(t, v.ExpireSessions())
	check.Contains(t, s.Refuse("stop", "--force", "web"), "login")
	s.Await("web", "the doubt", func(vm *api.VirtualMachine) bool { return vm.Status.Phase == api.VirtualMachinePhaseUnknown })
	check.Equal(t, v.Counts()["Login"], 1)
	secret := "{apiVersion: v1, kind: Secret, metadata: {name: vcenter-login}, stringData: {password: the next one}}"
	s.Apply(secret)
	s.Await("web", "the stop", func(vm *api.VirtualMachine) bool { return vm.Status.Phase == api.VirtualMachinePhaseStopped })

	var (
		events    eventsv1.EventList
		providers api.ProviderList
	)
	check.OK(t, c.List(t.Context(), &events))
	check.OK(t, c.List(t.Context(), &providers))
	said := fmt.Sprint(events, providers, string(check.Must(os.ReadFile(s.Dir.Path("drover.log")))(t)))
	for _, password := range []string{vcenter.Password, vcenter.GuestPassword, "guess\n", "the next one"} {
		check.That(t, !strings.Contains(said, password), "the password %q has been shown", password)
	}

	s.Do("delete", "web", "lost", "old-db-100")
	check.That(t, operator.Hardware(web.Status.ID) == "" && operator.Hardware(old) == before, "the VMs are %v", operator.Leftovers())
	s.Do("down")
	check.Equal(t, len(v.Sessions()), 0)
}
