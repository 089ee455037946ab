// The form for a migration or a plan. What it creates only runs preflight.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { create, request } from "../api";
import { keyOf, kinds, type Plan, type Provider, refTo, type VM } from "../kinds";
import { useAll } from "../live";
import { Button, Empty, Heading, nameOf, Select } from "../parts/common";
import { go, linkTo } from "../route";
import { count, providerOf, some } from "../words";

async function orderOne(vm: VM, to: Provider, mode: string): Promise<void> {
  const { name, namespace } = vm.metadata;
  const suffix = `-${providerOf(vm)}`;
  const migration = await create(kinds.migration, {
    metadata: { namespace, generateName: `${name}-` },
    spec: {
      source: { vmRef: { name }, powerOffBeforeMigration: mode === "Cold" },
      target: {
        name: `${name.endsWith(suffix) ? name.slice(0, -suffix.length) : name}-${to.metadata.name}`,
        providerRef: refTo(to, namespace),
        powerOn: vm.status?.powerState === "On",
      },
      options: { mode, preflightOnly: true, cutover: mode === "Warm" ? { manual: true } : undefined, retryPolicy: { maxRetries: 0 } },
    },
  });
  go(linkTo("migrations", migration));
}

async function orderPlan(from: Provider, to: Provider, vms: VM[]): Promise<void> {
  const { namespace, name } = from.metadata;
  const plan = await request<Plan>("POST", "/plan", { namespace, from: name, to: keyOf(to), vms: vms.map((vm) => vm.metadata.name) });
  go(linkTo("plans", await create(kinds.plan, { metadata: { namespace, generateName: `${name}-to-${to.metadata.name}-` }, spec: plan.spec })));
}

export function Migrate({ query }: { query: URLSearchParams }): VNode {
  const named = new Set(query.get("vms")?.split(","));
  const vms = useAll(kinds.vm).items.filter((vm) => named.has(keyOf(vm)));
  const providers = useAll(kinds.provider).items;
  const [[source, setSource], [target, setTarget], [wantedMode, setMode]] = [useState(""), useState(""), useState("Cold")];
  const [busy, setBusy] = useState(false);
  const from = providers.find((p) => keyOf(p) === (vms[0]?.status?.hostedBy ?? source)) ?? providers[0];
  const targets = providers.filter((p) => p !== from);
  const to = targets.find((p) => keyOf(p) === target) ?? targets[0];
  const single = vms.length === 1 ? vms[0] : undefined;
  const runs = single?.status?.powerState === "On";
  const modes: [string, string, boolean][] = [
    ["Cold", "Cold: shut it down, then copy", true],
    ["Warm", "Warm: copy while it runs", runs && !["proxmox", "kubevirt"].includes(from?.spec.type ?? "")],
    ["Live", "Live: it keeps running", runs && from?.spec.type === to?.spec.type && ["qemu", "libvirt"].includes(to?.spec.type ?? "")],
  ];
  const offered = modes.filter(([, , possible]) => possible).map(([value, text]): [string, string] => [value, text]);
  const mode = offered.some(([value]) => value === wantedMode) ? wantedMode : "Cold";
  const options = (some: Provider[]) => some.map((p): [string, string] => [keyOf(p), `${nameOf(p)} (${p.spec.type})`]);
  const mixed = !single && vms.some((vm) => !from || vm.status?.hostedBy !== keyOf(from) || vm.metadata.namespace !== from.metadata.namespace);
  const title = single ? `Migrate ${nameOf(single)}` : named.size > 0 ? `Migrate ${count(vms.length, "VM")}` : "Migrate a Provider's VMs";
  if (!from || !to || mixed || vms.length < named.size) {
    const why = mixed
      ? "A plan takes VMs of one Provider, in that Provider's namespace."
      : to
        ? "Not all of those VMs exist."
        : "It takes a second Provider. Add one with: drover provider add NAME";
    return (
      <>
        <Heading title={title} />
        <Empty>{why}</Empty>
      </>
    );
  }
  const order = () => {
    setBusy(true);
    return (single ? orderOne(single, to, mode) : orderPlan(from, to, vms)).finally(() => setBusy(false));
  };
  return (
    <>
      <Heading title={title} />
      <div class="card fields narrow">
        <p class="whole muted">
          {vms.length > 0 ? `From ${nameOf(from)}: ${some(vms.map(nameOf))}.` : "This takes all its VMs. For only some, select them in the table of VMs."}{" "}
          Nothing changes until you have read the preflight.
        </p>
        {vms.length === 0 && <Select label="From" value={keyOf(from)} options={options(providers)} onChange={setSource} />}
        <Select label="To" value={keyOf(to)} options={options(targets)} onChange={setTarget} />
        {single && <Select label="Mode" value={mode} options={offered} onChange={setMode} />}
        <div class="whole">
          <Button kind="solid" disabled={busy} onClick={order}>
            Run preflight
          </Button>
        </div>
      </div>
    </>
  );
}
