// The parts of the API's objects that the console reads.

export interface Ref {
  name: string;
  namespace?: string;
}

export interface Condition {
  type: string;
  status: string;
  reason: string;
  message: string;
}

export interface Thing<Spec = object, Status = object> {
  metadata: {
    name: string;
    namespace: string;
    uid: string;
    resourceVersion: string;
    creationTimestamp: string;
    deletionTimestamp?: string;
    labels?: Record<string, string>;
    annotations?: Record<string, string>;
    ownerReferences?: { kind: string; name: string }[];
    managedFields?: unknown;
  };
  spec: Spec;
  status?: Partial<Status & { message: string; conditions: Condition[] }>;
}

export type VM = Thing<
  {
    providerRef?: Ref;
    classRef?: Ref;
    imageRef?: Ref;
    powerState?: string;
    deletionPolicy?: string;
    tags?: string[];
    bootDisk?: { sizeGiB?: number; type?: string };
    disks?: { name: string; sizeGiB: number; type?: string; claimRef?: Ref }[];
    networks?: { name: string; networkRef?: Ref; ipAddress?: string; ports?: { hostPort: number; guestPort: number }[] }[];
  },
  {
    id: string;
    hostedBy: string;
    powerState: string;
    bootID: string;
    ips: string[];
    currentSnapshot: string;
    lastRevertRequest: string;
    placement: { host?: string; datastore?: string };
    currentResources: { cpu?: number; memoryMiB?: number };
  }
>;

export interface Share {
  total?: number;
  used?: number;
  usagePercent?: number;
}

export type Provider = Thing<{ type: string }, { version: string; capabilities: string[]; resourceUsage: { cpu?: Share; memory?: Share; storage?: Share } }>;

export interface Finding {
  severity: string;
  cause: string;
  message: string;
  vms?: string[];
}

export type Migration = Thing<
  { source: { vmRef: Ref }; target: Ref & { providerRef: Ref }; options?: { mode?: string; preflightOnly?: boolean } },
  {
    findings: Finding[];
    transport: string;
    startTime: string;
    commitTime: string;
    completionTime: string;
    downtime: string;
    rounds: { number: number; bytes: number; duration: string }[];
    progress: { percentage?: number; totalBytes?: number; transferRate?: number; eta?: string };
    validationResults: { checksumMatch?: boolean };
  }
>;

export interface Stage {
  name: string;
  phase: string;
  bytes?: number;
  message?: string;
}

export type Plan = Thing<
  { from: string; to: Ref; started?: boolean; paused?: boolean; waves: { name: string; vms: string[] }[] },
  { findings: Finding[]; waves: (Stage & { estimate?: string })[]; vms: (Stage & { percentage?: number })[] }
>;

export type Snapshot = Thing<{ vmRef: Ref; schedule?: object }, { snapshotID: string; parent: Ref; consistency: string }>;

export type Image = Thing<{ source: Record<string, { url?: string }> }, { size: string; availableOn: string[]; importProgress: { percentage?: number } }>;
export type Class = Thing<{ cpu: number; memory: string; diskDefaults?: { size?: string } }>;
export type Network = Thing<{ network: { type?: string; vlan?: number } }, { subnets: string[]; connectedVMs: number }>;
export type VMSet = Thing<{ replicas?: number }, { readyReplicas: number; updatedReplicas: number }>;
export type AddressPool = Thing<{ subnets: { cidr: string }[] }, { allocated: number; free: number }>;
export type SandboxPool = Thing<{ replicas?: number; sandboxTemplateRef: Ref }, { readyReplicas: number }>;

export type Event = Thing & { type: string; reason: string; message: string; eventTime?: string; lastTimestamp?: string };

/** A kind of objects T. Those of a shared kind in the home namespace are open to all. */
export interface Kind<T extends Thing> {
  apiVersion: string;
  kind: string;
  resource: string;
  shared: boolean;
  /** Never set: it only carries the type. */
  of?: T;
}

const infra = "infra.virtrigaud.io/v1beta1";
const drover = "drover.dev/v1alpha1";

function kind<T extends Thing>(apiVersion: string, name: string, shared = false): Kind<T> {
  return { apiVersion, kind: name, resource: name.toLowerCase() + (name.endsWith("s") ? "es" : "s"), shared };
}

export const kinds = {
  vm: kind<VM>(infra, "VirtualMachine"),
  provider: kind<Provider>(infra, "Provider", true),
  image: kind<Image>(infra, "VMImage", true),
  class: kind<Class>(infra, "VMClass", true),
  network: kind<Network>(infra, "VMNetworkAttachment", true),
  set: kind<VMSet>(infra, "VMSet"),
  snapshot: kind<Snapshot>(infra, "VMSnapshot"),
  clone: kind<Thing>(infra, "VMClone"),
  migration: kind<Migration>(infra, "VMMigration"),
  plan: kind<Plan>(drover, "MigrationPlan"),
  addressPool: kind<AddressPool>(drover, "IPPool"),
  sandboxPool: kind<SandboxPool>("extensions.agents.x-k8s.io/v1beta1", "SandboxWarmPool"),
  event: kind<Event>("v1", "Event"),
};

export const keyOf = (thing: Thing): string => `${thing.metadata.namespace}/${thing.metadata.name}`;

export const conditionOf = (thing: Thing, type: string): Condition | undefined => thing.status?.conditions?.find((c) => c.type === type);

export const holds = (thing: Thing, type: string): boolean => conditionOf(thing, type)?.status === "True";

/** How an object in a namespace names another. */
export const refTo = (thing: Thing, from: string): Ref =>
  thing.metadata.namespace === from ? { name: thing.metadata.name } : { name: thing.metadata.name, namespace: thing.metadata.namespace };
