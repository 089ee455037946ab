// Powers the stopped VMs one and two together, and moves them in a wave and back. The VM other must be left alone.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { hands, launch } from "./browser.mjs";

const [link, program] = process.argv.slice(2);
const drover = (...args) => execFileSync(program, args, { encoding: "utf8", stdio: "pipe" });
const boots = () => JSON.parse(drover("list", "-o", "json")).items.flatMap((vm) => (vm.metadata.name === "other" ? [] : [vm.status.bootID]));

const browser = await launch();
const page = await browser.newPage();
page.setDefaultTimeout(180_000);
const { sees, press, follow, agree } = hands(page);
const bothAre = (state) => page.getByRole("cell", { name: state }).nth(1).waitFor();

async function forBoth(verb) {
  await follow("Virtual machines");
  for (const name of ["one", "two"]) await page.getByLabel(`Select ${name}`).check();
  await press(verb);
}

async function power() {
  const stopped = () => page.getByRole("cell", { name: "Stopped" }).nth(2).waitFor();
  const answering = () => ["one", "two"].map((name) => drover("exec", name, "--", "true"));
  await forBoth("Start");
  await bothAre("Running");
  answering();
  const first = boots();
  await forBoth("Restart");
  for (const end = Date.now() + 180_000; boots().some((boot) => !boot || first.includes(boot)); await page.waitForTimeout(200)) {
    assert(Date.now() < end, "the VMs have not restarted");
  }
  await bothAre("Running");
  answering();
  await forBoth("Shut down");
  await stopped();
  await forBoth("Start");
  await bothAre("Running");
  await forBoth("Power off");
  await agree(/What one, two ha.* not yet written/, "Power off");
  await stopped();
}

async function moveAndReturn() {
  await forBoth("Migrate");
  await press("Run preflight");
  await press("Start plan");
  await bothAre(/^Staged$/);
  await press("Rehearse");
  await bothAre(/^Staged\s*\S/);
  await press("Cut over");
  await bothAre(/^Moved/);
  assert.match(drover("list"), /^one-next .*^two-next /ms);
  await press("Roll back");
  await agree(/The targets of one, two are destroyed/, "Roll back");
  await sees(/^Rolled back$/);
  assert.doesNotMatch(drover("list"), /-next /);
}

try {
  await page.goto(link);
  await power();
  await moveAndReturn();
} catch (error) {
  console.log(await page.locator("body").innerText());
  throw error;
} finally {
  await browser.close();
}
