import type { Platform } from "./platform.js";
import { quoted, span } from "./report.js";
import type { Settings } from "./table.js";
import type { LockEvent } from "./types.js";

const VERBS = {
  waiting: "waiting for",
  acquired: "acquired",
  released: "released",
  gaveUp: "gave up on",
  slow: "still waiting for",
  lost: "lost",
};

export interface Subject {
  readonly table: {
    readonly runtime: { readonly platform: Pick<Platform, "warn" | "channel"> };
    readonly settings: Pick<Settings, "onEvent">;
  };
  readonly keys: readonly string[];
  readonly options: { label: string | null; callSite: string };
}

let listening = false;

/** Requests that a listener makes are never reported, or each report would cause the next. */
export function inListener(): boolean {
  return listening;
}

export function emit(
  { table, keys, options }: Subject,
  type: LockEvent["type"],
  durationMs: number,
  why = "",
): void {
  const { label, callSite } = options;
  const { platform } = table.runtime;
  let message = `${VERBS[type]} ${quoted(keys)}`;
  if (label !== null) message += ` as ${JSON.stringify(label)}`;
  if (callSite) message += ` at ${callSite}`;
  if (type !== "waiting") message += ` after ${span(durationMs)}`;
  if (why) message += `: ${why}`;
  const event = { type, keys, label, durationMs, message };
  const warn = (text: string): void => (platform.warn ?? console.warn)(`keylatch: ${text}`);
  const failed = (error: unknown): void => console.error("keylatch: a listener failed:", error);

  const outer = listening;
  listening = true;
  try {
    if (type === "slow") warn(message);
    platform.channel?.publish(event);
    const result: unknown = table.settings.onEvent?.(event);
    if (result !== undefined) Promise.resolve(result).catch(failed);
  } catch (error) {
    failed(error);
  } finally {
    listening = outer;
  }
}
