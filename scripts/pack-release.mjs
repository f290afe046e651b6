// Usage: node scripts/pack-release.mjs NATIVE OUT. NATIVE has a folder for each platform, as lib/native does.
// Packs one npm package for each platform, and the main one, which depends on them optionally.

import { chmodSync, cpSync, readdirSync } from "node:fs";
import { join, resolve } from "node:path";
import { mainManifest, pack } from "./pack.mjs";

const [native, out] = process.argv.slice(2).map((path) => resolve(path));
const main = mainManifest();
const { version, license, repository } = main;

const optionalDependencies = {};
for (const platform of readdirSync(native)) {
  const name = `keylatch-${platform}`;
  const [os, cpu, libc = "glibc"] = platform.split("-");
  const description = `The addon and the executable of keylatch, for ${platform}`;
  const only = { os: [os], cpu: [cpu], ...(os === "linux" && { libc: [libc] }) };
  optionalDependencies[name] = version;
  pack(
    { name, version, description, license, repository, ...only, preferUnplugged: true },
    out,
    (folder) => {
      cpSync(join(native, platform), folder, { recursive: true });
      // A workflow's artifacts lose their modes.
      for (const file of readdirSync(folder)) chmodSync(join(folder, file), 0o755);
    },
  );
}
pack({ ...main, optionalDependencies }, out, (folder) => {
  cpSync("lib", join(folder, "lib"), {
    recursive: true,
    filter: (path) => path !== join("lib", "native"),
  });
  cpSync("README.md", join(folder, "README.md"));
});
