// A VM's life in the console. TestTheConsole runs this with a link, the program, and a directory for a picture of each page if one is wanted.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import axe from "axe-core";
import { hands, launch } from "./browser.mjs";

const [link, program, pictures] = process.argv.slice(2);
const drover = (args, input) => execFileSync(program, args, { input, encoding: "utf8", stdio: "pipe" });
const apply = (kind, name, spec) => drover(["apply", "-f", "-"], JSON.stringify({ apiVersion: "infra.virtrigaud.io/v1beta1", kind, metadata: { name }, spec }));

const browser = await launch();
const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
const faults = [];
page.setDefaultTimeout(90_000);
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on("request", (request) => /^(data:|blob:)/.test(request.url()) || request.url().startsWith(new URL(link).origin) || faults.push(request.url()));

const { sees, press, follow, agree } = hands(page);

async function audit(name) {
  console.log(name);
  await page.evaluate(`window.axe || (() => {${axe.source}})(), null`);
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    const { violations } = await page.evaluate(() => window.axe.run({ preload: false, resultTypes: ["violations"] }));
    faults.push(...violations.map((v) => `${name}, ${colorScheme}: ${v.help}: ${v.nodes[0].html} ${v.nodes[0].failureSummary}`));
    if (pictures) await page.screenshot({ path: `${pictures}/${name}-${colorScheme}.png`, caret: "initial" });
  }
}

async function getIn() {
  await page.goto(link);
  await sees("Healthy");
  const stranger = await browser.newPage();
  await stranger.goto(link);
  await stranger.getByText("This link has been used").waitFor();
  await stranger.close();
}

async function create() {
  drover(["provider", "drain", "next"]);
  await follow("Create a VM");
  await page.getByLabel("Name").fill("web");
  await sees("imageRef");
  assert.deepEqual(await page.getByLabel("Image").getByRole("option").allInnerTexts(), ["tiny"]);
  await page.getByLabel("Data disk").fill("99999999");
  await page.locator(".callout.bad").waitFor();
  await page.getByLabel("Data disk").fill("1");
  await sees("The Provider accepts this VM");
  await page.getByRole("combobox", { name: "Provider" }).first().selectOption("default/next");
  await sees("No host fits");
  drover(["provider", "drain", "next", "--undo"]);
  await page.getByRole("combobox", { name: "Provider" }).first().selectOption("default/local");
  await sees("The Provider accepts this VM");
  assert.match(drover(["validate", "-f", "-"], await page.locator("pre").innerText()), /1 valid/);
  await audit("create");
  await page.getByLabel("Name").press("Enter");
  await sees("its guest answers");
  await page.waitForFunction(() => [...document.querySelectorAll("polyline")].filter((line) => line.points.length > 2).length === 6);
}

async function typeAndRestore() {
  await follow("Console");
  await sees("Press Enter for a prompt");
  await page.keyboard.type("\necho $((6 * 7))-typed | tee /root/note; sync\n");
  await sees("42-typed");
  await audit("console");
  await follow("Screen");
  await page.waitForFunction(() => document.querySelector(".stream canvas")?.width >= 640);
  await audit("screen");

  await follow("Snapshots");
  await page.getByLabel("Snapshot name").fill("noted");
  await press("Take snapshot");
  await sees("The VM builds on this");
  drover(["exec", "web", "--", "sh", "-c", "echo later >/root/note; sync"]);
  await press("Restore");
  await audit("question");
  await agree(/All that web has written since noted/, "Restore");
  await sees("The VM is back at noted");
  await audit("snapshots");
  assert.equal(drover(["exec", "web", "--", "cat", "/root/note"]), "42-typed\n");
}

async function migrate() {
  await press("Migrate");
  await page.getByLabel("Mode").selectOption("Warm");
  await audit("migrate");
  await press("Run preflight");
  await sees("default network");
  await press("Start migration");
  await page.getByRole("cell", { name: "1", exact: true }).waitFor();
  await press("Cut over");
  await sees(/^Moved$/);
  await sees("They match");
  await audit("migration");
  assert.equal(drover(["exec", "web-next", "--", "cat", "/root/note"]), "42-typed\n");
  await press("Roll back");
  await agree(/web-next is destroyed/, "Roll back");
  await sees(/^Rolled back$/);
  await press("Remove");

  await follow("Plan a move");
  await press("Run preflight");
  await press("Start plan");
  await page
    .getByRole("cell", { name: /^Staged/ })
    .first()
    .waitFor();
  await audit("plan");
  await follow("Migrations");
  await audit("migrations");
  await page.getByRole("link", { name: "local-to-next" }).click();
  await press("Remove");
  await agree(/thrown away/, "Remove");
  await sees("There are no plans");
}

async function lookRound() {
  const markup = "<img src=x onerror=alert(1)>";
  const vm = { classRef: { name: "tiny" }, imageRef: { name: "tiny" }, providerRef: { name: "local" }, powerState: "Off" };
  apply("VirtualMachine", "broken", { ...vm, resources: { memoryMiB: 1000000 }, powerState: "On", tags: [markup] });
  apply("VMNetworkAttachment", "lan", { network: { type: "nat" } });
  apply("VMSet", "workers", { replicas: 2, selector: { matchLabels: { a: "b" } }, template: { metadata: { labels: { a: "b" } }, spec: vm } });
  for (const [name, title, text] of [
    ["sets", "Sets", "2 of 2"],
    ["images", "Images", "builtin"],
    ["networks", "Networks", "nat"],
    ["pools", "Sandbox pools", "There are no pools"],
    ["overview", "Overview", "give it less"],
    ["vms", "Virtual machines", markup],
  ]) {
    await follow(title);
    await sees(text);
    await audit(name);
  }
  assert.equal(await page.locator("main img").count(), 0);
  await follow("web");
  await sees("its guest answers");
  await page.waitForFunction((least) => document.querySelector("polyline")?.points.length > least, pictures ? 8 : 0);
  await audit("vm");
  await follow("YAML");
  await sees("kind: VirtualMachine");
  await audit("yaml");
}

async function loseTheServerAndDelete() {
  await follow("Virtual machines");
  drover(["down"]);
  await sees("The API server cannot be reached");
  drover(["up", "--detach", "--restrict-network"]);
  await page.getByRole("alert").waitFor({ state: "detached" });
  await page.getByLabel("Select all").check();
  await page.getByLabel("Search").fill("default/web");
  await page.getByRole("link", { name: "web-next" }).waitFor({ state: "detached" });
  await press("Delete");
  await agree(/The disks and snapshots of web are destroyed/, "Delete");
  await sees("No VM matches");
  assert.match(drover(["list"]), /^broken .*\nworkers-0 /m);
}

try {
  for (const step of [getIn, create, typeAndRestore, migrate, lookRound, loseTheServerAndDelete]) await step();
  assert.deepEqual(faults, []);
} catch (error) {
  console.log(faults, await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
