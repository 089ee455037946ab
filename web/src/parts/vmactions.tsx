// What can be done to one VM or to many.
import type { VNode } from "preact";
import { messageOf, patch, remove } from "../api";
import { holds, keyOf, kinds, type VM } from "../kinds";
import { go } from "../route";
import { count, some } from "../words";
import { Button, nameOf } from "./common";
import { confirm } from "./dialogs";

const atOnce = 4;

/** Goes on past failures, and then tells of them. */
async function each(vms: VM[], act: (vm: VM) => Promise<unknown>): Promise<void> {
  const [left, failures] = [vms.values(), [] as string[]];
  const worker = async () => {
    for (const vm of left) await act(vm).catch((error) => failures.push(messageOf(error)));
  };
  await Promise.all(Array.from({ length: atOnce }, worker));
  if (failures.length > 0) throw new Error(vms.length === 1 ? failures[0] : `${failures.length} of ${vms.length} failed. The first: ${failures[0]}`);
}

async function destroy(vms: VM[], then: () => void): Promise<void> {
  const names = (kept: boolean) => some(vms.filter((vm) => (vm.spec.deletionPolicy === "Orphan") === kept).map(nameOf));
  const loss = [
    names(false) && `The disks and snapshots of ${names(false)} are destroyed, and cannot be brought back.`,
    names(true) && `Drover lets go of ${names(true)}, and nothing changes on the hypervisor.`,
  ];
  if (await confirm({ title: `Delete ${count(vms.length, "VM")}?`, loss: loss.filter(Boolean), verb: "Delete" })) {
    await each(vms, (vm) => remove(kinds.vm, vm));
    then();
  }
}

export function VMActions({ vms, onDeleted }: { vms: VM[]; onDeleted: () => void }): VNode {
  // An order to a VM that is only observed would lie in wait until it is accepted.
  const accepted = vms.filter((vm) => !holds(vm, "Observed"));
  const running = accepted.filter((vm) => vm.status?.powerState === "On");
  const stopped = accepted.filter((vm) => vm.status?.powerState !== "On");
  const power = (some: VM[], powerState: string) => each(some, (vm) => patch(kinds.vm, vm, { powerState }));
  const cutPower = async () => {
    const loss = [`What ${some(running.map(nameOf))} has not yet written to disk is lost.`];
    if (await confirm({ title: "Cut the power?", loss, verb: "Power off" })) await power(running, "Off");
  };
  return (
    <>
      <Button disabled={stopped.length === 0} onClick={() => power(stopped, "On")}>
        Start
      </Button>
      <Button disabled={running.length === 0} onClick={() => power(running, "OffGraceful")}>
        Shut down
      </Button>
      <Button disabled={running.length === 0} onClick={() => each(running, (vm) => patch(kinds.vm, vm, {}, { "drover.dev/restart": vm.status?.bootID ?? "" }))}>
        Restart
      </Button>
      <Button disabled={running.length === 0} onClick={cutPower}>
        Power off
      </Button>
      <Button disabled={vms.length === 0} onClick={() => go(`#/migrations/new?vms=${vms.map(keyOf).join(",")}`)}>
        Migrate
      </Button>
      <Button kind="danger" disabled={vms.length === 0} onClick={() => destroy(vms, onDeleted)}>
        Delete
      </Button>
    </>
  );
}
