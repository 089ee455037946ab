// For TestManyVMsInTheConsole: prints the seconds until the table has all VMs, and the most rows in the document, from top to bottom.
import { launch } from "./browser.mjs";

const [link, count, last] = process.argv.slice(2);
const browser = await launch();
try {
  const page = await browser.newPage();
  const began = performance.now();
  await page.goto(link);
  await page.getByRole("link", { name: "Virtual machines" }).click();
  // This looks at every frame, where a locator would soon look only twice a second.
  await page.waitForFunction(
    (text) => [...document.querySelectorAll("span")].some((span) => span.textContent === text),
    `${Number(count).toLocaleString("en")} VMs`,
  );
  const [seconds, atTop] = [(performance.now() - began) / 1000, await page.locator("tr").count()];
  await page.locator(".window").evaluate((table) => table.scrollTo(0, table.scrollHeight));
  await page.getByRole("link", { name: last }).waitFor();
  console.log(seconds, Math.max(atTop, await page.locator("tr").count()));
} finally {
  await browser.close();
}
