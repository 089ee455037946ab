//go:build long

package soak_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/test/check"
	"github.com/drover-vm/drover/test/host"
	"github.com/drover-vm/drover/test/testenv"
)

const mostVMs, mostSnapshots = 3, 4

// user knows what each guest's file must hold.
type user struct {
	*site

	random *rand.Rand
	count  int
	vms    map[string]*guest
	done   map[string]int
	// interrupt is how long after the next write the manager is replaced, or zero.
	interrupt time.Duration
}

type guest struct {
	*api.VirtualMachine

	word string
	// saved has the word of each snapshot.
	saved map[string]string
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }

func (u *user) name(prefix string) string {
	u.count++
	return fmt.Sprint(prefix, "-", u.count)
}

func pick[V any](u *user, from map[string]V) string {
	return slices.Sorted(maps.Keys(from))[u.random.IntN(len(from))]
}

// act does one thing, and then reads every guest's file.
func (u *user) act(mayRestart bool) {
	actions := map[string]func(){}
	if len(u.vms) < mostVMs {
		actions["create"] = u.create
	}
	if len(u.vms) > 0 {
		g := u.vms[pick(u, u.vms)]
		maps.Copy(actions, map[string]func(){
			"write": func() { u.write(g) }, "delete": func() { u.remove(g) }, "power cycle": func() { u.cycle(g) }, "grow": func() { u.grow(g) },
			"restart":   func() { u.reboot(g, func() { u.annotate(g, api.AnnotationRestart, g.Status.BootID) }) },
			"kill QEMU": u.kill,
		})
		if len(g.saved) < mostSnapshots {
			actions["snapshot"] = func() { u.snapshot(g) }
		}
		if len(g.saved) > 0 {
			actions["revert"], actions["delete a snapshot"] = func() { u.revert(g) }, func() { u.forget(g) }
		}
		if len(u.vms) < mostVMs {
			actions["clone"] = func() { u.clone(g) }
		}
	}
	action := pick(u, actions)
	u.Log(action)
	u.done[action]++
	if u.interrupt = 0; mayRestart && u.random.IntN(4) == 0 {
		// It goes down somewhere within the action's first half second.
		u.interrupt = time.Duration(1+u.random.IntN(500)) * time.Millisecond
	}
	actions[action]()
	for _, g := range u.vms {
		check.Equal(u, g.Name+" has "+u.shell(g, "cat /word"), g.Name+" has "+g.word)
	}
	check.Equal(u, len(host.QEMUs(u, u.dir)), len(u.vms))
}

// asked follows each of the user's writes.
func (u *user) asked(err error) {
	u.Helper()
	if check.OK(u, err); u.interrupt > 0 {
		time.Sleep(u.interrupt)
		u.stop()
		u.start()
		u.interrupt = 0
		u.done["manager restart"]++
	}
}

func (u *user) patch(g *guest, format string, args ...any) {
	u.asked(u.api.Patch(u.Context(), g.VirtualMachine, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

func (u *user) annotate(g *guest, key, value string) {
	u.patch(g, `{"metadata": {"annotations": {%q: %q}}}`, key, value)
}

func (u *user) await(obj client.Object, conditions *[]metav1.Condition, also func() bool) {
	u.Helper()
	check.Eventually(u, obj.GetName(), func() (bool, any) {
		// A field that the answer lacks would keep its value.
		reflect.ValueOf(obj).Elem().FieldByName("Status").SetZero()
		check.OK(u, u.api.Get(u.Context(), client.ObjectKeyFromObject(obj), obj))
		ready := testenv.Grammar(u, obj, *conditions)
		return ready != nil && ready.Status == metav1.ConditionTrue && (also == nil || also()), obj
	})
}

func (u *user) awaitGone(obj client.Object) {
	testenv.AwaitGone(u, u.api, obj)
}

// shell repeats a command until it gets through, so it has to be one that can be repeated.
func (u *user) shell(g *guest, script string) (said string) {
	u.Helper()
	check.Eventually(u, "the guest of "+g.Name, func() (bool, any) {
		ctx, cancel := context.WithTimeout(u.Context(), 30*time.Second)
		defer cancel()
		target, err := u.manager.Reach(ctx, client.ObjectKeyFromObject(g.VirtualMachine))
		if err != nil {
			return false, err
		}
		session, err := target.Open(ctx, false)
		if err != nil {
			return false, err
		}
		defer session.Close()
		var out strings.Builder
		_, err = session.Run(ctx, []string{"sh", "-c", script}, driver.Streams{In: strings.NewReader(""), Out: &out, Err: io.Discard}, nil)
		said = strings.TrimSpace(out.String())
		return err == nil, err
	})
	return said
}

func (u *user) create() {
	g := &guest{saved: map[string]string{}, VirtualMachine: &api.VirtualMachine{
		ObjectMeta: named(u.name("vm")), Spec: api.VirtualMachineSpec{ClassRef: &api.ObjectRef{Name: "tiny"}, ImageRef: &api.ObjectRef{Name: "tiny"}},
	}}
	u.asked(u.api.Create(u.Context(), g.VirtualMachine))
	u.await(g.VirtualMachine, &g.Status.Conditions, nil)
	u.vms[g.Name] = g
	u.write(g)
}

func (u *user) write(g *guest) {
	g.word = u.name("word")
	u.shell(g, "echo "+g.word+" >/word; sync")
}

func (u *user) remove(g *guest) {
	u.asked(u.api.Delete(u.Context(), g.VirtualMachine))
	u.awaitGone(g.VirtualMachine)
	delete(u.vms, g.Name)
}

func (u *user) cycle(g *guest) {
	off := []api.PowerState{api.PowerStateOff, api.PowerStateOffGraceful}[u.random.IntN(2)]
	for _, power := range []api.PowerState{off, api.PowerStateOn} {
		u.patch(g, `{"spec": {"powerState": %q}}`, power)
		u.await(g.VirtualMachine, &g.Status.Conditions, nil)
	}
}

func (u *user) grow(g *guest) {
	u.patch(g, `{"spec": {"disks": [{"name": "data", "sizeGiB": %d}]}}`, 1+u.count)
	u.await(g.VirtualMachine, &g.Status.Conditions, nil)
}

// reboot waits for the next boot after a cause.
func (u *user) reboot(g *guest, cause func()) {
	u.await(g.VirtualMachine, &g.Status.Conditions, nil)
	last := g.Status.BootID
	cause()
	u.await(g.VirtualMachine, &g.Status.Conditions, func() bool { return g.Status.BootID != last && g.Status.BootID != "" })
}

func (u *user) kill() {
	pids := host.QEMUs(u, u.dir)
	host.Kill(u, pids[u.random.IntN(len(pids))])
}

func (u *user) snapshot(g *guest) {
	snapshot := &api.VMSnapshot{ObjectMeta: named(u.name("snapshot")), Spec: api.VMSnapshotSpec{
		VMRef: api.LocalObjectReference{Name: g.Name}, SnapshotConfig: &api.SnapshotConfig{IncludeMemory: u.random.IntN(3) == 0},
	}}
	u.asked(u.api.Create(u.Context(), snapshot))
	u.await(snapshot, &snapshot.Status.Conditions, nil)
	g.saved[snapshot.Name] = g.word
	u.write(g)
}

func (u *user) revert(g *guest) {
	name := pick(u, g.saved)
	u.reboot(g, func() { u.annotate(g, api.AnnotationRevert, name+"/"+u.name("request")) })
	g.word = g.saved[name]
}

func (u *user) forget(g *guest) {
	snapshot := &api.VMSnapshot{ObjectMeta: named(pick(u, g.saved))}
	u.asked(u.api.Delete(u.Context(), snapshot))
	u.awaitGone(snapshot)
	delete(g.saved, snapshot.Name)
}

func (u *user) clone(g *guest) {
	name := u.name("vm")
	clone := &api.VMClone{ObjectMeta: named(name), Spec: api.VMCloneSpec{
		Source: api.CloneSource{VMRef: &api.LocalObjectReference{Name: g.Name}}, Target: api.VMCloneTarget{Name: name},
		Options: &api.CloneOptions{PowerOn: true, Type: []api.CloneType{api.CloneTypeFullClone, api.CloneTypeLinkedClone}[u.random.IntN(2)]},
	}}
	u.asked(u.api.Create(u.Context(), clone))
	u.await(clone, &clone.Status.Conditions, nil)
	check.OK(u, u.api.Delete(u.Context(), clone))
	u.vms[name] = &guest{&api.VirtualMachine{ObjectMeta: named(name)}, g.word, map[string]string{}}
}

// leave deletes every VM, and nothing of them may stay.
func (u *user) leave() {
	for _, g := range u.vms {
		u.remove(g)
	}
	check.Eventually(u, "an empty host", func() (bool, any) {
		var snapshots api.VMSnapshotList
		check.OK(u, u.api.List(u.Context(), &snapshots))
		left := host.Leftovers(u, filepath.Join(u.dir, "providers", "local"))
		return len(left)+len(snapshots.Items)+len(host.QEMUs(u, u.dir)) == 0, []any{left, snapshots.Items}
	})
}
