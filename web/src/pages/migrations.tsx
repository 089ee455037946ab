// The list of migrations and plans, and one migration's page.
import type { VNode } from "preact";
import { patch, remove } from "../api";
import { conditionOf, holds, keyOf, kinds, type Migration } from "../kinds";
import { useAll } from "../live";
import { Badge, Bar, Button, Card, Facts, Findings, Heading, Loaded, nameOf, Table, Why } from "../parts/common";
import { confirm } from "../parts/dialogs";
import { go, linkTo } from "../route";
import { age, bytes, type State, sentence, stateOf } from "../words";

function stateOfMigration(m: Migration): State {
  const state = stateOf(m);
  if (state.tone === "good") return { ...state, word: "Moved" };
  if (state.word !== "Waiting" || !m.status?.startTime) return state;
  return { ...state, word: holds(m, "AwaitingCutover") ? "Waiting for the cutover" : "Moving" };
}

export function Migrations(): VNode {
  const [plans, all] = [useAll(kinds.plan), useAll(kinds.migration)];
  const singles = all.items.filter((m) => !m.metadata.ownerReferences?.some((owner) => owner.kind === kinds.plan.kind));
  return (
    <>
      <Heading title="Migrations">
        <a class="button solid" href="#/migrations/new">
          Plan a move
        </a>
      </Heading>
      <Card title="Plans">
        <Loaded live={plans} empty="There are no plans. One moves many VMs in waves, after a rehearsal.">
          <Table
            rows={plans.items}
            columns={{
              Plan: (p) => <a href={linkTo("plans", p)}>{nameOf(p)}</a>,
              From: (p) => p.spec.from,
              To: (p) => p.spec.to.name,
              State: (p) => <Why state={stateOf(p)} />,
            }}
          />
        </Loaded>
      </Card>
      <Card title="Single VMs">
        <Loaded live={{ ...all, items: singles }} empty="There are no migrations. Choose Migrate on a VM's page.">
          <Table
            rows={singles}
            columns={{
              Migration: (m) => <a href={linkTo("migrations", m)}>{nameOf(m)}</a>,
              VM: (m) => m.spec.source.vmRef.name,
              To: (m) => m.spec.target.providerRef.name,
              State: (m) => <Badge state={stateOfMigration(m)} />,
              Progress: (m) => m.status?.startTime && <Bar label="Progress" value={m.status.progress?.percentage ?? 0} />,
              Created: (m) => age(m.metadata.creationTimestamp),
            }}
          />
        </Loaded>
      </Card>
    </>
  );
}

function Actions({ migration: m }: { migration: Migration }): VNode {
  const [source, target] = [m.spec.source.vmRef.name, m.spec.target.name];
  const reason = conditionOf(m, "Ready")?.reason;
  const rollBack = async () => {
    // The target may take over while the question is open.
    const lost = `${target} is destroyed, with all that has been copied to it and all that it has written.`;
    if (await confirm({ title: "Roll back?", loss: [lost, `${source} is then as it was.`], verb: "Roll back" })) {
      await patch(kinds.migration, m, {}, { "drover.dev/rollback": "true" });
    }
  };
  const discard = async () => {
    const loss = [`Both VMs stay as they are, and the way back from ${target} to ${source} is lost.`];
    if (m.status?.commitTime && reason !== "RolledBack" && !(await confirm({ title: "Remove this migration?", loss, verb: "Remove" }))) return;
    await remove(kinds.migration, m);
    go("#/migrations");
  };
  return (
    <>
      {!m.status?.startTime && (
        <Button kind="solid" disabled={reason !== "PreflightPassed"} onClick={() => patch(kinds.migration, m, { options: { preflightOnly: false } })}>
          Start migration
        </Button>
      )}
      {holds(m, "AwaitingCutover") && (
        <Button kind="solid" onClick={() => patch(kinds.migration, m, {}, { "drover.dev/cutover": "true" })}>
          Cut over
        </Button>
      )}
      {m.status?.startTime && reason !== "RolledBack" && (
        <Button kind="danger" onClick={rollBack}>
          Roll back
        </Button>
      )}
      {(!m.status?.startTime || m.status.completionTime) && <Button onClick={discard}>Remove</Button>}
    </>
  );
}

export function MigrationPage({ name }: { name: string }): VNode {
  const live = useAll(kinds.migration);
  const m = live.items.find((other) => keyOf(other) === name);
  if (!m) {
    return (
      <>
        <Heading title={name} />
        <Loaded live={{ ...live, items: [] }} empty="There is no such migration." />
      </>
    );
  }
  const { status = {}, spec } = m;
  const [state, refusal] = [stateOfMigration(m), conditionOf(m, "RollbackRefused")];
  const vmLink = (vm: string, namespace = m.metadata.namespace) => <a href={`#/vms/${namespace}/${vm}`}>{vm}</a>;
  return (
    <>
      <Heading title={`${spec.source.vmRef.name} to ${spec.target.providerRef.name}`} beside={<Badge state={state} />}>
        <Actions migration={m} />
      </Heading>
      <p class={state.tone === "bad" ? "callout bad" : "muted"}>{sentence(status.message ?? "")}</p>
      {refusal && <p class="callout bad">It is not rolled back: {refusal.message}</p>}
      <div class="grid wide">
        <Card title="Migration">
          <Facts
            of={{
              Source: vmLink(spec.source.vmRef.name),
              Target: status.startTime ? vmLink(spec.target.name, spec.target.namespace) : spec.target.name,
              Mode: spec.options?.mode ?? "Cold",
              Transport: status.transport,
              Data: !status.rounds && status.progress?.totalBytes && bytes(status.progress.totalBytes),
              Progress: status.startTime && <Bar label="Progress" value={status.progress?.percentage ?? 0} />,
              Rate: !status.completionTime && status.progress?.transferRate && `${bytes(status.progress.transferRate)}/s`,
              "Time left": !status.completionTime && status.progress?.eta,
              Checksums: status.validationResults?.checksumMatch && "They match",
              Downtime: status.downtime,
            }}
          />
        </Card>
        {status.rounds && (
          <Card title="Rounds">
            <Table rows={status.rounds} columns={{ Round: (r) => r.number, Copied: (r) => bytes(r.bytes), Took: (r) => r.duration }} />
          </Card>
        )}
      </div>
      {status.conditions && (
        <Card title="Preflight">
          <Findings of={status.findings} />
        </Card>
      )}
    </>
  );
}
