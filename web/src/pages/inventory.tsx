// The pages that only list.
import type { ComponentChildren, VNode } from "preact";
import { type Kind, kinds, type Thing } from "../kinds";
import { useAll } from "../live";
import { Bar, Heading, Loaded, nameOf, Table, Why } from "../parts/common";
import { stateOf } from "../words";

interface Listing<T extends Thing> {
  title?: string;
  kind: Kind<T>;
  empty: string;
  columns: Record<string, (thing: T) => ComponentChildren>;
}

function List<T extends Thing>({ title, kind, empty, columns }: Listing<T>): VNode {
  const live = useAll(kind);
  return (
    <section class="card">
      {title && <h2>{title}</h2>}
      <Loaded live={live} empty={empty}>
        <Table<T> rows={live.items} columns={{ Name: nameOf, ...columns, State: (thing) => <Why state={stateOf(thing)} /> }} />
      </Loaded>
    </section>
  );
}

const Part = ({ label, some = 0, of = 1 }: { label: string; some: number | undefined; of: number | undefined }): VNode => (
  <Bar label={label} value={some} of={of} text={`${some.toLocaleString("en")} of ${of.toLocaleString("en")}`} />
);

export const Sets = (): VNode => (
  <>
    <Heading title="Sets" />
    <List
      kind={kinds.set}
      empty="There are no sets. A VMSet keeps a number of VMs alike, and rolls changes out to them; create one with: drover apply -f FILE"
      columns={{
        Ready: (set) => <Part label="Ready" some={set.status?.readyReplicas} of={set.spec.replicas} />,
        "Rolled out": (set) => <Part label="Rolled out" some={set.status?.updatedReplicas} of={set.spec.replicas} />,
        Members: (set) => <a href={`#/vms?search=${set.metadata.namespace}/${set.metadata.name}-`}>Show its VMs</a>,
      }}
    />
  </>
);

export const Images = (): VNode => (
  <>
    <Heading title="Images" />
    <List
      kind={kinds.image}
      empty="There are no images. Get one with: drover image pull debian:13"
      columns={{
        Source: (image) => Object.keys(image.spec.source).join(", "),
        Size: ({ status }) => (status?.importProgress ? <Bar label="Import" value={status.importProgress.percentage ?? 0} /> : status?.size),
        "Prepared on": (image) => image.status?.availableOn?.join(", "),
      }}
    />
  </>
);

export const Networks = (): VNode => (
  <>
    <Heading title="Networks" />
    <List
      title="Attachments"
      kind={kinds.network}
      empty="There are no networks, so VMs are on their Provider's default one. Make one with: drover network create NAME"
      columns={{
        Type: (n) => n.spec.network.type,
        VLAN: (n) => n.spec.network.vlan,
        Subnets: (n) => n.status?.subnets?.join(", "),
        VMs: (n) => `${n.status?.connectedVMs ?? 0}`,
      }}
    />
    <List
      title="Address pools"
      kind={kinds.addressPool}
      empty="There are no address pools. An IPPool gives out fixed addresses."
      columns={{
        Subnets: (pool) => pool.spec.subnets.map((subnet) => subnet.cidr).join(", "),
        "In use": ({ status }) => <Part label="In use" some={status?.allocated} of={(status?.allocated ?? 0) + (status?.free ?? 0)} />,
      }}
    />
  </>
);

export const SandboxPools = (): VNode => (
  <>
    <Heading title="Sandbox pools" />
    <List
      kind={kinds.sandboxPool}
      empty="There are no pools. One keeps sandboxes warm; make it with: drover pool create NAME"
      columns={{
        Template: (pool) => pool.spec.sandboxTemplateRef.name,
        Warm: (pool) => <Part label="Warm" some={pool.status?.readyReplicas} of={pool.spec.replicas} />,
      }}
    />
  </>
);
