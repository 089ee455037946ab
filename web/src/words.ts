// Numbers and states in plain words.
import { conditionOf, holds, type Thing, type VM } from "./kinds";

export type Tone = "good" | "busy" | "bad" | "idle";

export interface State {
  word: string;
  tone: Tone;
  /** Empty if the word says it all. */
  why: string;
}

export function bytes(count: number | undefined): string {
  if (count === undefined) return "–";
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), 5);
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 10 && power > 0 ? 1 : 0))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]}`;
}

export function age(time: string): string {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 1) return "just now";
  if (minutes < 120) return `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

export const count = (n: number, noun: string): string => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

/** A field's path or a name at its start stays as it is. */
export const sentence = (text: string): string => text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());

export const spaced = (word: string): string => word.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);

/** The first few of some names. */
export const some = (names: string[]): string => names.slice(0, 8).join(", ") + (names.length > 8 ? ` and ${names.length - 8} more` : "");

const calm = ["Waiting", "ShuttingDown"];

export function stateOf(thing: Thing): State {
  const ready = conditionOf(thing, "Ready");
  if (thing.metadata.deletionTimestamp) return { word: "Deleting", tone: "busy", why: ready?.status === "False" ? ready.message : "" };
  if (!ready) return { word: "Pending", tone: "busy", why: "" };
  if (ready.status === "True") return { word: "Ready", tone: "good", why: "" };
  if (["RolledBack", "Observed", "PreflightPassed"].includes(ready.reason)) return { word: spaced(ready.reason), tone: "idle", why: ready.message };
  return { word: spaced(ready.reason), tone: calm.includes(ready.reason) ? "busy" : "bad", why: ready.message };
}

export function stateOfVM(vm: VM): State {
  const state = stateOf(vm);
  if (state.tone !== "good") return state;
  if (holds(vm, "Fenced")) return { word: "Fenced", tone: "idle", why: conditionOf(vm, "Fenced")?.message ?? "" };
  return vm.status?.powerState === "On" ? { ...state, word: "Running" } : { word: "Stopped", tone: "idle", why: "" };
}

export function stateOfPhase(phase: string, why = ""): State {
  const tones: Record<string, Tone> = { Moved: "good", Staged: "good", Blocked: "bad", Failed: "bad", Pending: "idle", RolledBack: "idle" };
  return { word: spaced(phase), tone: tones[phase] ?? "busy", why };
}

export const providerOf = (vm: VM): string => vm.status?.hostedBy?.split("/")[1] ?? vm.spec.providerRef?.name ?? "";

export function sizeOf(vm: VM): string {
  const { cpu, memoryMiB } = vm.status?.currentResources ?? {};
  return cpu && memoryMiB ? `${count(cpu, "CPU")}, ${bytes(memoryMiB * 2 ** 20)}` : "";
}
