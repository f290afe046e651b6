// Builds the npm package into lib/: the addon, the WASM module, and the TypeScript as both kinds of
// module. `npm install` runs this when the package comes from a git URL.

import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { gzipSync } from "node:zlib";
import { buildSync } from "esbuild";
import { buildAddon, buildWasm } from "./cargo.mjs";
import { shrink } from "./shrink-wasm.mjs";

const require = createRequire(import.meta.url);
const GENERATED = "bindings-wasm/generated";
const BUNDLE_BUDGET = 35_000;

function write(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
}

function compile(format, ...flags) {
  const tsc = join(dirname(require.resolve("typescript/package.json")), "bin/tsc");
  const args = [tsc, "--declaration", "--outDir", `lib/${format}`, ...flags];
  execFileSync(process.execPath, args, { stdio: "inherit" });
  const entryPoints = [`${GENERATED}/inline.js`];
  const outdir = `lib/${format}/${GENERATED}`;
  buildSync({ entryPoints, format, outdir, logLevel: "error" });
}

/** On Node, `import` and `require` must reach one copy of the code, or named tables would split. */
function wrapForImport(name) {
  const path = `cjs/bindings-node/js/node/${name}.js`;
  const names = Object.keys(require(`../lib/${path}`)).join(", ");
  write(`lib/${name}.mjs`, `import api from "./${path}";\nexport const { ${names} } = api;\n`);
  write(`lib/${name}.d.mts`, `export * from "./${path}";\n`);
}

/** What `bindings-wasm/js/inline.ts` reads. */
function spell(bytes) {
  const spelt = (byte) => `${byte >> 6 || ""}${String.fromCharCode(63 + (byte & 63))}`;
  return Array.from(bytes, spelt).join("");
}

function checkBundleSize() {
  const contents = 'export { Locks } from "./lib/esm/bindings-wasm/js/browser/index.js";';
  const stdin = { contents, resolveDir: "." };
  const { outputFiles } = buildSync({
    stdin,
    bundle: true,
    minify: true,
    format: "esm",
    write: false,
  });
  const size = gzipSync(outputFiles[0].contents, { level: 9 }).length;
  console.log(`Browser bundle of Locks, WASM included: ${size} bytes gzipped`);
  if (size > BUNDLE_BUDGET)
    throw new Error(`the bundle is over its budget of ${BUNDLE_BUDGET} bytes`);
}

const addon = buildAddon();
buildWasm(GENERATED);
rmSync("lib", { recursive: true, force: true });

const wasm = shrink(readFileSync(`${GENERATED}/keylatch_bg.wasm`));
write(`${GENERATED}/inline.js`, `export const text = ${JSON.stringify(spell(wasm))};\n`);
write(`${GENERATED}/inline.d.ts`, "export declare const text: string;\n");

compile("esm");
write("lib/esm/package.json", '{ "type": "module", "sideEffects": false }\n');
write(`lib/esm/${GENERATED}/keylatch.wasm`, wasm);
rmSync("lib/esm/bindings-node/js/node", { recursive: true });

compile("cjs", "--module", "commonjs");
for (const only of ["browser", "edge", "workerd"]) {
  rmSync(`lib/cjs/bindings-wasm/js/${only}`, { recursive: true });
}

const musl = process.platform === "linux" && !process.report.getReport().header.glibcVersionRuntime;
cpSync(addon, `lib/addons/${process.platform}-${process.arch}${musl ? "-musl" : ""}.node`);
for (const name of ["index", "wasm", "web-locks", "cdktf"]) wrapForImport(name);
for (const name of ["keylatch", "keylatch-terraform"]) {
  const call = `require("../cjs/bindings-node/js/node/command.js").runCommand("${name}");`;
  write(`lib/bin/${name}.js`, `#!/usr/bin/env node\n${call}\n`);
  chmodSync(`lib/bin/${name}.js`, 0o755);
}
checkBundleSize();
