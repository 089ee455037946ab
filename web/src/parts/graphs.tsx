// A VM's load, from when its page was opened.
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Failure, messageOf, request, subresource } from "../api";
import type { VM } from "../kinds";
import { bytes, sentence } from "../words";
import { Empty } from "./common";

type Usage = Partial<Record<"cpus" | "memoryBytes" | "read" | "written" | "received" | "sent", number>>;

const kept = 60;
const pause = 1000;

interface Chart {
  title: string;
  samples: Usage[];
  lines: [name: string, key: keyof Usage][];
  /** The least top of its scale. */
  scale: number;
  say: (value: number) => string;
}

function Graph({ title, samples, lines, scale, say }: Chart): VNode {
  const top = Math.max(scale, ...samples.flatMap((sample) => lines.map(([, key]) => sample[key] ?? 0)));
  const step = 100 / Math.max(samples.length - 1, 9);
  const points = (key: keyof Usage) =>
    samples.flatMap((sample, i) => (sample[key] === undefined ? [] : `${100 - (samples.length - 1 - i) * step},${39 - (38 * sample[key]) / top}`)).join(" ");
  return (
    <section class="card graph">
      <h2>{title}</h2>
      <p>
        {lines.map(([name, key], i) => {
          const now = samples.at(-1)?.[key];
          return (
            <span key={key} class={`line${i}`}>
              <strong>{now === undefined ? "–" : say(now)}</strong> {name}
            </span>
          );
        })}
      </p>
      <svg viewBox="0 0 100 40" preserveAspectRatio="none" role="img" aria-label={`${title} over the last minutes, on a scale up to ${say(top)}`}>
        {lines.map(([, key], i) => (
          <polyline key={key} class={`line${i}`} points={points(key)} />
        ))}
      </svg>
    </section>
  );
}

export function Graphs({ vm }: { vm: VM }): VNode {
  const [samples, setSamples] = useState<Usage[]>([]);
  const [failure, setFailure] = useState("");
  const path = subresource(vm.metadata, "usage");
  useEffect(() => {
    let shown = true;
    void (async () => {
      while (shown) {
        try {
          const sample = document.hidden ? undefined : await request<Usage>("GET", path);
          setSamples((earlier) => (sample ? [...earlier.slice(1 - kept), sample] : earlier));
          setFailure("");
        } catch (error) {
          setFailure(messageOf(error));
          shown &&= !(error instanceof Failure && [400, 403].includes(error.code));
        }
        await new Promise((wake) => setTimeout(wake, pause));
      }
    })();
    return () => {
      shown = false;
    };
  }, [path]);
  if (failure) return <Empty>{sentence(failure)}</Empty>;
  const { cpu = 1, memoryMiB = 1 } = vm.status?.currentResources ?? {};
  const rate = { samples, scale: 64 << 10, say: (value: number) => `${bytes(value)}/s` };
  const disk: Chart["lines"] = [
    ["read", "read"],
    ["written", "written"],
  ];
  const network: Chart["lines"] = [
    ["in", "received"],
    ["out", "sent"],
  ];
  return (
    <div class="grid graphs">
      <Graph
        title="CPU"
        samples={samples}
        lines={[["of its CPUs", "cpus"]]}
        scale={cpu}
        say={(value) => `${Math.min(100, Math.round((100 * value) / cpu))}%`}
      />
      <Graph title="Memory" samples={samples} lines={[["on its host", "memoryBytes"]]} scale={memoryMiB * 2 ** 20} say={bytes} />
      <Graph title="Disk" lines={disk} {...rate} />
      <Graph title="Network" lines={network} {...rate} />
    </div>
  );
}
