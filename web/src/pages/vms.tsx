// The table of all VMs. Only the rows in sight, and a few beside them, are in the document.
import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import { keyOf, kinds, type VM } from "../kinds";
import { useAll } from "../live";
import { Badge, Empty, Heading, Loaded, nameOf, Select } from "../parts/common";
import { VMActions } from "../parts/vmactions";
import { linkTo } from "../route";
import { age, count, providerOf, sizeOf, stateOfVM } from "../words";

/** That of the style sheet. */
const rowHeight = 40;
const spareRows = 10;

function textOf(vm: VM): string {
  const labels = Object.entries(vm.metadata.labels ?? {}).map(([key, value]) => `${key}=${value}`);
  return [keyOf(vm), vm.spec.imageRef?.name, vm.status?.placement?.host, vm.status?.ips, vm.spec.tags, labels].flat().join(" ").toLowerCase();
}

function Row({ vm, index, chosen, toggle }: { vm: VM; index: number; chosen: boolean; toggle: () => void }): VNode {
  const state = stateOfVM(vm);
  return (
    <tr aria-rowindex={index + 2}>
      <td>
        <input type="checkbox" aria-label={`Select ${nameOf(vm)}`} checked={chosen} onChange={toggle} />
      </td>
      <td>
        <a href={linkTo("vms", vm)}>{nameOf(vm)}</a>
      </td>
      <td title={state.why}>
        <Badge state={state} />
      </td>
      <td>{providerOf(vm) || "–"}</td>
      <td>{sizeOf(vm) || "–"}</td>
      <td>{vm.status?.ips?.join(", ") || "–"}</td>
      <td>{vm.spec.tags?.join(", ") || "–"}</td>
      <td class="muted">{age(vm.metadata.creationTimestamp)}</td>
    </tr>
  );
}

export function VMs({ query }: { query: URLSearchParams }): VNode {
  const live = useAll(kinds.vm);
  const [search, setSearch] = useState(query.get("search") ?? "");
  const [provider, setProvider] = useState(query.get("provider") ?? "");
  const [state, setState] = useState("");
  const [chosen, setChosen] = useState(new Set<string>());
  const [scrolled, setScrolled] = useState(0);
  const rows = useMemo(() => {
    const words = search.toLowerCase().split(" ").filter(Boolean);
    return live.items.filter(
      (vm) => (!provider || providerOf(vm) === provider) && (!state || stateOfVM(vm).word === state) && words.every((word) => textOf(vm).includes(word)),
    );
  }, [live.items, search, provider, state]);
  const options = (of: (vm: VM) => string, now: string): [string, string][] =>
    [...new Set(["", now, ...live.items.map(of)])].sort().map((value) => [value, value || "All"]);
  // What a filter hides is never acted on.
  const acted = rows.filter((vm) => chosen.has(vm.metadata.uid));
  const toggle = ({ metadata: { uid } }: VM) => setChosen(new Set(chosen.has(uid) ? [...chosen].filter((other) => other !== uid) : [...chosen, uid]));
  const shown = Math.ceil(innerHeight / rowHeight) + 2 * spareRows;
  const first = Math.max(0, Math.min(Math.floor(scrolled / rowHeight) - spareRows, rows.length - shown));
  const padding = { paddingTop: `${first * rowHeight}px`, paddingBottom: `${Math.max(0, rows.length - first - shown) * rowHeight}px` };
  const all = rows.length > 0 && acted.length === rows.length;
  return (
    <>
      <Heading title="Virtual machines" beside={<span class="muted">{live.loaded ? count(rows.length, "VM") : "Loading…"}</span>}>
        <a class="button solid" href="#/vms/new">
          Create a VM
        </a>
      </Heading>
      <Loaded live={live} empty="There are no VMs yet. Create one here, or take over a hypervisor's own with: drover adopt PROVIDER">
        <div class="row">
          <label>
            <span>Search</span>
            <input type="search" placeholder="Name, IP or tag" value={search} onInput={(event) => setSearch(event.currentTarget.value)} />
          </label>
          <Select label="Provider" value={provider} options={options(providerOf, provider)} onChange={setProvider} />
          <Select label="State" value={state} options={options((vm) => stateOfVM(vm).word, state)} onChange={setState} />
          <div class="actions">
            {acted.length > 0 && <span class="muted">{acted.length} selected</span>}
            <VMActions vms={acted} onDeleted={() => setChosen(new Set())} />
          </div>
        </div>
        <div class="card window" onScroll={(event) => setScrolled(event.currentTarget.scrollTop)}>
          <div style={padding}>
            <table aria-rowcount={rows.length + 1}>
              <thead>
                <tr aria-rowindex={1}>
                  <td>
                    <input
                      type="checkbox"
                      aria-label="Select all"
                      checked={all}
                      onChange={() => setChosen(new Set(all ? [] : rows.map((vm) => vm.metadata.uid)))}
                    />
                  </td>
                  {["Name", "State", "Provider", "Size", "Addresses", "Tags", "Created"].map((head) => (
                    <th key={head}>{head}</th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {rows.slice(first, first + shown).map((vm, i) => (
                  <Row key={vm.metadata.uid} vm={vm} index={first + i} chosen={chosen.has(vm.metadata.uid)} toggle={() => toggle(vm)} />
                ))}
              </tbody>
            </table>
          </div>
          {rows.length === 0 && <Empty>No VM matches.</Empty>}
        </div>
      </Loaded>
    </>
  );
}
