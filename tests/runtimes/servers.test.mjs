import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { EdgeRuntime } from "edge-runtime";
import { build } from "esbuild";
import { fixture, passed, ROOT, scratch } from "./support.mjs";

/** The program in a scope's package for this platform. */
function program(scope, path) {
  const folder = join(ROOT, "tests/node_modules", scope);
  return join(folder, readdirSync(folder)[0], path);
}

function printedBy(command, ...args) {
  const env = { ...process.env, DENO_DIR: scratch() };
  const options = { env, encoding: "utf8", timeout: 60_000, cwd: join(ROOT, "tests") };
  return execFileSync(command, [...args, fixture("print.mjs")], options).trim();
}

test("Deno, with no permissions", () => {
  assert.equal(printedBy(program("@deno", "deno"), "run", "--no-lock"), passed("wasm", "wasm"));
});

test("Bun, on both engines", () => {
  assert.equal(printedBy(program("@oven", "bin/bun"), "--no-install"), passed("native", "wasm"));
});

test("Vercel's edge runtime, which will not compile WASM from bytes", async () => {
  let wasm;
  // What Vercel's build does with a `?module` import.
  function setup(plugin) {
    plugin.onLoad({ filter: /\.wasm$/ }, ({ path }) => {
      wasm = new WebAssembly.Module(readFileSync(path));
      return { contents: "export default globalThis.wasm" };
    });
  }
  const { outputFiles } = await build({
    entryPoints: [fixture("main.mjs")],
    conditions: ["edge-light", "browser"],
    plugins: [{ name: "wasm", setup }],
    globalName: "suite",
    bundle: true,
    write: false,
  });
  const runtime = new EdgeRuntime({ extend: (context) => Object.assign(context, { wasm }) });
  assert.equal(
    await runtime.evaluate(`${outputFiles[0].text}; suite.main()`),
    passed("wasm", "wasm"),
  );
});
