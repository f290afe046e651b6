import { executablePath, loadAddon } from "./addon.js";
import { builtin } from "./builtins.js";

/** Becomes the `keylatch` executable, with `first` ahead of this process's arguments. */
export function runCommand(...first: string[]): never {
  // To Terraform's callers, 2 means that a plan has changes.
  const failed = first[0] === "terraform" ? 1 : 2;
  try {
    const program = executablePath();
    const args = [...first, ...process.argv.slice(2)];
    const failure = loadAddon().exec?.(program, args);
    if (failure) throw new Error(`cannot run ${program}: ${failure}`);
    // The console sends Ctrl-C to the command too; this process only has to outlive it.
    process.on("SIGINT", () => {});
    const { status, error } = builtin("child_process").spawnSync(program, args, {
      stdio: "inherit",
    });
    if (error) throw error;
    process.exit(status ?? failed);
  } catch (error) {
    console.error(`keylatch: ${(error as Error).message}`);
    process.exit(failed);
  }
}
