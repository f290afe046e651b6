// Usage: node scripts/pack-npm.mjs OUT. Packs lib/ as it was built, with this platform's addon in it.

import { cpSync } from "node:fs";
import { join, resolve } from "node:path";
import { mainManifest, pack } from "./pack.mjs";

pack(mainManifest(), resolve(process.argv[2]), (folder) => {
  for (const name of ["lib", "README.md"]) cpSync(name, join(folder, name), { recursive: true });
});
