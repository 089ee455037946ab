// Starts the machine's Chromium, which can reach nothing but loopback.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const launch = () =>
  chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
  });

/** What a person does on a page. */
export const hands = (page) => ({
  sees: (text) => page.getByText(text).first().waitFor(),
  press: (name) => page.getByRole("button", { name, exact: true }).first().click(),
  follow: (name) => page.getByRole("link", { name, exact: true }).first().click(),
  async agree(loss, verb) {
    assert.match(await page.getByRole("dialog").innerText(), loss);
    await page.getByRole("dialog").getByRole("button", { name: verb }).click();
  },
});
