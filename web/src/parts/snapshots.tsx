// A VM's tree of snapshots.
import type { VNode } from "preact";
import { useState } from "preact/hooks";
import { create, patch, remove } from "../api";
import { holds, kinds, type Snapshot, type VM } from "../kinds";
import { useAll } from "../live";
import { age, spaced, stateOf } from "../words";
import { Badge, Button, Card, Loaded, Why } from "./common";
import { attempt, confirm } from "./dialogs";

const revert = "drover.dev/revert";

async function restore(vm: VM, { metadata }: Snapshot): Promise<void> {
  const loss = [`All that ${vm.metadata.name} has written since ${metadata.name} was taken, ${age(metadata.creationTimestamp)}, is lost.`];
  if (await confirm({ title: `Restore ${metadata.name}?`, loss, verb: "Restore" })) {
    await patch(kinds.vm, vm, {}, { [revert]: `${metadata.name}/${crypto.randomUUID()}` });
  }
}

async function drop(snapshot: Snapshot): Promise<void> {
  const loss = [`There is no way back to ${snapshot.metadata.name} afterwards. The VM and its other snapshots keep their data.`];
  if (await confirm({ title: `Delete ${snapshot.metadata.name}?`, loss, verb: "Delete" })) await remove(kinds.snapshot, snapshot);
}

function Branch({ vm, all, parent }: { vm: VM; all: Snapshot[]; parent: string }): VNode | null {
  const parentOf = (s: Snapshot) => all.find((other) => other.metadata.name === s.status?.parent?.name)?.metadata.name ?? "";
  const children = all.filter((s) => parentOf(s) === parent);
  if (children.length === 0) return null;
  return (
    <ul class="tree">
      {children.map((s) => (
        <li key={s.metadata.uid}>
          <div>
            <strong>{s.metadata.name}</strong>
            {vm.status?.currentSnapshot === s.metadata.name && <Badge state={{ word: "The VM builds on this", tone: "good", why: "" }} />}
            {stateOf(s).tone !== "good" && <Why state={stateOf(s)} />}
            <span class="muted">{[age(s.metadata.creationTimestamp), spaced(s.status?.consistency ?? "").toLowerCase()].filter(Boolean).join(", ")}</span>
            <span class="actions">
              <Button disabled={!holds(s, "Ready") || !s.status?.snapshotID} onClick={() => restore(vm, s)}>
                Restore
              </Button>
              <Button kind="danger" onClick={() => drop(s)}>
                Delete snapshot
              </Button>
            </span>
          </div>
          <Branch vm={vm} all={all} parent={s.metadata.name} />
        </li>
      ))}
    </ul>
  );
}

export function Snapshots({ vm }: { vm: VM }): VNode {
  const live = useAll(kinds.snapshot);
  const { namespace, name: vmName, annotations } = vm.metadata;
  const items = live.items
    .filter((s) => s.metadata.namespace === namespace && s.spec.vmRef.name === vmName && !s.spec.schedule)
    .sort((a, b) => a.metadata.creationTimestamp.localeCompare(b.metadata.creationTimestamp));
  const [name, setName] = useState("");
  const [includeMemory, setIncludeMemory] = useState(false);
  const [asked, done] = [annotations?.[revert] ?? "", vm.status?.lastRevertRequest ?? ""];
  const [doneAtFirst] = useState(done);
  const restored = done === doneAtFirst ? "" : done.split("/")[0];
  const take = (event: Event) => {
    event.preventDefault();
    void attempt(async () => {
      const metadata = name ? { namespace, name } : { namespace, generateName: `${vmName}-` };
      await create(kinds.snapshot, { metadata, spec: { vmRef: { name: vmName }, snapshotConfig: { includeMemory } } });
      setName("");
    });
  };
  return (
    <Card title="Snapshots">
      <form class="row" onSubmit={take}>
        <label>
          <span>Snapshot name</span>
          <input value={name} placeholder="optional" onInput={(event) => setName(event.currentTarget.value)} />
        </label>
        <label class="tick">
          <input type="checkbox" checked={includeMemory} onChange={() => setIncludeMemory(!includeMemory)} /> With memory
        </label>
        <button type="submit" class="solid">
          Take snapshot
        </button>
      </form>
      {asked && asked !== done ? (
        <p class="callout busy">
          Restoring {asked.split("/")[0]}. A request that is refused stays until it can be met.{" "}
          <Button onClick={() => patch(kinds.vm, vm, {}, { [revert]: null })}>Withdraw it</Button>
        </p>
      ) : (
        restored && <p class="callout good">The VM is back at {restored}.</p>
      )}
      <Loaded live={{ ...live, items }} empty="This VM has no snapshots. One lets you return to its disks as they are now.">
        <Branch vm={vm} all={items} parent="" />
      </Loaded>
    </Card>
  );
}
