// The packed tarball, in the tools that users build and test with.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promisify } from "node:util";
import * as esbuild from "esbuild";
import ts from "typescript";
import * as vite from "vite";
import webpack from "webpack";
import { ROOT, scratch } from "../runtimes/support.mjs";

const here = (name) => join(import.meta.dirname, name);
const tool = (name, ...args) =>
  execFileSync(join(ROOT, "tests/node_modules/.bin", name), args, {
    cwd: import.meta.dirname,
    encoding: "utf8",
    stdio: "pipe",
  });

const BUNDLERS = {
  async esbuild(input, outDir, file, format) {
    const options = { bundle: true, platform: "node", format, outfile: join(outDir, file) };
    assert.deepEqual((await esbuild.build({ entryPoints: [input], ...options })).warnings, []);
  },
  async webpack(entry, path, filename, format) {
    const module = format === "esm";
    const config = {
      entry,
      mode: "production",
      target: "node20",
      output: { path, filename, module },
      experiments: { outputModule: module },
    };
    const { errors, warnings } = (await promisify(webpack)(config)).toJson();
    assert.deepEqual([...errors, ...warnings], []);
  },
  async vite(input, outDir, entryFileNames, format) {
    const build = { ssr: input, outDir, rollupOptions: { output: { format, entryFileNames } } };
    await vite.build({ configFile: false, logLevel: "error", build, ssr: { noExternal: true } });
  },
};

for (const [name, bundle] of Object.entries(BUNDLERS)) {
  for (const entry of ["keylatch", "keylatch/wasm"]) {
    for (const [format, file] of [
      ["esm", "index.mjs"],
      ["cjs", "index.cjs"],
    ]) {
      test(`${name} bundles ${entry} for Node as ${format}`, async () => {
        const [project, output] = [scratch(), scratch()];
        symlinkSync(join(ROOT, "tests/node_modules"), join(project, "node_modules"));
        const source = readFileSync(here("handler.mjs"), "utf8").replace(
          'from "keylatch"',
          `from "${entry}"`,
        );
        writeFileSync(join(project, "handler.mjs"), source);
        await bundle(join(project, "handler.mjs"), output, file, format);
        assert.equal(
          execFileSync(process.execPath, [file], { cwd: output, encoding: "utf8" }),
          "wasm 1,1\n",
        );
      });
    }
  }
}

for (const testEnvironment of ["node", "jsdom"]) {
  test(`Jest with the ${testEnvironment} environment`, () => {
    const config = {
      testEnvironment,
      rootDir: import.meta.dirname,
      testRegex: "clock.test.cjs$",
      transform: {},
      cacheDirectory: scratch(),
    };
    assert.equal(
      JSON.parse(tool("jest", "--json", "--config", JSON.stringify(config))).numPassedTests,
      5,
    );
  });
}

for (const [module, resolution] of [
  ["commonjs", "node10"],
  ["node16", "node16"],
  ["esnext", "bundler"],
]) {
  test(`the types need only ES2020 and refuse mistakes, with ${resolution} resolution`, () => {
    const compilerOptions = {
      strict: true,
      noEmit: true,
      target: "es2020",
      lib: ["es2020"],
      types: [],
      module,
      moduleResolution: resolution,
    };
    const config = join(scratch(), "tsconfig.json");
    writeFileSync(
      config,
      JSON.stringify({ compilerOptions, files: [here("es2020.ts"), here("mistakes.ts")] }),
    );
    assert.equal(tool("tsc", "--project", config), "");
  });
}

for (const [method, call] of [
  ["run", 'run("k", () => {}, {  })'],
  ["map", "map([1], () => {}, {  })"],
]) {
  test(`hovering over ${method} explains each of its options`, () => {
    const file = here("hover.ts");
    const text = `import { Locks } from "keylatch"; new Locks().${call}`;
    const read = (name) => (name === file ? text : ts.sys.readFile(name));
    const editor = ts.createLanguageService({
      getScriptFileNames: () => [file],
      getScriptVersion: () => "1",
      getScriptSnapshot: (name) => ts.ScriptSnapshot.fromString(read(name)),
      getCurrentDirectory: () => import.meta.dirname,
      getCompilationSettings: () => ({ lib: ["lib.es2020.d.ts"], types: [] }),
      getDefaultLibFileName: ts.getDefaultLibFilePath,
      fileExists: ts.sys.fileExists,
      readFile: read,
    });
    const hover = editor.getQuickInfoAtPosition(file, text.indexOf(call));
    const options = editor.getCompletionsAtPosition(file, text.length - 3).entries;
    assert(options.length >= 8);
    for (const { name } of options) {
      assert.match(ts.displayPartsToString(hover.documentation), new RegExp(`- \`${name}\`: `));
    }
  });
}
