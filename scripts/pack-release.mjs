// Usage: node scripts/pack-release.mjs NATIVE OUT. NATIVE has a folder for each platform, as lib/native does.
// Packs one npm package for each platform, and the main one, which depends on them optionally.

import { execFileSync } from "node:child_process";
import {
  chmodSync,
  cpSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

const [native, out] = process.argv.slice(2).map((path) => resolve(path));
const {
  scripts: _,
  devDependencies: __,
  ...main
} = JSON.parse(readFileSync("package.json", "utf8"));
const { version, license, repository } = main;

function pack(manifest, fill) {
  const folder = mkdtempSync(join(tmpdir(), "keylatch-"));
  fill(folder);
  for (const name of ["LICENSE-MIT", "LICENSE-APACHE"]) cpSync(name, join(folder, name));
  writeFileSync(join(folder, "package.json"), `${JSON.stringify(manifest, null, 2)}\n`);
  execFileSync("npm", ["pack", "--silent", "--pack-destination", out], {
    cwd: folder,
    stdio: "inherit",
  });
  rmSync(folder, { recursive: true });
}

const optionalDependencies = {};
for (const platform of readdirSync(native)) {
  const name = `keylatch-${platform}`;
  const [os, cpu, libc = "glibc"] = platform.split("-");
  const description = `The addon and the executable of keylatch, for ${platform}`;
  const only = { os: [os], cpu: [cpu], ...(os === "linux" && { libc: [libc] }) };
  optionalDependencies[name] = version;
  pack(
    { name, version, description, license, repository, ...only, preferUnplugged: true },
    (folder) => {
      cpSync(join(native, platform), folder, { recursive: true });
      // A workflow's artifacts lose their modes.
      for (const file of readdirSync(folder)) chmodSync(join(folder, file), 0o755);
    },
  );
}
pack({ ...main, optionalDependencies }, (folder) => {
  cpSync("lib", join(folder, "lib"), {
    recursive: true,
    filter: (path) => path !== join("lib", "native"),
  });
  cpSync("README.md", join(folder, "README.md"));
});
