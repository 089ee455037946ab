// Writes the console to where package ui embeds it from. The page comes last, as make goes by its time.
import { copyFileSync, rmSync } from "node:fs";
import { build } from "esbuild";

const out = "../internal/ui/dist";
rmSync(`${out}/assets`, { recursive: true, force: true });
await build({
  entryPoints: ["src/main.tsx", "src/style.css", "src/icon.svg"],
  outdir: `${out}/assets`,
  loader: { ".svg": "copy" },
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  target: "es2023",
  legalComments: "linked",
});
copyFileSync("src/index.html", `${out}/index.html`);
