// Collections that follow the API server: a list, a watch, and a new list whenever that breaks.
import { useEffect, useMemo, useState } from "preact/hooks";
import { Failure, messageOf, pathOf, request, site, socket } from "./api";
import { type Kind, keyOf, type Thing } from "./kinds";

/** The first page shows something soon. Each further one costs a round trip and a redraw, so those are large. */
const [firstPage, laterPages] = [500, 5000];
const drawPause = 100;
const mostRetryPause = 5000;

export interface Live<T> {
  /** By namespace and name. */
  items: T[];
  /** The first list has ended. */
  loaded: boolean;
  /** Why the items may be out of date, or missing. */
  error: string;
}

class Collection<T extends Thing> {
  state: Live<T> = { items: [], loaded: false, error: "" };
  readonly listeners = new Set<() => void>();
  /** Each namespace that is followed has a map; the empty one stands for all. */
  private readonly parts = new Map<string, Map<string, T>>();
  private readonly errors = new Map<string, string>();
  private readonly waiting = new Set<string>();
  private readonly end = new AbortController();
  private drawing = 0;

  constructor(
    private readonly kind: Kind<T>,
    private readonly query: Record<string, string>,
    namespace: string,
  ) {
    for (const each of namespace ? [namespace] : site.confined ? this.near() : [""]) void this.follow(each);
  }

  close(): void {
    this.end.abort();
  }

  private near(): string[] {
    return [...new Set([site.namespace, this.kind.shared ? site.home : site.namespace])];
  }

  /** Changes that come close together are drawn once. The pages of the first list are not held back for that. */
  private draw(): void {
    const pause = this.state.loaded && this.state.items.length > 0 ? drawPause : 0;
    this.drawing ||= setTimeout(() => {
      this.drawing = 0;
      const entries = [...this.parts.values()].flatMap((part) => [...part]).sort(([a], [b]) => (a < b ? -1 : 1));
      this.state = { items: entries.map(([, item]) => item), loaded: this.waiting.size === 0, error: [...this.errors.values()][0] ?? "" };
      for (const listener of this.listeners) listener();
    }, pause);
  }

  private async follow(namespace: string): Promise<void> {
    this.waiting.add(namespace);
    for (let pause = 250; !this.end.signal.aborted; pause = Math.min(2 * pause, mostRetryPause)) {
      try {
        let version = await this.list(namespace);
        for (let began = 0; version && !this.end.signal.aborted && Date.now() - began > mostRetryPause; ) {
          began = Date.now();
          version = await this.watch(namespace, version);
          if (Date.now() - began > mostRetryPause) pause = 250;
        }
      } catch (error) {
        this.waiting.delete(namespace);
        // Someone who may not see all namespaces gets their own, and what they may see of the home one.
        if (error instanceof Failure && error.code === 403 && namespace !== site.namespace) {
          this.parts.delete(namespace);
          this.errors.delete(namespace);
          for (const each of namespace ? [] : this.near()) void this.follow(each);
          return this.draw();
        }
        this.errors.set(namespace, messageOf(error));
        this.draw();
      }
      await new Promise((wake) => setTimeout(wake, pause));
    }
  }

  private async list(namespace: string): Promise<string> {
    const part = new Map<string, T>();
    // The first list shows page by page. A later one replaces the old only when it is whole.
    if (!this.parts.has(namespace)) this.parts.set(namespace, part);
    for (let next = ""; ; ) {
      const query = new URLSearchParams({ ...this.query, limit: `${next ? laterPages : firstPage}`, continue: next });
      const page = await request<{ items: T[]; metadata: { continue?: string; resourceVersion: string } }>("GET", `${pathOf(this.kind, namespace)}?${query}`);
      for (const item of page.items) keep(part, item);
      this.draw();
      next = page.metadata.continue ?? "";
      if (!next) {
        this.parts.set(namespace, part);
        this.errors.delete(namespace);
        this.waiting.delete(namespace);
        return page.metadata.resourceVersion;
      }
    }
  }

  /** Gives the version to go on from after an orderly end, and otherwise none. A browser allows few requests at once, and many WebSockets. */
  private watch(namespace: string, since: string): Promise<string> {
    const events = socket(pathOf(this.kind, namespace), { ...this.query, watch: "true", resourceVersion: since });
    const part = this.parts.get(namespace) ?? new Map<string, T>();
    const stop = () => events.close();
    let version = since;
    this.end.signal.addEventListener("abort", stop);
    events.onmessage = ({ data }) => {
      const { type, object }: { type: string; object: T } = JSON.parse(data);
      version = type === "ERROR" ? "" : object.metadata.resourceVersion;
      if (type === "DELETED") part.delete(keyOf(object));
      else if (version) keep(part, object);
      this.draw();
    };
    return new Promise((ended) => {
      events.onclose = ({ wasClean }) => {
        this.end.signal.removeEventListener("abort", stop);
        ended(wasClean && !this.end.signal.aborted ? version : "");
      };
    });
  }
}

function keep<T extends Thing>(part: Map<string, T>, item: T): void {
  item.metadata.managedFields = undefined;
  // The API takes an object without a spec, which has nothing to show.
  if (["spec", "involvedObject"].some((field) => field in item)) part.set(keyOf(item), item);
}

function useCollection<T extends Thing>(collection: Collection<T>): Live<T> {
  const [, redraw] = useState({});
  useEffect(() => {
    const listener = () => redraw({});
    collection.listeners.add(listener);
    listener();
    return () => void collection.listeners.delete(listener);
  }, [collection]);
  return collection.state;
}

const all = new Map<string, Collection<Thing>>();

/** All objects of a kind that the user may see. They are followed from then on, so that going back to a page is instant. */
export function useAll<T extends Thing>(kind: Kind<T>): Live<T> {
  const collection = all.get(kind.kind) ?? new Collection<Thing>(kind, {}, "");
  all.set(kind.kind, collection);
  return useCollection(collection) as Live<T>;
}

/** Some objects of one namespace, for as long as they are shown. */
export function useSome<T extends Thing>(kind: Kind<T>, namespace: string, fieldSelector: string): Live<T> {
  const collection = useMemo(() => new Collection(kind, { fieldSelector }, namespace), [kind, namespace, fieldSelector]);
  useEffect(() => () => collection.close(), [collection]);
  return useCollection(collection);
}
