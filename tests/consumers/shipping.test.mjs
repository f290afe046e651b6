// What the packed tarball asks of those who install it, and of those who ship it on.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import * as esbuild from "esbuild";
import { ROOT, scratch } from "../runtimes/support.mjs";

const PACKAGE = join(ROOT, "tests/node_modules/keylatch");
const WHAT_TO_SHIP = /--external:keylatch.*node_modules\/keylatch .*node_modules\/keylatch-\w+-/;

const handler = (imports) => `${imports}
  try {
    Locks.connect("file:///locks");
  } catch (error) {
    console.log(error.message);
  }`;

const node = (cwd, ...args) => execFileSync(process.execPath, args, { cwd, encoding: "utf8" });

test("the package has no script for npm to run", () => {
  const manifest = JSON.parse(readFileSync(join(PACKAGE, "package.json"), "utf8"));
  assert.deepEqual([manifest.name, manifest.scripts], ["keylatch", undefined]);
});

for (const [format, file] of [
  ["esm", "index.mjs"],
  ["cjs", "index.cjs"],
]) {
  test(`a handler that is bundled as ${format} is told what to ship for a store`, async () => {
    const output = scratch();
    const contents = handler('import { Locks } from "keylatch";');
    const stdin = { contents, resolveDir: import.meta.dirname };
    const outfile = join(output, file);
    await esbuild.build({ stdin, bundle: true, platform: "node", format, outfile });
    assert.match(node(output, file), WHAT_TO_SHIP);
  });
}

test("a handler that has the addon and not the executable is told what to ship", () => {
  const output = scratch();
  const filter = (path) => path === PACKAGE || basename(path, ".exe") !== "keylatch";
  cpSync(PACKAGE, join(output, "node_modules/keylatch"), { recursive: true, filter });
  const message = node(output, "-e", handler('const { Locks } = require("keylatch");'));
  assert.match(message, /executable, which is not at/);
  assert.match(message, WHAT_TO_SHIP);
});
