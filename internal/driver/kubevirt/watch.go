package kubevirt

import (
	"context"
	"reflect"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	clonev1 "kubevirt.io/api/clone/v1beta1"
	kv "kubevirt.io/api/core/v1"
	snapshotv1 "kubevirt.io/api/snapshot/v1beta1"
	cdi "kubevirt.io/containerized-data-importer-api/pkg/apis/core/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/drover-vm/drover/internal/driver"
)

// The watches are not informers, since those do not say when they have lost their cluster.

type kind = reflect.Type

func kindOf(obj client.Object) kind { return reflect.TypeOf(obj) }

// watched is a kind, with the product that serves it.
type watched struct {
	obj     client.Object
	list    client.ObjectList
	product string
}

var watchedKinds = []watched{
	{&kv.VirtualMachine{}, &kv.VirtualMachineList{}, "KubeVirt"},
	{&kv.VirtualMachineInstance{}, &kv.VirtualMachineInstanceList{}, "KubeVirt"},
	{&cdi.DataVolume{}, &cdi.DataVolumeList{}, "CDI, KubeVirt's Containerized Data Importer,"},
	{&corev1.PersistentVolumeClaim{}, &corev1.PersistentVolumeClaimList{}, "Kubernetes"},
	{&snapshotv1.VirtualMachineSnapshot{}, &snapshotv1.VirtualMachineSnapshotList{}, "KubeVirt 1.7 or later"},
	{&snapshotv1.VirtualMachineRestore{}, &snapshotv1.VirtualMachineRestoreList{}, "KubeVirt 1.7 or later"},
	{&clonev1.VirtualMachineClone{}, &clonev1.VirtualMachineCloneList{}, "KubeVirt 1.7 or later"},
}

func (w watched) newList() client.ObjectList { return w.list.DeepCopyObject().(client.ObjectList) }

func (d *Driver) keepWatching() {
	const shortest, longest = 50 * time.Millisecond, 30 * time.Second
	for pause := shortest; ; pause = min(2*pause, longest) {
		began, err := time.Now(), d.watchAll()
		d.locked(func() { d.fail(err) })
		if time.Since(began) > longest {
			pause = shortest
		}
		select {
		case <-d.life.Done():
			return
		case <-d.retry:
		case <-time.After(pause):
		}
	}
}

// watchAll lists everything, and follows it until a watch breaks.
func (d *Driver) watchAll() error {
	objects, versions := map[kind]map[string]client.Object{}, map[kind]string{}
	for _, w := range watchedKinds {
		list, named := w.newList(), map[string]client.Object{}
		if err := d.list(d.life, list, client.InNamespace(d.namespace)); apierrors.IsNotFound(err) {
			return driver.Errorf(driver.ErrUnavailable, "%s is not installed in the cluster at %s, which has no %s", w.product, d.host, kindOf(w.obj).Elem().Name())
		} else if err != nil {
			return err
		}
		_ = meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
			named[item.(client.Object).GetName()] = item.(client.Object)
			return nil
		})
		objects[kindOf(w.obj)], versions[kindOf(w.obj)] = named, list.GetResourceVersion()
	}
	d.locked(func() { d.replace(objects, versions) })
	watches, ctx := errgroup.WithContext(d.life)
	for _, w := range watchedKinds {
		watches.Go(func() (err error) {
			for version := versions[kindOf(w.obj)]; err == nil; {
				version, err = d.follow(ctx, w, version)
			}
			return err
		})
	}
	return watches.Wait()
}

// follow returns without an error when the server has ended the watch, as it does now and then.
func (d *Driver) follow(ctx context.Context, w watched, version string) (string, error) {
	began := time.Now()
	stream, err := d.client.Watch(ctx, w.newList(), &client.ListOptions{Namespace: d.namespace, Raw: &metav1.ListOptions{ResourceVersion: version, AllowWatchBookmarks: true}})
	if err != nil {
		return "", driver.Errorf(driver.ErrUnavailable, "the watch is broken: %w", d.explain(err))
	}
	defer stream.Stop()
	for event := range stream.ResultChan() {
		obj, is := event.Object.(client.Object)
		if !is || event.Type == watch.Error {
			return "", driver.Errorf(driver.ErrUnavailable, "the watch is broken: %v", apierrors.FromObject(event.Object))
		}
		version = obj.GetResourceVersion()
		d.locked(func() { d.hear(event.Type, obj) })
	}
	// One that ends at once would be asked for without a pause.
	if time.Since(began) < time.Second || ctx.Err() != nil {
		return "", driver.Errorf(driver.ErrUnavailable, "%s has hung up", d.host)
	}
	return version, nil
}

func number(version string) uint64 {
	n, _ := strconv.ParseUint(version, 10, 64)
	return n
}

// ready waits for the first list. The cache counts only while all watches stand.
func (d *Driver) ready(ctx context.Context) error {
	select {
	case <-d.tried:
	case <-ctx.Done():
		return driver.Errorf(driver.ErrUnavailable, "%s has not answered yet: %w", d.host, ctx.Err())
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failure
}

// await returns once done, which is called with the lock, says so. Otherwise it tells what is under way.
func (d *Driver) await(ctx context.Context, underWay string, done func() bool) error {
	patience := time.NewTimer(d.options.Patience)
	defer patience.Stop()
	for {
		d.mu.Lock()
		over, failure, changed := done(), d.failure, d.changed
		if d.mu.Unlock(); over {
			return nil
		} else if failure != nil {
			return failure
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		case <-patience.C:
			return driver.Errorf(driver.ErrUnderWay, "%s", underWay)
		}
	}
}

func (d *Driver) caughtUp(ctx context.Context, written client.Object) error {
	return d.await(ctx, "the watch of KubeVirt's cluster is behind", func() bool {
		seen, isWatched := d.versions[kindOf(written)]
		return !isWatched || seen >= number(written.GetResourceVersion())
	})
}

// until returns a VM as it is once done says so.
func (d *Driver) until(ctx context.Context, v *vm, underWay string, done func(*vm) bool) (*vm, error) {
	if err := d.await(ctx, underWay, func() bool { now := d.vms[v.Name]; return now == nil || now.record == nil || done(now) }); err != nil {
		return nil, err
	}
	return d.findAny(v.owner)
}
