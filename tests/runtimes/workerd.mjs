// Bundles a Worker as wrangler does, and serves it in workerd.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { build } from "esbuild";
import { scratch } from "./support.mjs";

const configWith = (settings) => `using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [
    (name = "main", worker = (
      modules = [
        (name = "worker.js", esModule = embed "worker.js"),
        (name = "keylatch.wasm", wasm = embed "keylatch.wasm"),
      ],
      compatibilityDate = "2025-09-01",
      ${settings}
    )),
    (name = "internet", network = (allow = [])),
  ],
  sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
);`;

/** `settings` are more fields for the Worker. Resolves to the process, with its `port`. */
export async function serve(entry, settings = "") {
  const outdir = scratch();
  await build({
    entryPoints: [entry],
    conditions: ["workerd", "worker", "browser"],
    external: ["cloudflare:workers"],
    loader: { ".wasm": "copy" },
    assetNames: "[name]",
    format: "esm",
    bundle: true,
    outdir,
  });
  writeFileSync(join(outdir, "config.capnp"), configWith(settings));
  const args = ["serve", join(outdir, "config.capnp"), "--control-fd=3"];
  const stdio = ["ignore", "ignore", "ignore", "pipe"];
  const workerd = spawn(createRequire(import.meta.url)("workerd").default, args, { stdio });
  const { port } = JSON.parse(await once(workerd.stdio[3], "data"));
  return Object.assign(workerd, { port });
}
