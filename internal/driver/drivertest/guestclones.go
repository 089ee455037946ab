package drivertest

import (
	"fmt"
	"slices"
	"strings"

	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
	"github.com/drover-vm/drover/test/check"
)

var guestCloneCases = []feature{
	{"a linked clone is a new guest, and boots with its data after its source is deleted", canLink, outlivesItsSource},
	{"an instant clone has its source's process, and its own name, MAC and random numbers", canFork, forks},
	{"a UEFI guest's variables and TPM are reverted and cloned", canClone, keepsFirmwareState},
}

// join gives m an address on a network that it shares with the other VMs of the test.
func join(m *driverv1.Machine, address string) {
	nic := m.GetNics()[0]
	nic.Network = &driverv1.Network{Name: "a/n", Type: driverv1.NetworkType_NETWORK_TYPE_ISOLATED, Subnets: []string{"192.0.2.0/24"}, Gateways: []string{"192.0.2.1"}}
	nic.Ip = &driverv1.IpConfig{Addresses: []string{address + "/24"}}
}

const sourceAddress = "192.0.2.2"

// isItself checks that a clone's guest has the name, MAC and only the address of its Machine, and can talk to its source.
func (r *Rig) isItself(m *driverv1.Machine, address string) {
	r.Helper()
	r.Await(m, "its address", func(s *driverv1.State) bool {
		return s.GetGuestReady() && slices.Equal(s.GetAddresses(), []string{address})
	})
	check.Equal(r, r.Shell(m, "hostname; cat /sys/class/net/eth0/address"), m.GetOwner().GetName()+"\n"+m.GetNics()[0].GetMac())
	r.AwaitShell(m, "nc -w 5 "+sourceAddress+" 7000 </dev/null", "guest")
}

func (r *Rig) launchSource() (*driverv1.Machine, *driverv1.State) {
	r.Helper()
	m := r.Machine("a", "source")
	join(m, sourceAddress)
	booted := r.launchGuest(m)
	r.background(m, "nc -ll -p 7000 -e hostname")
	return m, booted
}

func outlivesItsSource(r *Rig) {
	source, booted := r.launchSource()
	// Only quiescing brings this to the disk in time.
	sum := r.Shell(source, "mount -o remount,async /; head -c 1000000 /dev/urandom >/root/data; md5sum /root/data")
	spec := CloneSpec(source, "clone", linked)
	m := spec.GetMachine()
	join(m, "192.0.2.3")
	spec.Start, m.CloudInit.UserData = true, []byte("#!/bin/sh\necho first-boot >>/root/runs\n")
	check.Equal(r, r.clone(spec).GetClone().GetKind(), linked)
	r.Shell(source, "dd if=/dev/zero of=/root/data bs=1000 count=1000 conv=notrunc,fsync")
	r.runsOn(source, booted)

	r.isItself(m, "192.0.2.3")
	const smbios = "cat /sys/class/dmi/id/product_uuid"
	check.That(r, r.Shell(m, smbios) != r.Shell(source, smbios), "the clone has its source's SMBIOS UUID")
	check.Contains(r, r.Shell(m, "cat /run/seed/meta-data"), "instance-id: "+m.GetOwner().GetId())

	check.OK(r, r.remove(source))
	check.OK(r, r.Images().ReleaseImages(r.Context(), check.Must(r.Images().ListImages(r.Context()))(r)))
	r.Stop(m)
	r.Reopen()
	r.boot(m)
	check.Equal(r, r.Shell(m, "md5sum /root/data; cat /root/runs"), sum+"\nfirst-boot")
}

// draw asks a guest's kernel for many random numbers, one by one. Guests with one seed go through one series, but each
// program that starts takes some of it, so their first numbers would differ all the same.
func (r *Rig) draw(m *driverv1.Machine) map[string]bool {
	r.Helper()
	const count = 1000
	numbers := map[string]bool{}
	for number := range strings.FieldsSeq(r.Shell(m, fmt.Sprintf("dd if=/dev/urandom of=/tmp/drawn bs=16 count=%d; xxd -p -c 16 /tmp/drawn", count))) {
		numbers[number] = true
	}
	check.Equal(r, len(numbers), count)
	return numbers
}

// forks makes two clones, as a kernel also reseeds by itself now and then.
func forks(r *Rig) {
	source, booted := r.launchSource()
	_, answers := r.startEcho(source)
	r.Shell(source, "echo then >/root/f")
	awaitClock := r.putClockBack(source)
	var last *driverv1.Machine
	for _, host := range []string{"3", "4"} {
		spec := CloneSpec(source, "clone-"+host, instant)
		last = spec.GetMachine()
		join(last, "192.0.2."+host)
		made := r.clone(spec).GetClone()
		check.That(r, made.GetKind() == instant, "the clone is %v", made)
		theirs := r.draw(source)
		for number := range r.draw(last) {
			check.That(r, !theirs[number], "the clone and its source have both drawn %s", number)
		}
		answers(last)
		awaitClock(last)
		r.isItself(last, "192.0.2."+host)
	}
	answers(source)
	r.runsOn(source, booted)
	check.Equal(r, r.Shell(source, "echo since >/root/f; hostname"), "guest")

	check.OK(r, r.remove(source))
	check.Equal(r, r.Shell(last, "echo 3 >/proc/sys/vm/drop_caches; cat /root/f"), "then")
	r.Stop(last)
	r.boot(last)
	check.Equal(r, r.Shell(last, "cat /root/f /sys/class/net/eth0/address"), "then\n"+last.GetNics()[0].GetMac())
}
