import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

export const ROOT = join(import.meta.dirname, "../..");
export const fixture = (name) => join(import.meta.dirname, "fixtures", name);

const COUNT = JSON.parse(readFileSync(join(ROOT, "tests/scenarios/scenarios.json"))).length;

/** What the suite prints after passing on these engines. */
export const passed = (...engines) =>
  engines.map((name) => `${name}: ${COUNT} scenarios`).join(", ");

const base = mkdtempSync(join(tmpdir(), "keylatch-"));
process.on("exit", () => rmSync(base, { recursive: true, force: true }));

export const scratch = () => mkdtempSync(join(base, "t"));
