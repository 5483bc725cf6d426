// Usage: node build.mjs OUTPUT.c DEPFILE
// Bundles the console, and writes its files as the C table that src/api/console serves.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { argv } from "node:process";
import { fileURLToPath } from "node:url";

import { build } from "esbuild";

const folder = fileURLToPath(new URL(".", import.meta.url));
const [output, depfile] = argv.slice(2);
const plainFiles = ["index.html", "frame.html", "icon.svg"].map((name) => join(folder, name));

const bundle = await build({
  absWorkingDir: folder,
  entryPoints: { console: "src/main.tsx" },
  outdir: "out",
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  legalComments: "none",
  metafile: true,
  write: false,
});
const inputs = Object.keys(bundle.metafile.inputs);

function licenses() {
  const packages = inputs.map((path) => /.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0]);
  const notices = [...new Set(packages.filter(Boolean))].sort().map((path) => {
    const home = resolve(folder, path);
    const file = readdirSync(home).find((name) => /^licen[cs]e/i.test(name));
    return `${path.split("node_modules/").pop()}\n\n${readFileSync(join(home, file), "utf8")}`;
  });
  return Buffer.from(notices.join(`\n${"-".repeat(80)}\n`));
}

function literal(bytes) {
  const octal = (character) => `\\${character.charCodeAt(0).toString(8).padStart(3, "0")}`;
  const text = Buffer.from(bytes).toString("latin1");
  return `"${text.replace(/[^ -~]|["?\\]/g, octal)}"`;
}

const files = [
  ...bundle.outputFiles.map(({ path, contents }) => [basename(path), contents]),
  ...plainFiles.map((path) => [basename(path), readFileSync(path)]),
  ["licenses.txt", licenses()],
];
const rows = files.map(([name, bytes]) => `{"${name}", {${literal(bytes)}, ${bytes.length}}},\n`);
writeFileSync(
  output,
  `#include "api/console/files.h"\nconst struct console_file console_files[] = {\n${rows.join("")}{0}};\n`,
);
const sources = [...inputs.map((path) => resolve(folder, path)), ...plainFiles];
writeFileSync(
  depfile,
  `${output}: ${sources.map((path) => path.replaceAll(" ", "\\ ")).join(" ")}\n`,
);
