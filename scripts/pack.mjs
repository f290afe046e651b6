// Packs npm packages from a copy of their files, so that the manifest can differ from package.json.

import { execFileSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** package.json, without what builds the package. Only an install from a git URL has to do that. */
export function mainManifest() {
  const manifest = JSON.parse(readFileSync("package.json", "utf8"));
  delete manifest.scripts;
  delete manifest.devDependencies;
  return manifest;
}

/** Writes a tarball into `out`. `fill` puts the package's files into a folder. */
export function pack(manifest, out, fill) {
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
