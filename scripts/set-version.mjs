// Usage: node scripts/set-version.mjs 1.2.3. The wheel takes its version from Cargo.toml.

import { execSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";

const version = process.argv[2];
if (!/^\d+\.\d+\.\d+$/.test(version)) throw new Error("give a version, such as 1.2.3");
const ours = /^(version = |keylatch.*version = )"[^"]*"/gm;
writeFileSync("Cargo.toml", readFileSync("Cargo.toml", "utf8").replace(ours, `$1"${version}"`));
execSync("cargo update --workspace", { stdio: "inherit" });
execSync(`npm version ${version} --no-git-tag-version --allow-same-version`, { stdio: "inherit" });
