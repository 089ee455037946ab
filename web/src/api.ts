// Requests to the API server, which drover ui passes on.
import type { Kind, Thing } from "./kinds";

export interface Site {
  server: string;
  namespace: string;
  home: string;
  confined: boolean;
}

export const site: Site = { server: "", namespace: "", home: "", confined: false };

export class Failure extends Error {
  constructor(
    readonly code: number,
    message: string,
  ) {
    super(message);
  }
}

const secret = (): string => localStorage.getItem("session") ?? "";

function explain(code: number, reason: string, message: string): string {
  if (reason === "NoSession") return `${message[0]?.toUpperCase()}${message.slice(1)}. Press Enter where drover ui runs, and open its new link.`;
  if (code === 401) return "The API server has refused your login, which may have expired. Log in again, and restart drover ui.";
  if (code === 403) return `You are not allowed to do that: ${message}`;
  return message;
}

async function send(method: string, path: string, body?: unknown, token = secret()): Promise<Response> {
  const response = await fetch(path, {
    method,
    headers: { Authorization: `Bearer ${token}`, "Content-Type": method === "PATCH" ? "application/merge-patch+json" : "application/json" },
    body: body === undefined ? null : JSON.stringify(body),
  }).catch(() => {
    throw new Failure(0, "drover ui cannot be reached. Is it still running?");
  });
  if (response.ok) return response;
  const status: { reason?: string; message?: string } = await response.json().catch(() => ({}));
  throw new Failure(response.status, explain(response.status, status.reason ?? "", status.message ?? response.statusText));
}

export const request = async <T>(method: string, path: string, body?: unknown): Promise<T> => (await send(method, path, body)).json();

export const readText = async (path: string): Promise<string> => (await send("GET", path)).text();

/** Trades the link's token for a session. A link that has been used still opens a browser that has one. */
export async function enter(): Promise<void> {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  let refusal: unknown;
  if (token) {
    history.replaceState(null, "", "#/");
    try {
      localStorage.setItem("session", await (await send("POST", "/session", undefined, token)).json());
    } catch (error) {
      refusal = error;
    }
  }
  Object.assign(site, await request<Site>("GET", "/site").catch((error) => Promise.reject(refusal ?? error)));
}

export function socket(path: string, query: Record<string, string>, protocols: string[] = []): WebSocket {
  return new WebSocket(`ws://${location.host}${path}?${new URLSearchParams({ ...query, session: secret() })}`, protocols);
}

export function pathOf(kind: Kind<Thing>, namespace: string, name = ""): string {
  const group = kind.apiVersion === "v1" ? "/api/v1" : `/apis/${kind.apiVersion}`;
  return [group, namespace && `namespaces/${encodeURIComponent(namespace)}`, kind.resource, encodeURIComponent(name)].filter(Boolean).join("/");
}

export const subresource = (vm: { namespace: string; name: string }, name: string): string =>
  `/apis/subresources.drover.dev/v1alpha1/namespaces/${encodeURIComponent(vm.namespace)}/virtualmachines/${encodeURIComponent(vm.name)}/${name}`;

export interface Draft {
  metadata: { namespace: string; name?: string; generateName?: string };
  spec: object;
}

export const manifestOf = (kind: Kind<Thing>, draft: Draft): object => ({ apiVersion: kind.apiVersion, kind: kind.kind, ...draft });

export const create = <T extends Thing>(kind: Kind<T>, draft: Draft): Promise<T> =>
  request("POST", `${pathOf(kind, draft.metadata.namespace)}?fieldManager=drover`, manifestOf(kind, draft));

/** Like remove, it fails if another object has taken the name of the one that was shown. */
export function patch<T extends Thing>(kind: Kind<T>, thing: T, spec: object, annotations: Record<string, string | null> = {}): Promise<T> {
  const { namespace, name, uid } = thing.metadata;
  return request("PATCH", `${pathOf(kind, namespace, name)}?fieldManager=drover`, { metadata: { uid, annotations }, spec });
}

export const remove = <T extends Thing>(kind: Kind<T>, { metadata }: T): Promise<unknown> =>
  request("DELETE", pathOf(kind, metadata.namespace, metadata.name), { preconditions: { uid: metadata.uid } });

export const messageOf = (error: unknown): string => (error instanceof Error ? error.message : String(error));
