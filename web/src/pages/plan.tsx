// One MigrationPlan's page.
import type { VNode } from "preact";
import { patch, remove } from "../api";
import { keyOf, kinds, type Plan, type Stage } from "../kinds";
import { useAll } from "../live";
import { Badge, Bar, Button, Card, Findings, Heading, Loaded, nameOf, Table, Why } from "../parts/common";
import { confirm } from "../parts/dialogs";
import { go } from "../route";
import { bytes, sentence, some, stateOf, stateOfPhase } from "../words";

const ask = (plan: Plan, verb: string, waves: string[], spec: object) => patch(kinds.plan, plan, spec, { "drover.dev/request": [verb, ...waves].join(" ") });

const running = { started: true, paused: false };

function Wave({ plan, wave }: { plan: Plan; wave: Stage & { estimate?: string } }): VNode {
  const names = plan.spec.waves.find((w) => w.name === wave.name)?.vms ?? [];
  const members = new Set(names);
  const within = (...phases: string[]) => phases.includes(wave.phase);
  const rollBack = async () => {
    const loss = [`The targets of ${some(names)} are destroyed, and all that they have written is lost.`, "Their sources are then as they were."];
    if (await confirm({ title: `Roll ${wave.name} back?`, loss, verb: "Roll back" })) await ask(plan, "rollback", [wave.name], {});
  };
  return (
    <section class="card">
      <div class="row">
        <h2>{wave.name}</h2>
        <Why state={stateOfPhase(wave.phase, wave.message)} />
        <span class="muted">{[bytes(wave.bytes ?? 0), wave.estimate && `about ${wave.estimate}`].filter(Boolean).join(", ")}</span>
        <div class="actions">
          <Button disabled={!within("Pending", "Staged", "Failed", "RolledBack")} onClick={() => ask(plan, "test", [wave.name], { paused: false })}>
            Rehearse
          </Button>
          {within("Failed", "RolledBack") && <Button onClick={() => ask(plan, "start", [wave.name], running)}>Try again</Button>}
          <Button disabled={!within("Staged")} onClick={() => ask(plan, "cutover", [wave.name], running)}>
            Cut over
          </Button>
          <Button kind="danger" disabled={within("Pending", "Blocked", "RollingBack", "RolledBack")} onClick={rollBack}>
            Roll back
          </Button>
        </div>
      </div>
      <Table
        rows={plan.status?.vms?.filter((vm) => members.has(vm.name)) ?? []}
        columns={{
          VM: (vm) => vm.name,
          Data: (vm) => bytes(vm.bytes ?? 0),
          Progress: (vm) => <Bar label={`Progress of ${vm.name}`} value={vm.percentage ?? 0} />,
          State: (vm) => <Why state={stateOfPhase(vm.phase, vm.message)} />,
        }}
      />
    </section>
  );
}

export function PlanPage({ name }: { name: string }): VNode {
  const live = useAll(kinds.plan);
  const plan = live.items.find((other) => keyOf(other) === name);
  if (!plan?.status?.conditions) {
    return (
      <>
        <Heading title={name} />
        <Loaded live={{ ...live, items: [] }} empty={plan ? "Running preflight…" : "There is no such plan."} />
      </>
    );
  }
  const discard = async () => {
    const loss = ["What has been copied for VMs that are not cut over is thrown away. Those that have moved stay, and lose their way back."];
    if (!(await confirm({ title: `Remove ${plan.metadata.name}?`, loss, verb: "Remove" }))) return;
    await remove(kinds.plan, plan);
    go("#/migrations");
  };
  return (
    <>
      <Heading title={nameOf(plan)} beside={<Badge state={stateOf(plan)} />}>
        {plan.spec.started && !plan.spec.paused ? (
          <Button onClick={() => patch(kinds.plan, plan, { paused: true })}>Pause</Button>
        ) : (
          <Button kind="solid" onClick={() => patch(kinds.plan, plan, running)}>
            Start plan
          </Button>
        )}
        <Button onClick={discard}>Remove</Button>
      </Heading>
      <p class="muted">{sentence(plan.status.message ?? "")}</p>
      <Card title="Preflight">
        <Findings of={plan.status.findings} />
        <p class="muted">
          To change its waves, networks or storage, run: kubectl edit migrationplan -n {plan.metadata.namespace} {plan.metadata.name}
        </p>
      </Card>
      {plan.status.waves?.map((wave) => (
        <Wave key={wave.name} plan={plan} wave={wave} />
      ))}
    </>
  );
}
