package controller_test

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	deckhouse "github.com/drover-vm/drover/api/deckhouse/v1alpha1"
	drover "github.com/drover-vm/drover/api/drover/v1alpha1"
	api "github.com/drover-vm/drover/api/infra/v1beta1"
	"github.com/drover-vm/drover/internal/driver"
	"github.com/drover-vm/drover/internal/memo"
	driverv1 "github.com/drover-vm/drover/proto/drover/driver/v1"
)

// operation is one row of the crash matrix.
type operation struct {
	name string
	// atHome ones need the home namespace, so a batch has room for one.
	twoProviders, atHome bool
	// prepare sets the scene, and returns what the user does.
	prepare func(*world) func()
	// leaves is the picture that it must end in. A VM that has "kept" is one that outlives every object.
	leaves string
}

func op(name string, prepare func(*world) func(), leaves ...string) *operation {
	return &operation{name: name, prepare: prepare, leaves: strings.Join(leaves, "\n")}
}

func (o *operation) abroad() *operation {
	o.twoProviders = true
	return o
}

func (o *operation) home() *operation {
	o.atHome = true
	return o
}

// just is for an operation that needs nothing beforehand.
func just(do func(*world)) func(*world) func() {
	return func(w *world) func() { return func() { do(w) } }
}

// withWeb is for one that starts with the VM web running on p, with data and these lines of spec.
func withWeb(do func(*world, client.Object), spec ...string) func(*world) func() {
	return func(w *world) func() {
		vm := w.web(spec...)
		return func() { do(w, vm) }
	}
}

func (w *world) web(spec ...string) client.Object {
	vm := w.running("web", append(spec, "providerRef: {name: p}")...)
	w.real(vm, writing("data"))
	return vm
}

func (w *world) lan() client.Object {
	w.create(w.home, "IPPool", "pool", "subnets: [{cidr: 192.0.2.0/24}]")
	return w.create(w.home, attachment, "lan", "{network: {type: nat}, ipAllocation: {type: Pool, poolConfig: {poolRef: {name: pool}}}}")
}

// withSet is for an operation that starts with two members, whose claimed disks have data.
func withSet(do func(*world, client.Object), more ...string) func(*world) func() {
	return func(w *world) func() {
		set := w.set(2, append(more, dataClaims)...)
		w.await(set, "Ready")
		w.claimed("data-web-0", "zero")
		w.claimed("data-web-1", "one")
		return func() { do(w, set) }
	}
}

// poolMember has a Node join for the first member of a pool.
func (w *world) poolMember() {
	w.register("node."+w.home, w.booted("web-0", "").Status.Provider[driver.DetailSystemUUID], corev1.ConditionTrue)
}

func (w *world) wave(more string) client.Object {
	id := w.status(w.stock("web")).ID
	return w.create(w.home, "MigrationPlan", "out", fmt.Sprintf("{from: p, to: {name: q}, vms: [{name: web, id: %q, mode: Warm}], networks: [{from: (default), default: true}], waves: [{name: one, vms: [web]}], %s}", id, more))
}

func (w *world) warmPool() client.Object {
	w.create(w.home, "SandboxTemplate", "template", tinyPod)
	return w.create(w.home, "SandboxWarmPool", "pool", "{replicas: 1, sandboxTemplateRef: {name: template}}")
}

// withSandbox is for an operation that starts with one that is ready.
func withSandbox(do func(*world, client.Object)) func(*world) func() {
	return func(w *world) func() {
		box := w.create(w.home, "Sandbox", "box", "service: true\n"+tinyPod)
		w.awaitReady(box)
		return func() { do(w, box) }
	}
}

// awaitReady is for the kinds of agent-sandbox, whose conditions have another grammar.
func (w *world) awaitReady(obj client.Object) {
	awaitStatus(w, obj, "Ready", func(map[string]any) bool { return stateOf(obj.(*unstructured.Unstructured)) == "" })
}

const (
	tinyPod     = "podTemplate: {spec: {containers: [{name: a, image: tiny}]}}"
	claimedDisk = "disks: [{name: data, sizeGiB: 1, claimRef: {name: data}}]"
	webObject   = "VirtualMachine web"
	webRuns     = "on p: web runs, started 1, has data"
)

var operations = []*operation{
	op("Provider: add", just(func(w *world) {
		w.secret("login", map[string]string{"username": "u"})
		w.create(w.home, "Provider", "more", "{type: libvirt, credentialSecretRef: {name: login}}")
	}), "Provider more", "Secret login"),
	op("Provider: delete with its Secret and VM", func(w *world) func() {
		doomed := []client.Object{w.secret("login", map[string]string{"username": "u"}), w.create(w.home, "Provider", "q", "{type: libvirt, credentialSecretRef: {name: login}}")}
		doomed = append(doomed, w.running("web", "providerRef: {name: q}"))
		w.awaitFinalizer(doomed[0], true)
		return func() {
			for _, obj := range doomed {
				w.remove(obj)
			}
		}
	}),
	op("Provider: adopt", func(w *world) func() {
		id := w.operator().Add("old", &driverv1.Machine{Cpus: 1, MemoryMib: 256, Disks: []*driverv1.Volume{{SizeBytes: 1 << 30}}})
		w.operator().SetPower(id, true)
		w.operator().Write(id, "kept")
		return func() {
			w.patch(w.stock("p"), fmt.Sprintf(`metadata: {annotations: {%s: "true", %s: '{"namePattern": "^old"}'}}`, api.AnnotationAdoptVMs, api.AnnotationAdoptFilter))
		}
	}, "VirtualMachine old", "on p: old runs, started 1, has kept"),
	op("VMClass: edit", withWeb(func(w *world, _ client.Object) { w.patch(w.stock("c"), "spec: {cpu: 2}") }), webObject, webRuns+", 2 CPUs"),
	op("VMImage: add", just(func(w *world) { w.create(w.home, "VMImage", "other", "source: {builtin: tiny}") }), "VMImage other", "on p: image other"),
	op("VMImage: delete", func(w *world) func() {
		image := w.create(w.home, "VMImage", "other", "source: {builtin: tiny}")
		w.await(image, "Ready")
		return func() { w.remove(image) }
	}),
	op("VMNetworkAttachment: add with a pool and a VM", just(func(w *world) {
		w.lan()
		w.vm(w.home, "web", w.on("lan", ""))
	}), "IPClaim web", "IPPool pool", "VMNetworkAttachment lan", webObject, "on p: web runs, started 1"),
	op("VMNetworkAttachment: change its firewall", func(w *world) func() {
		network := w.lan()
		w.web(w.on("lan", ""))
		return func() { w.patch(network, "spec: {security: {firewall: {enabled: true, defaultPolicy: DROP}}}") }
	}, "IPClaim web", "IPPool pool", "VMNetworkAttachment lan", webObject, webRuns+", firewalled"),
	op("VMNetworkAttachment: delete with its pool and VM", func(w *world) func() {
		network := w.lan()
		vm := w.web(w.on("lan", ""))
		return func() { w.remove(w.stock("pool")); w.remove(network); w.remove(vm) }
	}),
	op("VMPlacementPolicy: place a VM", just(func(w *world) {
		w.policy("here", "hard: {hosts: [memory]}")
		w.vm(w.home, "web", under("here"))
	}), "VMPlacementPolicy here", webObject, "on p: web runs, started 1"),

	op("VirtualMachine: create on one of two Providers", just(func(w *world) { w.vm(w.home, "web", "providerRef: {name: p}") }), webObject, "on p: web runs, started 1").abroad(),
	op("VirtualMachine: create under a quota", func(w *world) func() {
		w.add(&corev1.ResourceQuota{ObjectMeta: metav1.ObjectMeta{Namespace: w.home, Name: "one"}, Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{api.QuotaVMs: resource.MustParse("1")}}})
		return func() { w.await(w.vm(w.home, "web"), "Ready"); w.vm(w.home, "second") }
	}, "ResourceQuota one", "VirtualMachine second QuotaExceeded", webObject, "on p: web runs, started 1"),
	op("VirtualMachine: edit", withWeb(func(w *world, vm client.Object) {
		w.patch(vm, "spec: {resources: {cpu: 2}, disks: [{name: data, sizeGiB: 1}]}")
	}), webObject, webRuns+", 2 CPUs, 2 disks"),
	op("VirtualMachine: stop", withWeb(func(w *world, vm client.Object) { w.patch(vm, "spec: {powerState: OffGraceful}") }), webObject, "on p: web is off, started 1, has data"),
	op("VirtualMachine: start", withWeb(func(w *world, vm client.Object) { w.patch(vm, "spec: {powerState: 'On'}") }, "powerState: 'Off'"), webObject, webRuns),
	op("VirtualMachine: restart", withWeb(func(w *world, vm client.Object) { w.annotate(vm, api.AnnotationRestart, w.status(vm).BootID) }), webObject, "on p: web runs, started 2, has data"),
	op("VirtualMachine: stop with a hook", withWeb(func(w *world, vm client.Object) { w.patch(vm, "spec: {powerState: OffGraceful}") }, "lifecycle: {preStop: {snapshot: {name: last}}}"),
		"VMSnapshot web-last", webObject, "on p: web is off, started 1, has data, snapshots [web-last]"),
	op("VirtualMachine: delete with a last snapshot", withWeb((*world).remove, "lifecycle: {preStop: {snapshot: {name: last}}}"), "VMSnapshot web-last", "on p: snapshot/web-last is off, started 0, has data"),
	op("VirtualMachine: delete", withWeb((*world).remove)),
	op("VirtualMachine: delete and leave the VM", withWeb(func(w *world, vm client.Object) { w.real(vm, writing("kept")); w.remove(vm) }, "deletionPolicy: Orphan"),
		"on p: web runs, started 1, has kept, without an object"),
	op("VirtualMachine: meet a namesake", func(w *world) func() {
		w.plant("web", "kept")
		return func() { w.vm(w.home, "web", "powerState: 'Off'") }
	}, webObject+" Conflict", "on p: web runs, started 1, has kept, without an object"),
	op("VirtualMachine: reclaim", func(w *world) func() {
		first := w.web("deletionPolicy: Orphan")
		w.remove(first)
		w.awaitGone(first)
		vm := w.vm(w.home, "web")
		w.await(vm, "Conflict")
		return func() { w.annotate(vm, api.AnnotationReclaim, "true") }
	}, webObject, webRuns),

	op("VMSnapshot: take", withWeb(func(w *world, vm client.Object) { w.orderSnapshot(vm, "first", "") }), "VMSnapshot first", webObject, webRuns+", snapshots [first]"),
	op("VMSnapshot: delete", func(w *world) func() {
		vm := w.web()
		first := w.snapshot(vm, "first", "")
		w.snapshot(vm, "second", "")
		return func() { w.remove(first) }
	}, "VMSnapshot second", webObject, "on p: web runs, started 1, has second, snapshots [second]"),
	op("VMSnapshot: revert", func(w *world) func() {
		vm := w.web()
		w.snapshot(vm, "first", "")
		w.real(vm, writing("later"))
		return func() { w.annotate(vm, api.AnnotationRevert, "first/1") }
	}, "VMSnapshot first", webObject, "on p: web runs, started 2, has first, snapshots [first], reverted 1"),
	op("VMSnapshot: outlive its VM", func(w *world) func() {
		vm := w.web()
		w.snapshot(vm, "stays", "retentionPolicy: {deleteOnVMDelete: false}")
		w.snapshot(vm, "goes", "")
		return func() { w.remove(vm) }
	}, "VMSnapshot stays", "on p: snapshot/stays is off, started 0, has stays"),
	op("VMSnapshot: follow a schedule", func(w *world) func() {
		series := w.orderSnapshot(w.web(), "daily", "schedule: {enabled: true, cronSpec: '@daily'}")
		w.await(series, "Ready")
		// The clock is all parts', so the schedule is set back instead.
		return func() {
			w.annotate(series, memo.ScheduledUntil, w.clock.Now().Add(-25*time.Hour).UTC().Format(time.RFC3339))
		}
	}, "VMSnapshot daily", "VMSnapshot daily", webObject, webRuns+", snapshots [daily]"),

	op("VMClone: clone", withWeb(func(w *world, _ client.Object) { w.orderClone("copy", fromWeb, "options: {powerOn: true}") }),
		"VMClone copy", "VirtualMachine copy", webObject, "on p: copy runs, started 1, has data", webRuns),
	op("VMClone: clone with snapshots", func(w *world) func() {
		w.snapshot(w.web(), "data", "")
		return func() { w.orderClone("copy", fromWeb, "options: {includeSnapshots: true}") }
	}, "VMClone copy", "VMSnapshot copy-data", "VMSnapshot data", "VirtualMachine copy", webObject, "on p: copy is off, started 0, has data, snapshots [copy-data]", webRuns+", snapshots [data]"),
	op("VMClone: clone to another Provider", withWeb(func(w *world, _ client.Object) {
		w.orderClone("copy", fromWeb, "target: {name: copy, providerRef: {name: q}}")
	}),
		"VMClone copy", "VirtualMachine copy", webObject, webRuns, "on q: copy is off, started 0, has data").abroad(),

	op("DiskClaim: hand on", func(w *world) func() {
		w.diskClaim("data")
		first := w.web(claimedDisk)
		w.claimed("data", "more")
		return func() { w.vm(w.home, "next", claimedDisk); w.remove(first) }
	}, "DiskClaim data", "VirtualMachine next", "on p: claim/data has more", "on p: next runs, started 1, 2 disks"),
	op("DiskClaim: delete", func(w *world) func() {
		claim := w.diskClaim("data")
		vm := w.web(claimedDisk)
		return func() { w.remove(claim); w.remove(vm) }
	}),

	op("VMSet: create", just(func(w *world) { w.set(2, dataClaims) }),
		"ControllerRevision *", "DiskClaim data-web-0", "DiskClaim data-web-1", "VMSet web", "VirtualMachine web-0", "VirtualMachine web-1",
		"on p: claim/data-web-0 has nothing", "on p: claim/data-web-1 has nothing", "on p: web-0 runs, started 1, 2 disks", "on p: web-1 runs, started 1, 2 disks"),
	op("VMSet: scale in", withSet(func(w *world, set client.Object) { w.patch(set, "spec: {replicas: 1}") }, "persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}"),
		"ControllerRevision *", "DiskClaim data-web-0", "VMSet web", "VirtualMachine web-0", "on p: claim/data-web-0 has zero", "on p: web-0 runs, started 1, 2 disks"),
	op("VMSet: roll out", withSet(func(w *world, set client.Object) {
		w.patch(set, "spec: {template: {spec: {resources: {cpu: 2}, userData: {cloudInit: {inline: new}}}}}")
	}),
		"ControllerRevision *", "ControllerRevision *", "DiskClaim data-web-0", "DiskClaim data-web-1", "VMSet web", "VirtualMachine web-0", "VirtualMachine web-1",
		"on p: claim/data-web-0 has zero", "on p: claim/data-web-1 has one", "on p: web-0 runs, started 1, 2 CPUs, 2 disks", "on p: web-1 runs, started 1, 2 CPUs, 2 disks"),
	op("VMSet: delete", withSet((*world).remove), "DiskClaim data-web-0", "DiskClaim data-web-1", "on p: claim/data-web-0 has zero", "on p: claim/data-web-1 has one"),
	op("Instance: join", just(func(w *world) { w.set(1, "nodePool: {}"); w.poolMember() }),
		"ControllerRevision *", "Instance web-0", "Node node", "VMSet web", "VirtualMachine web-0", "on p: web-0 runs, started 1").home(),
	op("Instance: drain", func(w *world) func() {
		set := w.set(1, "nodePool: {}")
		w.poolMember()
		w.awaitInstance("web-0", deckhouse.InstanceRunning)
		return func() { w.patch(set, "spec: {replicas: 0}") }
	}, "ControllerRevision *", "VMSet web").home(),

	op("VMMigration: cold", withWeb(func(w *world, vm client.Object) { move{w, vm}.order("moved", stopFirst, poweredOn, "") }),
		"VMMigration moved", "VirtualMachine moved", webObject, "on p: web is off, started 1, has data, fenced", "on q: moved runs, started 1, has data").abroad(),
	op("VMMigration: warm, and delete the source", withWeb(func(w *world, vm client.Object) {
		move{w, vm}.order("moved", "deleteAfterMigration: true", poweredOn, "mode: Warm")
	}),
		"VMMigration moved", "VirtualMachine moved", "on q: moved runs, started 1, has data").abroad(),
	op("VMMigration: cancel", func(w *world) func() {
		migration := move{w, w.web()}.order("moved", "", poweredOn, "mode: Warm, cutover: {manual: true}")
		w.await(migration, "Waiting", "waiting for the cutover")
		return func() { w.remove(migration) }
	}, webObject, webRuns).abroad(),
	op("VMMigration: roll back", func(w *world) func() {
		migration := move{w, w.web()}.order("moved", stopFirst, poweredOn, "")
		w.await(migration, "Ready")
		return func() { w.annotate(migration, api.AnnotationRollback, "true") }
	}, "VMMigration moved RolledBack", webObject, "on p: web runs, started 2, has data").abroad(),
	op("VMMigration: live", func(w *world) func() {
		w.describe("")
		w.policy("any", "hard: {hosts: [a, b, c]}")
		w.web(under("any"))
		return func() {
			w.create(w.home, "VMMigration", "moved", "{source: {vmRef: {name: web}}, target: {name: web, providerRef: {name: p}, host: b}, options: {mode: Live}}")
		}
	}, "VMMigration moved", "VMPlacementPolicy any", webObject, webRuns+", moved to b"),
	op("MigrationPlan: run", withWeb(func(w *world, _ client.Object) { w.wave("started: true") }),
		"MigrationPlan out", "VMMigration out-web", webObject, "VirtualMachine web-q", "on p: web is off, started 1, has data, fenced", "on q: web-q runs, started 1, has data").abroad(),
	op("MigrationPlan: rehearse, and give up", withWeb(func(w *world, vm client.Object) {
		e := exodus{move{w, vm}, w.wave("")}
		e.ask("test one")
		e.reaches(drover.PlanStaged)
		w.remove(e.plan)
	}), webObject, webRuns).abroad(),

	op("Sandbox: create", just(func(w *world) { w.create(w.home, "Sandbox", "box", "service: true\n"+tinyPod) }), "Sandbox box", "Service box", "on the node: 1"),
	op("Sandbox: suspend", withSandbox(func(w *world, box client.Object) { w.patch(box, "spec: {operatingMode: Suspended}") }), "Sandbox box SandboxSuspended", "Service box"),
	op("Sandbox: delete", withSandbox((*world).remove)),
	op("SandboxWarmPool: fill", just(func(w *world) { w.warmPool() }), "SandboxTemplate template", "SandboxWarmPool pool", "on the node: 1"),
	op("SandboxClaim: claim", func(w *world) func() {
		w.awaitReady(w.warmPool())
		return func() { w.create(w.home, "SandboxClaim", "claim", "warmPoolRef: {name: pool}") }
	}, "Sandbox *", "SandboxClaim claim", "SandboxTemplate template", "SandboxWarmPool pool", "on the node: 2"),
	op("SandboxClaim: delete with its pool", func(w *world) func() {
		pool := w.warmPool()
		w.awaitReady(pool)
		claim := w.create(w.home, "SandboxClaim", "claim", "warmPoolRef: {name: pool}")
		w.awaitReady(claim)
		return func() { w.remove(claim); w.remove(pool) }
	}, "SandboxTemplate template"),
}
