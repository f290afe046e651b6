// Clippy on the code that only the WASM target compiles.

import { execFileSync } from "node:child_process";
import { wasmEnvironment } from "./cargo.mjs";

const target = ["--package", "keylatch-wasm", "--target", "wasm32-unknown-unknown"];
const options = { env: wasmEnvironment(), stdio: "inherit" };
execFileSync("cargo", ["clippy", ...target, "--", "-D", "warnings"], options);
