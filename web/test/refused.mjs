// For TestTheConsole: tries to delete a VM, and expects to be told why not.
import { launch } from "./browser.mjs";

const [link, vm, why] = process.argv.slice(2);
const browser = await launch();
try {
  const page = await browser.newPage();
  await page.goto(link);
  await page.getByRole("link", { name: "Virtual machines" }).click();
  if (vm) {
    await page.getByLabel(`Select ${vm}`).check();
    await page.getByRole("button", { name: "Delete" }).click();
    await page.getByRole("dialog").getByRole("button", { name: "Delete" }).click();
  }
  await page.getByText(why).first().waitFor();
} finally {
  await browser.close();
}
