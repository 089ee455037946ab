// One VM's page.
import type { VNode } from "preact";
import { conditionOf, type Event, holds, keyOf, kinds, type VM } from "../kinds";
import { useAll, useSome } from "../live";
import { Badge, Card, Empty, Facts, Heading, Loaded, nameOf, Table, Yaml } from "../parts/common";
import { Graphs } from "../parts/graphs";
import { Snapshots } from "../parts/snapshots";
import { Stream } from "../parts/streams";
import { VMActions } from "../parts/vmactions";
import { go, linkTo } from "../route";
import { age, providerOf, sentence, sizeOf, spaced, stateOfVM } from "../words";

function inWords(vm: VM): string {
  const { word, why } = stateOfVM(vm);
  if (why) return sentence(why);
  if (word === "Stopped") return `It is off, and its disks are kept on ${providerOf(vm)}.`;
  if (word !== "Running") return "Drover is working on it.";
  return `It runs on ${providerOf(vm)}, and ${holds(vm, "GuestReady") ? "its guest answers" : "its guest is starting or has no agent"}.`;
}

function Events({ vm }: { vm: VM }): VNode {
  const live = useSome(kinds.event, vm.metadata.namespace, `involvedObject.uid=${vm.metadata.uid}`);
  const time = (e: Event) => e.lastTimestamp ?? e.eventTime ?? e.metadata.creationTimestamp;
  return (
    <Card title="Events">
      <Loaded live={live} empty="Nothing has happened in the last hour.">
        <Table
          rows={live.items.toSorted((a, b) => Date.parse(time(b)) - Date.parse(time(a)))}
          columns={{
            When: (e) => age(time(e)),
            What: (e) => <Badge state={{ word: spaced(e.reason), tone: e.type === "Warning" ? "bad" : "idle", why: "" }} />,
            Message: (e) => sentence(e.message),
          }}
        />
      </Loaded>
    </Card>
  );
}

function Summary({ vm }: { vm: VM }): VNode {
  const { spec, status } = vm;
  const size = useAll(kinds.class).items.find((c) => keyOf(c) === `${spec.classRef?.namespace ?? vm.metadata.namespace}/${spec.classRef?.name}`);
  const disks = [
    { name: "boot", sizeGiB: spec.bootDisk?.sizeGiB, from: spec.imageRef?.name },
    ...(spec.disks ?? []).map((d) => ({ ...d, from: d.claimRef?.name })),
  ];
  return (
    <>
      {status?.powerState === "On" && <Graphs vm={vm} />}
      <div class="grid wide">
        <Card title="Machine">
          <Facts
            of={{
              Size: sizeOf(vm),
              Class: spec.classRef?.name,
              Addresses: status?.ips?.join(", "),
              Host: status?.placement?.host,
              Datastore: status?.placement?.datastore,
              Tags: spec.tags?.join(", "),
              ID: status?.id,
              Created: age(vm.metadata.creationTimestamp),
            }}
          />
        </Card>
        <Card title="Disks and NICs">
          <Table
            rows={disks}
            columns={{
              Disk: (d) => d.name,
              Size: (d) => (d.sizeGiB ? `${d.sizeGiB} GiB` : size?.spec.diskDefaults?.size?.replace("Gi", " GiB")),
              From: (d) => d.from,
            }}
          />
          <Table
            rows={spec.networks ?? [{ name: "default" }]}
            columns={{
              NIC: (n) => n.name,
              Network: (n) => n.networkRef?.name ?? "The Provider's",
              Address: (n) => n.ipAddress ?? "Automatic",
              Ports: (n) => n.ports?.map((p) => `${p.hostPort} → ${p.guestPort}`).join(", "),
            }}
          />
        </Card>
      </div>
      <Events vm={vm} />
    </>
  );
}

export function VMPage({ name, tab }: { name: string; tab: string }): VNode {
  const live = useAll(kinds.vm);
  const vm = live.items.find((other) => keyOf(other) === name);
  const provider = useAll(kinds.provider).items.find((p) => keyOf(p) === vm?.status?.hostedBy);
  if (!vm) {
    return (
      <>
        <Heading title={name} />
        <Loaded live={{ ...live, items: [] }} empty="There is no such VM. It may have been deleted." />
      </>
    );
  }
  const can = (capability: string) => provider?.status?.capabilities?.includes(capability) ?? true;
  const tabs: [string, boolean, () => VNode][] = [
    ["Summary", true, () => <Summary vm={vm} />],
    ["Console", can("ConsoleAccess") && provider?.spec.type !== "vsphere", () => <Stream key="serial" vm={vm} screen={false} />],
    ["Screen", can("ConsoleAccess") && provider?.spec.type !== "firecracker", () => <Stream key="screen" vm={vm} screen={true} />],
    ["Snapshots", can("Snapshots"), () => <Snapshots vm={vm} />],
    ["YAML", true, () => <Yaml of={{ apiVersion: kinds.vm.apiVersion, kind: kinds.vm.kind, ...vm }} />],
  ];
  const offered = tabs.filter(([, possible]) => possible);
  const current = offered.find(([title]) => title.toLowerCase() === (tab || "summary"));
  const notes = ["Observed", "RestartRequired", "HintsIgnored", "ForeignDevices", "Misplaced"].filter((type) => holds(vm, type));
  return (
    <>
      <Heading title={nameOf(vm)} beside={<Badge state={stateOfVM(vm)} />}>
        <VMActions vms={[vm]} onDeleted={() => go("#/vms")} />
      </Heading>
      <p class={stateOfVM(vm).tone === "bad" ? "callout bad" : "muted"}>{inWords(vm)}</p>
      {notes.map((type) => (
        <p key={type} class="callout busy">
          {sentence(conditionOf(vm, type)?.message ?? "")}
        </p>
      ))}
      <nav class="tabs" aria-label="Views of this VM">
        {offered.map(([title]) => (
          <a key={title} href={`${linkTo("vms", vm)}/${title.toLowerCase()}`} aria-current={title === current?.[0] ? "page" : undefined}>
            {title}
          </a>
        ))}
      </nav>
      {current?.[2]() ?? <Empty>This VM's Provider does not offer that.</Empty>}
    </>
  );
}
