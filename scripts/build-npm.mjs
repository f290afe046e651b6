// Builds the npm package into lib/: the addon and the executable for this platform, the WASM module,
// and the bundles. `npm install` runs this when the package comes from a git URL.

import { execFileSync } from "node:child_process";
import { chmodSync, cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname } from "node:path";
import { deflateRawSync } from "node:zlib";
import { bundleCommonJs, bundleModules, checkBrowserSize, emitTypes } from "./bundle.mjs";
import { buildAddon, buildExecutable, buildWasm } from "./cargo.mjs";

const require = createRequire(import.meta.url);
const GENERATED = "bindings-wasm/generated";

/** In slots of 8 bytes. The deepest call into the WASM module needs less. */
const SPARE_STACK = 1024;

function write(path, content) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, content);
}

function generateWasm() {
  buildWasm(GENERATED);
  const output = `${GENERATED}/keylatch.wasm`;
  const args = [
    require.resolve("binaryen/bin/wasm-opt"),
    "-O3",
    "--converge",
    "--strip-debug",
    "--strip-target-features",
  ];
  execFileSync(process.execPath, [...args, `${GENERATED}/keylatch_bg.wasm`, "-o", output], {
    stdio: "inherit",
  });
  const deflated = deflateRawSync(readFileSync(output), { level: 9, memLevel: 9 }).toString(
    "base64",
  );
  write(`${GENERATED}/inline.ts`, `export const deflated: string = "${deflated}";\n`);
  return output;
}

/**
 * A stack overflow inside WASM skips its clean-up, and leaves the engine broken. So each way in first
 * calls a function with a large frame, which overflows while that is still harmless.
 */
function generateStackCheck() {
  const call = `state.never(${Array(SPARE_STACK).fill(0)})`;
  const state = "export const state: { never?: (...slots: number[]) => void } = {};";
  write(
    "js/generated/stack.ts",
    `${state}\nexport function requireStack(): void { if (state.never) ${call}; }\n`,
  );
}

/** On Node, `import` and `require` must reach one copy of the code, or named tables would split. */
function wrapForImport(name) {
  const names = Object.keys(require(`../lib/cjs/${name}.js`)).join(", ");
  write(
    `lib/${name}.mjs`,
    `import api from "./cjs/${name}.js";\nexport const { ${names} } = api;\n`,
  );
  const types = `types/bindings-node/js/${name}.js`;
  write(`lib/${name}.d.mts`, `export * from "./${types}";\n`);
  write(`lib/cjs/${name}.d.ts`, `export * from "../${types}";\n`);
}

function writeCommand(name, first) {
  write(
    `lib/bin/${name}.js`,
    `#!/usr/bin/env node\nrequire("../cjs/command.js").runCommand(${first});\n`,
  );
  chmodSync(`lib/bin/${name}.js`, 0o755);
}

const addon = buildAddon();
const wasm = generateWasm();
const executable = buildExecutable();
generateStackCheck();
rmSync("lib", { recursive: true, force: true });

const isMusl =
  process.platform === "linux" && !process.report.getReport().header.glibcVersionRuntime;
const native = `lib/native/${process.platform}-${process.arch}${isMusl ? "-musl" : ""}`;
cpSync(addon, `${native}/keylatch.node`);
cpSync(executable, `${native}/${basename(executable)}`);

emitTypes();
for (const unused of ["bindings-wasm", "js/generated"]) {
  rmSync(`lib/types/${unused}`, { recursive: true });
}
await bundleModules();
write("lib/esm/package.json", '{ "type": "module", "sideEffects": false }\n');
cpSync(wasm, `lib/esm/${wasm}`);
await bundleCommonJs();
cpSync("node_modules/fflate/LICENSE", "lib/LICENSE-fflate");
cpSync("config/keylatch.schema.json", "lib/keylatch.schema.json");
writeCommand("keylatch", "");
writeCommand("keylatch-terraform", '"terraform"');
for (const name of ["wasm", "web-locks", "tabs", "cdktf", "aws-cdk", "index"]) wrapForImport(name);
await checkBrowserSize();
