// Turns the TypeScript into what the npm package carries.

import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { dirname, join, relative, resolve } from "node:path";
import { gzipSync } from "node:zlib";
import { build } from "esbuild";

const require = createRequire(import.meta.url);
const BROWSER_BUDGET = 64_000;
const COMMON = { bundle: true, target: "es2022", logLevel: "warning" };

/** Each file of `lib/cjs`, and its source. Entries that share one share its tables and error classes. */
const COMMONJS = {
  index: "bindings-node/js/index",
  wasm: "bindings-node/js/wasm",
  "web-locks": "bindings-node/js/web-locks",
  tabs: "bindings-node/js/tabs",
  cdktf: "bindings-node/js/cdktf",
  "aws-cdk": "bindings-node/js/aws-cdk",
  command: "bindings-node/js/command",
  browser: "bindings-wasm/js/browser/index",
  "browser-web-locks": "bindings-wasm/js/browser/web-locks",
  "browser-tabs": "bindings-wasm/js/browser/tabs",
  "browser-runtime": "bindings-wasm/js/browser/runtime",
  "wasm-module": "bindings-wasm/js/inline",
  core: "js/index",
};

/** The modules that `js/index.ts` exports from. */
const IN_CORE = ["errors", "key", "locks", "runtime", "web-locks"].map((name) => `js/${name}`);

/** Makes an import of what another file of `lib/cjs` has into a `require` of that file. */
function requireOthers(own) {
  const setup = (bundler) =>
    bundler.onResolve({ filter: /^\..*\.js$/ }, ({ path, resolveDir }) => {
      const source = relative(".", resolve(resolveDir, path))
        .replaceAll("\\", "/")
        .slice(0, -".js".length);
      const file = IN_CORE.includes(source)
        ? "core"
        : Object.keys(COMMONJS).find((name) => COMMONJS[name] === source);
      return file && file !== own ? { path: `./${file}.js`, external: true } : undefined;
    });
  return { name: "require-others", setup };
}

export async function bundleCommonJs() {
  for (const [name, source] of Object.entries(COMMONJS)) {
    const files = { entryPoints: [`${source}.ts`], outfile: `lib/cjs/${name}.js` };
    await build({
      ...COMMON,
      ...files,
      platform: "node",
      format: "cjs",
      plugins: [requireOthers(name)],
    });
  }
}

/** The chunks lie as deep as the entries, so the path of the `.wasm` file is the same from both. */
export async function bundleModules() {
  const keep = (bundler) =>
    bundler.onResolve({ filter: /\.wasm(\?module)?$|^cloudflare:/ }, ({ path }) => ({
      path,
      external: true,
    }));
  const forEveryRuntime = ["browser", "edge", "workerd"].flatMap((kind) =>
    ["index", "web-locks"].map((name) => `bindings-wasm/js/${kind}/${name}.ts`),
  );
  await build({
    ...COMMON,
    entryPoints: [...forEveryRuntime, "bindings-wasm/js/browser/tabs.ts"],
    outbase: ".",
    outdir: "lib/esm",
    chunkNames: "bindings-wasm/js/shared/[hash]",
    format: "esm",
    splitting: true,
    plugins: [{ name: "keep-imports", setup: keep }],
  });
}

export function emitTypes() {
  const tsc = join(dirname(require.resolve("typescript/package.json")), "bin/tsc");
  const args = [tsc, "--declaration", "--emitDeclarationOnly", "--outDir", "lib/types"];
  execFileSync(process.execPath, args, { stdio: "inherit" });
}

export async function checkBrowserSize() {
  const stdin = {
    contents: 'export { Locks } from "./lib/esm/bindings-wasm/js/browser/index.js";',
    resolveDir: ".",
  };
  const { outputFiles } = await build({
    ...COMMON,
    stdin,
    minify: true,
    format: "esm",
    write: false,
    logLevel: "error",
  });
  const size = gzipSync(outputFiles[0].contents, { level: 9 }).length;
  console.log(`Browser bundle of Locks, WASM included: ${size} bytes gzipped`);
  if (size > BROWSER_BUDGET) {
    throw new Error(`the bundle is over its budget of ${BROWSER_BUDGET} bytes`);
  }
}
