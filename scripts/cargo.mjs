// The Rust half of the npm build.

import { execFileSync, spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { delimiter } from "node:path";

const WASM = "wasm32-unknown-unknown";

/** The Makefile sets this for the tests, which need no optimised build. */
const IS_FOR_TESTS = process.env.KEYLATCH_PROFILE === "dev";

/** Runs a build, and returns what it has made, in order. */
function cargo(args, env = process.env) {
  const all = [...args, "--message-format=json-render-diagnostics"];
  const { stdout, status, error } = spawnSync("cargo", all, {
    env,
    encoding: "utf8",
    maxBuffer: 1 << 28,
    stdio: ["ignore", "pipe", "inherit"],
  });
  if (error) {
    throw new Error(`building keylatch needs Rust, from https://rustup.rs: ${error.message}`);
  }
  if (status !== 0) throw new Error(`cargo ${args.join(" ")} failed`);
  const messages = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  return messages.filter((message) => message.reason === "compiler-artifact");
}

/** Builds one package, and returns the path of its library or program. */
function build(name, args, env) {
  const last = cargo(["build", "--package", name, ...args], env).at(-1);
  return last.executable ?? last.filenames.find((file) => /\.(so|dylib|dll|wasm)$/.test(file));
}

export function buildAddon() {
  return build("keylatch-node", ["--profile", IS_FOR_TESTS ? "dev" : "release"]);
}

export function buildExecutable() {
  if (!IS_FOR_TESTS) return build("keylatch-cli", ["--profile", "command", "--bin", "keylatch"]);
  const made = cargo(["build-for-tests"]);
  return made.find(({ target, executable }) => executable && target.name === "keylatch").executable;
}

export function buildWasm(outDir) {
  const module = build("keylatch-wasm", ["--profile", "wasm", "--target", WASM], wasmEnvironment());
  execFileSync(build("keylatch-bindgen", []), [module, outDir], { stdio: "inherit" });
}

/** An environment whose Rust can build WASM: this one, with rustup's help, or conda-forge's. */
export function wasmEnvironment() {
  const hasTarget = () => {
    const found = spawnSync("rustc", ["--print", "target-libdir", "--target", WASM]);
    return found.status === 0 && existsSync(String(found.stdout).trim());
  };
  if (!hasTarget() && !existsSync(".tools/rust-wasm")) spawnSync("rustup", ["target", "add", WASM]);
  if (hasTarget()) return process.env;
  const bin = execFileSync("sh", ["scripts/tool.sh", "rust-wasm"], {
    stdio: ["ignore", "pipe", 2],
  });
  // A second compiler in the same target folder would rebuild everything, every time.
  const PATH = `${String(bin).trim()}${delimiter}${process.env.PATH}`;
  return { ...process.env, PATH, CARGO_TARGET_DIR: "target/wasm-toolchain" };
}
