//go:build long

package e2e_test

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/vmware/govmomi/object"
	vim "github.com/vmware/govmomi/vim25/types"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/lab/libvirtd"
	"github.com/drover-vm/drover/test/testenv"
)

func TestLongSnapshotsAndClonesFromTheCommandLine(t *testing.T) {
	kvm, s := libvirtd.Start(t), testenv.Up(t)
	s.Do("provider", "add", "kvm", "--endpoint", kvm.URI())
	in := func(vm, script string) string { return strings.TrimSpace(s.Do("exec", vm, "--", "sh", "-ec", script)) }
	for _, provider := range []string{"local", "kvm"} {
		s.Do("launch", "web", "--provider", provider)
		in("web", "echo saved >/file")
		check.Contains(t, s.Do("snapshot", "create", "web", "disks", "--consistency", "application"), "ApplicationConsistent")
		sleeper := in("web", "setsid sleep 9999 </dev/null >/dev/null 2>&1 & echo later >/file; until pidof sleep; do :; done")
		check.Contains(t, s.Do("snapshot", "create", "web", "memory", "--memory"), "WithMemory")

		s.Kill()
		s.Up()
		for range 2 {
			s.Do("snapshot", "restore", "web", "disks")
			check.Equal(t, in("web", "cat /file; rm /file; sync; ! pidof sleep"), "saved")
		}
		s.Do("snapshot", "delete", "web", "disks")
		s.Do("snapshot", "restore", "web", "memory")
		check.Equal(t, in("web", "cat /file; pidof sleep"), "later\n"+sleeper)

		check.Contains(t, s.Do("clone", "web", "twin", "--instant"), "(instant clone)")
		check.Contains(t, s.Do("clone", "web", "linked", "--linked"), "(linked clone)")
		s.Do("delete", "web")
		check.Equal(t, in("twin", "hostname; pidof sleep"), "twin\n"+sleeper)
		s.Do("start", "linked")
		check.Equal(t, in("linked", "hostname; cat /file"), "linked\nlater")
		s.Do("delete", "twin", "linked")
	}
	s.AssertEmpty()
	check.Equal(t, kvm.Leftovers(), nil)
}

func awaitClone(s *testenv.Standalone, name string, wanted func(api.VMCloneStatus) bool) {
	s.Helper()
	c := s.Client()
	check.Eventually(s, "the clone "+name, func() (bool, any) {
		var clone api.VMClone
		check.OK(s, c.Get(s.Context(), client.ObjectKey{Namespace: "default", Name: name}, &clone))
		return wanted(clone.Status), clone.Status
	})
}

func isMade(status api.VMCloneStatus) bool { return status.Phase == api.ClonePhaseReady }

func cloneManifest(name, spec string) string {
	return testenv.Object("VMClone", name, "target: {name: "+name+"}, "+spec)
}

func TestLongACloneIsCustomized(t *testing.T) {
	s, server := testenv.Up(t), httptest.NewTLSServer(nil)
	server.Close()
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	s.Do("apply", "--wait", "-f", host.Repo("examples", "hello.yaml"))
	s.InGuest("hello", "test -s greeting; echo 'guest:x:1000:1000::/:/bin/false' >>/etc/passwd")
	s.Do("apply", "-f", host.Repo("examples", "snapshots.yaml"))
	awaitClone(s, "hello-again", isMade)
	check.Contains(t, s.Do("exec", "hello-again", "--", "cat", "greeting"), "Hello from hello,", "And again from hello-again.")

	s.Apply(cloneManifest("custom", fmt.Sprintf(`source: {vmRef: {name: hello}}, customization: {hostname: h, timeZone: Asia/Tokyo,
  userData: {cloudInit: {inline: "#!/bin/sh\necho user-data >>/steps"}}, certificates: [{name: our ca, data: %q}], guestCommands: [
  {command: "echo first-boot >>/steps", stage: first-boot},
  {command: "mkdir -p /usr/share/zoneinfo/Asia /open; chmod 777 /open; touch /usr/share/zoneinfo/Asia/Tokyo", stage: pre-customization},
  {command: "id -u >who", runAsUser: guest, workingDirectory: /open}, {command: "echo post >>/steps"}]}`, certificate)))
	awaitClone(s, "custom", isMade)
	s.Await("custom", "its shutdown", func(vm *api.VirtualMachine) bool { return vm.Status.PowerState == api.PowerStateOff })
	s.Do("start", "custom")
	awaitClone(s, "custom", func(status api.VMCloneStatus) bool { return status.CustomizationStatus.Completed })
	check.Equal(t, s.Do("exec", "custom", "--", "sh", "-c", "hostname; readlink /etc/localtime; cat /steps /open/who '/etc/ssl/certs/our ca.crt'"),
		"h\n/usr/share/zoneinfo/Asia/Tokyo\nuser-data\npost\nfirst-boot\n1000\n"+certificate)
	s.Do("delete", "hello", "hello-again", "custom")
	s.AssertEmpty()
}

func TestLongKill9DuringACloneLeavesOneVMOrNone(t *testing.T) {
	s := testenv.Up(t)
	s.Do("launch", "web")
	sum := s.Do("exec", "web", "--", "sh", "-c", "dd if=/dev/urandom of=/data bs=1M count=16 2>/dev/null; md5sum /data")
	for _, name := range []string{"kept", "called-off"} {
		s.Apply(cloneManifest(name, "source: {vmRef: {name: web}}, options: {powerOn: true, performance: {ioThrottling: true, maxIOPS: 100}}"))
		awaitClone(s, name, func(status api.VMCloneStatus) bool {
			return status.Progress != nil && status.Progress.CurrentDisk != nil
		})
		if name == "called-off" {
			clone := &api.VMClone{}
			clone.Namespace, clone.Name = "default", name
			check.OK(t, s.Client().Delete(t.Context(), clone))
		}
		s.Kill()
		s.Up()
		awaitClone(s, "kept", isMade)
	}
	check.Eventually(t, "the end of the second clone", func() (bool, any) {
		listed := s.Do("list")
		return !strings.Contains(listed, "called-off"), listed
	})
	for _, name := range []string{"web", "kept"} {
		check.Equal(t, s.Do("exec", name, "--", "sh", "-c", "touch /thawed; md5sum /data"), sum)
	}
	s.Do("delete", "web", "kept")
	s.AssertEmpty()
}

func TestLongSnapshotsAndClonesOnAVCenter(t *testing.T) {
	s := testenv.Up(t)
	v := s.AddVCenter()
	s.Feed(testenv.Manifest("web", "providerRef: {name: vcenter}"), "apply", "--wait", "-f", "-")
	s.Apply(testenv.Object("VMSnapshot", "kept", "vmRef: {name: web}, retentionPolicy: {deleteOnVMDelete: false}"))
	operator, id := v.Operator(t), s.Await("web", "its ID", hasReason("Ready")).Status.ID
	disk := object.VirtualDeviceList(operator.Config(id).Hardware.Device).SelectByType(&vim.VirtualDisk{})[0].GetVirtualDevice().Key
	operator.Write(id, disk, "before")
	want := operator.Read(id, disk)
	s.Do("snapshot", "create", "web", "a", "--memory")
	for range 2 {
		operator.Write(id, disk, "after")
		s.Do("snapshot", "restore", "web", "a")
		check.Equal(t, operator.Read(id, disk), want)
	}
	check.Contains(t, s.Do("clone", "web", "linked", "--linked", "--snapshot", "a"), "(linked clone)")
	check.Contains(t, s.Do("clone", "web", "whole"), "(full clone)")
	s.Do("delete", "web")
	check.Eventually(t, "the kept snapshot", func() (bool, any) {
		_, stderr, code := s.Try("", "clone", "web", "again", "--snapshot", "kept")
		return code == 0, stderr
	})
	s.Do("snapshot", "delete", "web", "kept")
	s.Do("start", "linked", "again")
	s.Do("delete", "linked", "whole", "again")
	check.Equal(t, v.Operator(t).Leftovers(), nil)
}
