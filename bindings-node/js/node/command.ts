import { loadAddon } from "./addon.js";

/** Runs an installed command, and exits. */
export function runCommand(program: string): never {
  // Adding and removing a listener replaces Node's own handler with the default action.
  for (const signal of ["SIGINT", "SIGTERM", "SIGUSR1"]) {
    const listener = (): void => {};
    if (process.platform !== "win32") process.on(signal, listener).off(signal, listener);
  }
  try {
    process.exit(loadAddon().runCommand(program, process.argv.slice(2)));
  } catch (error) {
    console.error(`keylatch: ${(error as Error).message}`);
    process.exit(2);
  }
}
