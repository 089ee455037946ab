import type { VNode } from "preact";
import { conditionOf, type Kind, keyOf, kinds, type Provider, type Share, type Thing } from "../kinds";
import { useAll } from "../live";
import { Badge, Bar, Card, Empty, Heading, Loaded, nameOf, Table, Why } from "../parts/common";
import { linkTo } from "../route";
import { bytes, count, type State, sentence, stateOf, stateOfVM } from "../words";

const mostListed = 20;

function Load({ name, share, say }: { name: string; share: Share | undefined; say?: (n: number | undefined) => string }): VNode | null {
  if (!share) return null;
  return (
    <div>
      <dt>{name}</dt>
      <dd>
        <Bar label={name} value={share.usagePercent ?? 0} text={say ? `${say(share.used ?? 0)} of ${say(share.total)}` : `${share.usagePercent ?? 0}%`} />
      </dd>
    </div>
  );
}

function ProviderCard({ provider }: { provider: Provider }): VNode {
  const [state, load] = [stateOf(provider), provider.status?.resourceUsage];
  const vms = useAll(kinds.vm).items.filter((vm) => vm.status?.id && vm.status.hostedBy === keyOf(provider));
  return (
    <section class="card provider">
      <div class="row">
        <h2>{nameOf(provider)}</h2>
        <Badge state={state.tone === "good" ? { ...state, word: "Healthy" } : state} />
        <a class="actions" href={`#/vms?provider=${provider.metadata.name}`}>
          {count(vms.length, "VM")}
        </a>
      </div>
      <p class="muted">{sentence(state.why) || provider.status?.version || provider.spec.type}</p>
      {load && (
        <dl>
          <Load name="CPU" share={load.cpu} />
          <Load name="Memory" share={load.memory} say={bytes} />
          <Load name="Storage" share={load.storage} say={bytes} />
        </dl>
      )}
    </section>
  );
}

interface Entry {
  noun: string;
  name: string;
  link: string;
  state: State;
}

function useEntries(noun: string, kind: Kind<Thing>, link: (thing: Thing) => string): Entry[] {
  const { items, error } = useAll(kind);
  const unready = items.filter((thing) => conditionOf(thing, "Ready")?.status !== "True");
  const entries = unready.map((thing) => ({ noun, name: nameOf(thing), link: link(thing), state: stateOf(thing) }));
  return error ? [{ noun, name: "All", link: "", state: { word: "Not known", tone: "bad", why: error } }, ...entries] : entries;
}

function Entries({ title, entries, empty }: { title: string; entries: Entry[]; empty: string }): VNode {
  const columns = {
    Name: (e: Entry) => (e.link ? <a href={e.link}>{e.name}</a> : e.name),
    Kind: (e: Entry) => e.noun,
    State: (e: Entry) => <Why state={e.state} />,
  };
  return (
    <Card title={title}>
      {entries.length > 0 ? <Table rows={entries.slice(0, mostListed)} columns={columns} /> : <Empty>{empty}</Empty>}
      {entries.length > mostListed && <Empty>And {entries.length - mostListed} more.</Empty>}
    </Card>
  );
}

export function Overview(): VNode {
  const [providers, vms] = [useAll(kinds.provider), useAll(kinds.vm)];
  const entries = [
    useEntries("Provider", kinds.provider, () => ""),
    useEntries("VM", kinds.vm, (vm) => linkTo("vms", vm)),
    useEntries("Plan", kinds.plan, (plan) => linkTo("plans", plan)),
    useEntries("Migration", kinds.migration, (migration) => linkTo("migrations", migration)),
    useEntries("Set", kinds.set, () => "#/sets"),
    useEntries("Image", kinds.image, () => "#/images"),
    useEntries("Network", kinds.network, () => "#/networks"),
    useEntries("Snapshot", kinds.snapshot, () => ""),
    useEntries("Clone", kinds.clone, () => ""),
  ].flat();
  const running = vms.items.filter((vm) => stateOfVM(vm).word === "Running").length;
  return (
    <>
      <Heading title="Overview" beside={vms.loaded && <span class="muted">{`${running} of ${count(vms.items.length, "VM")} running`}</span>}>
        <a class="button solid" href="#/vms/new">
          Create a VM
        </a>
      </Heading>
      <Loaded live={providers} empty="There is no Provider. Add a hypervisor with: drover provider add NAME">
        <div class="grid">
          {providers.items.map((provider) => (
            <ProviderCard key={provider.metadata.uid} provider={provider} />
          ))}
        </div>
      </Loaded>
      <Entries title="Failing" entries={entries.filter((e) => e.state.tone === "bad")} empty="Nothing is failing." />
      <Entries title="In progress" entries={entries.filter((e) => e.state.tone === "busy")} empty="Nothing is under way." />
    </>
  );
}
