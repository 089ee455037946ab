// What most pages are made of.
import type { ComponentChildren, VNode } from "preact";
import { useEffect } from "preact/hooks";
import { stringify } from "yaml";
import { site } from "../api";
import type { Finding, Thing } from "../kinds";
import type { Live } from "../live";
import { type State, sentence, some, spaced } from "../words";
import { attempt } from "./dialogs";

export function Heading({ title, beside, children }: { title: string; beside?: ComponentChildren; children?: ComponentChildren }): VNode {
  useEffect(() => {
    document.title = `${title} · Drover`;
  }, [title]);
  return (
    <header class="heading">
      <h1>{title}</h1>
      {beside}
      <div class="actions">{children}</div>
    </header>
  );
}

export function Card({ title, children }: { title: string; children: ComponentChildren }): VNode {
  return (
    <section class="card">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export const Badge = ({ state }: { state: State }): VNode => <span class={`badge ${state.tone}`}>{state.word}</span>;

export function Why({ state }: { state: State }): VNode {
  return (
    <>
      <Badge state={state} /> {state.why && <span class="muted">{sentence(state.why)}</span>}
    </>
  );
}

export function Bar({ label, value, of = 100, text }: { label: string; value: number; of?: number; text?: string }): VNode {
  return (
    <span class="bar">
      <progress aria-label={label} value={value} max={of || 1} />
      <span>{text ?? `${value}%`}</span>
    </span>
  );
}

export const Empty = ({ children }: { children: ComponentChildren }): VNode => <p class="empty">{children}</p>;

/** Shows why there is nothing to show, if that is so, and otherwise its children. */
export function Loaded({ live, empty, children }: { live: Live<unknown>; empty: ComponentChildren; children?: ComponentChildren }): VNode {
  if (live.items.length > 0) return <div class="contents">{children}</div>;
  return <Empty>{live.error ? sentence(live.error) : live.loaded ? empty : "Loading…"}</Empty>;
}

export const nameOf = ({ metadata }: Thing): string => (metadata.namespace === site.namespace ? metadata.name : `${metadata.namespace}/${metadata.name}`);

const mostRows = 500;

export function Table<T>({ rows, columns }: { rows: T[]; columns: Record<string, (row: T) => ComponentChildren> }): VNode {
  return (
    <>
      <table>
        <thead>
          <tr>
            {Object.keys(columns).map((head) => (
              <th key={head}>{head}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, mostRows).map((row, i) => (
            <tr key={i}>
              {Object.entries(columns).map(([head, cell]) => (
                <td key={head}>{cell(row) || "–"}</td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > mostRows && <Empty>{rows.length - mostRows} more are not shown.</Empty>}
    </>
  );
}

export function Facts({ of }: { of: Record<string, ComponentChildren> }): VNode {
  return (
    <dl>
      {Object.entries(of)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function Findings({ of = [] }: { of?: Finding[] | undefined }): VNode {
  if (of.length === 0) return <Empty>Nothing stands in the way.</Empty>;
  return (
    <Table
      rows={of}
      columns={{
        Severity: (f) => <Badge state={{ word: f.severity, tone: f.severity === "Blocker" ? "bad" : "busy", why: "" }} />,
        Cause: (f) => spaced(f.cause),
        Finding: (f) => (
          <>
            {sentence(f.message)}
            {f.vms && <div class="muted">{some(f.vms)}</div>}
          </>
        ),
      }}
    />
  );
}

export function Yaml({ of }: { of: object }): VNode {
  // Kubernetes reads YAML 1.1, where an On without quotes is true.
  const text = stringify(of, { version: "1.1", lineWidth: 0, aliasDuplicateObjects: false });
  return (
    <div class="yaml">
      <button type="button" class="copy" onClick={() => attempt(() => navigator.clipboard.writeText(text), "Copied.")}>
        Copy
      </button>
      <pre>{text}</pre>
    </div>
  );
}

interface Choice {
  label: string;
  value: string;
  options: [value: string, text: string][];
  onChange: (value: string) => void;
}

export function Select({ label, value, options, onChange }: Choice): VNode {
  return (
    <label>
      <span>{label}</span>
      <select aria-label={label} value={value} onChange={(event) => onChange(event.currentTarget.value)}>
        {options.map(([key, text]) => (
          <option key={key} value={key}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

export function Button({
  onClick,
  kind = "",
  disabled = false,
  children,
}: {
  onClick: () => unknown;
  kind?: string;
  disabled?: boolean;
  children: string;
}): VNode {
  return (
    <button type="button" class={kind} disabled={disabled} onClick={() => attempt(async () => onClick())}>
      {children}
    </button>
  );
}
