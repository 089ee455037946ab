// The frame round all pages, and the way in.
import { render, type VNode } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { enter, messageOf, site } from "./api";
import { kinds } from "./kinds";
import { useAll } from "./live";
import { Create } from "./pages/create";
import { Images, Networks, SandboxPools, Sets } from "./pages/inventory";
import { Migrate } from "./pages/migrate";
import { MigrationPage, Migrations } from "./pages/migrations";
import { Overview } from "./pages/overview";
import { PlanPage } from "./pages/plan";
import { VMPage } from "./pages/vm";
import { VMs } from "./pages/vms";
import { Heading, Select } from "./parts/common";
import { Dialogs } from "./parts/dialogs";
import { useRoute } from "./route";
import { sentence } from "./words";

const sections = {
  "": "Overview",
  vms: "Virtual machines",
  migrations: "Migrations",
  sets: "Sets",
  images: "Images",
  networks: "Networks",
  pools: "Sandbox pools",
};

function Page({ steps: [section = "", first, second, tab = ""], query }: ReturnType<typeof useRoute>): VNode {
  const name = `${first}/${second}`;
  if (section === "vms") return second ? <VMPage key={name} name={name} tab={tab} /> : first ? <Create /> : <VMs key={`${query}`} query={query} />;
  if (section === "migrations") return second ? <MigrationPage name={name} /> : first ? <Migrate query={query} /> : <Migrations />;
  if (section === "plans") return <PlanPage name={name} />;
  const Plain = new Map(Object.entries({ "": Overview, sets: Sets, images: Images, networks: Networks, pools: SandboxPools })).get(section);
  return Plain ? <Plain /> : <Heading title="There is no such page" />;
}

function Theme(): VNode {
  const [theme, setTheme] = useState(localStorage.getItem("theme") ?? "light dark");
  useEffect(() => {
    localStorage.setItem("theme", theme);
    document.documentElement.style.colorScheme = theme;
  }, [theme]);
  const options = Object.entries({ "light dark": "System", light: "Light", dark: "Dark" });
  return <Select label="Theme" value={theme} options={options} onChange={setTheme} />;
}

function App(): VNode {
  const route = useRoute();
  const { error } = useAll(kinds.vm);
  const main = useRef<HTMLElement>(null);
  const [section, place] = [route.steps[0] === "plans" ? "migrations" : route.steps[0], route.steps.slice(0, 3).join("/")];
  useLayoutEffect(() => main.current?.focus(), [place]);
  return (
    <>
      <aside aria-label="Drover">
        <p class="brand">
          <img src="/assets/icon.svg" alt="" width="26" height="26" /> Drover
        </p>
        <nav aria-label="Sections">
          {Object.entries(sections).map(([path, title]) => (
            <a key={path} href={`#/${path}`} aria-current={path === section ? "page" : undefined}>
              {title}
            </a>
          ))}
        </nav>
        <div class="about">
          <Theme />
          <p class="muted">
            {site.server.replace("https://", "")}
            <br />
            Namespace {site.namespace}
          </p>
        </div>
      </aside>
      <main ref={main} tabIndex={-1}>
        {error && (
          <p role="alert" class="callout bad">
            {sentence(error)} <strong>What is shown may be out of date. Trying again…</strong>
          </p>
        )}
        <Page {...route} />
        <Dialogs />
      </main>
    </>
  );
}

/** The terminal makes style sheets and takes no nonce for them, without which the page's policy refuses them. */
function vouchForStyles(): void {
  const nonce = document.querySelector<HTMLElement>("link[nonce]")?.nonce ?? "";
  const make = document.createElement.bind(document);
  document.createElement = (name: string) => Object.assign(make(name), name === "style" ? { nonce } : {});
}

vouchForStyles();
enter().then(
  () => render(<App />, document.body),
  (error) =>
    render(
      <main class="door">
        <h1>Drover</h1>
        <p role="alert">{messageOf(error)}</p>
      </main>,
      document.body,
    ),
);
