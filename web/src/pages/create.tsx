// The form for a new VM. It offers what the Provider can use, and then asks the Provider's driver.
import type { VNode } from "preact";
import { useEffect, useState } from "preact/hooks";
import { create, type Draft, Failure, manifestOf, messageOf, request, site, subresource } from "../api";
import { type Image, keyOf, kinds, type Network, type Provider, refTo, type Thing } from "../kinds";
import { useAll } from "../live";
import { Card, Heading, Loaded, nameOf, Select, Yaml } from "../parts/common";
import { attempt } from "../parts/dialogs";
import { go, linkTo } from "../route";
import { count, sentence } from "../words";

/** The Providers that read each hypervisor's own section of an image or a network. */
const readers: Record<string, string[]> = {
  vsphere: ["vsphere"],
  proxmox: ["proxmox"],
  kubevirt: ["kubevirt"],
  dataVolume: ["kubevirt"],
  libvirt: ["libvirt", "qemu", "firecracker"],
};

function suitsImage(type: string, { spec }: Image): boolean {
  const sources = Object.entries(spec.source).filter(([name]) => name !== "checksum" && name !== "format");
  return sources.some(([name]) => readers[name]?.includes(type) ?? true);
}

function suitsNetwork(type: string, { spec }: Network): boolean {
  const sections = Object.keys(spec.network).filter((name) => name in readers);
  return sections.length > 0 ? sections.some((name) => readers[name]?.includes(type)) : (readers.libvirt?.includes(type) ?? false);
}

interface Verdict {
  tone: string;
  text: string;
}

interface Ranking {
  best: { host?: string }[] | null;
  ruledOut?: { reason: string }[];
}

const typingPause = 300;

function useVerdict(draft: Draft | undefined): Verdict | undefined {
  const [verdict, setVerdict] = useState<Verdict>();
  const question = draft && JSON.stringify(manifestOf(kinds.vm, draft));
  useEffect(() => {
    setVerdict(undefined);
    if (!question) return;
    let wanted = true;
    const vm = JSON.parse(question);
    const timer = setTimeout(async () => {
      const answer = await request<Ranking>("POST", subresource(vm.metadata, "ranking"), { objects: [vm], top: 1 }).then(
        ({ best, ruledOut = [] }): Verdict =>
          best?.[0]
            ? { tone: "good", text: `The Provider accepts this VM${best[0].host ? `, on the host ${best[0].host}` : ""}.` }
            : { tone: "bad", text: `No host fits: ${ruledOut.map((o) => o.reason).join("; ")}` },
        (error): Verdict => ({ tone: error instanceof Failure && error.code >= 500 ? "busy" : "bad", text: sentence(messageOf(error)) }),
      );
      if (wanted) setVerdict(answer);
    }, typingPause);
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [question]);
  return verdict;
}

const blank = { name: "", provider: "", image: "", class: "", network: "", boot: "", data: "", hostPort: "", guestPort: "", userData: "" };

export function Create(): VNode {
  const [form, setForm] = useState(blank);
  const [live, vms] = [useAll(kinds.provider), useAll(kinds.vm)];
  const { namespace } = site;
  const near = <T extends Thing>(things: T[]) => things.filter((thing) => [namespace, site.home].includes(thing.metadata.namespace));
  const pick = <T extends Thing>(things: T[], key: string, usual = "") =>
    things.find((thing) => keyOf(thing) === key) ?? things.find((thing) => thing.metadata.name === usual) ?? things[0];
  const providers = near(live.items);
  const provider: Provider | undefined = pick(providers, form.provider, "local");
  const type = provider?.spec.type ?? "";
  const images = near(useAll(kinds.image).items).filter((image) => suitsImage(type, image));
  const networks = near(useAll(kinds.network).items).filter((network) => suitsNetwork(type, network));
  const classes = near(useAll(kinds.class).items);
  const image = pick(images, form.image, "tiny");
  const size = pick(classes, form.class, image?.metadata.name === "tiny" ? "tiny" : "small");
  const network = networks.find((other) => keyOf(other) === form.network);
  const hasPorts = type === "qemu";
  const ports = hasPorts && form.hostPort && form.guestPort ? [{ hostPort: +form.hostPort, guestPort: +form.guestPort }] : undefined;
  const draft: Draft = {
    metadata: { name: form.name || "NAME", namespace },
    spec: {
      providerRef: provider && refTo(provider, namespace),
      imageRef: image && refTo(image, namespace),
      classRef: size && refTo(size, namespace),
      bootDisk: form.boot ? { sizeGiB: +form.boot } : undefined,
      disks: form.data ? [{ name: "data", sizeGiB: +form.data }] : undefined,
      networks: network || ports ? [{ name: "default", networkRef: network && refTo(network, namespace), ports }] : undefined,
      userData: form.userData ? { cloudInit: { inline: form.userData } } : undefined,
    },
  };
  const taken = vms.items.some((vm) => keyOf(vm) === `${namespace}/${form.name}`);
  const answer = useVerdict(form.name && !taken ? draft : undefined);
  const verdict = taken ? { tone: "bad", text: `There already is a VM ${form.name}.` } : answer;

  const set = (field: keyof typeof blank) => (value: string) => setForm((old) => ({ ...old, [field]: value }));
  const bound = (field: keyof typeof blank) => ({
    value: form[field],
    onInput: (event: { currentTarget: { value: string } }) => set(field)(event.currentTarget.value),
  });
  const number = (label: string, field: keyof typeof blank, placeholder: string, required = false) => (
    <label>
      <span>{label}</span>
      <input type="number" min={1} required={required} placeholder={placeholder} {...bound(field)} />
    </label>
  );
  const choose = <T extends Thing>(label: string, field: keyof typeof blank, things: T[], now: T | undefined, say: (thing: T) => string) => (
    <Select label={label} value={now ? keyOf(now) : ""} options={things.map((thing) => [keyOf(thing), say(thing)])} onChange={set(field)} />
  );
  const submit = (event: Event) => {
    event.preventDefault();
    void attempt(async () => go(linkTo("vms", await create(kinds.vm, draft))));
  };
  return (
    <>
      <Heading title="Create a VM" />
      <Loaded live={{ ...live, items: providers }} empty="There is no Provider to create it on. Add one with: drover provider add NAME">
        <div class="grid wide">
          <form class="card fields" onSubmit={submit}>
            <label>
              <span>Name</span>
              <input required pattern="[a-z0-9]([a-z0-9.\-]*[a-z0-9])?" title="Lower-case letters, digits, hyphens and dots" {...bound("name")} />
            </label>
            {choose("Provider", "provider", providers, provider, (p) => `${nameOf(p)} (${p.spec.type})`)}
            {choose("Image", "image", images, image, nameOf)}
            {choose("Size", "class", classes, size, (c) => `${nameOf(c)}: ${count(c.spec.cpu, "CPU")}, ${c.spec.memory}`)}
            {number("Boot disk in GiB", "boot", "The class's")}
            {number("Data disk in GiB", "data", "None")}
            <div class="whole">
              <Select
                label="Network"
                value={network ? form.network : ""}
                options={[["", "The Provider's default"], ...networks.map((n): [string, string] => [keyOf(n), nameOf(n)])]}
                onChange={set("network")}
              />
            </div>
            {hasPorts && number("Forward the host's port", "hostPort", "None", !!form.guestPort)}
            {hasPorts && number("To the guest's port", "guestPort", "None", !!form.hostPort)}
            <label class="whole">
              <span>cloud-init user data</span>
              <textarea rows={5} spellcheck={false} placeholder="#cloud-config" {...bound("userData")} />
            </label>
            <div class="whole" role="status">
              {verdict && <p class={`callout ${verdict.tone}`}>{verdict.text}</p>}
            </div>
            <div class="whole">
              <button type="submit" class="solid" disabled={verdict?.tone === "bad"}>
                Create
              </button>
            </div>
          </form>
          <Card title="Its manifest, for Git">
            <Yaml of={manifestOf(kinds.vm, draft)} />
          </Card>
        </div>
      </Loaded>
    </>
  );
}
