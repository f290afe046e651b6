// What a lock needs in a sandbox that serves many requests and may stop any of them.

import type { Platform } from "../../js/platform.js";

const HEARTBEAT_MS = 1000;

/**
 * A request is stopped once it has responded, with whatever it holds or waits for; `waitUntil`
 * prevents that. It is also stopped, as hung, if it only awaits a promise that another request will
 * settle; a timer prevents that.
 */
export function forRequests(waitUntil: (work: Promise<unknown>) => void): Partial<Platform> {
  return {
    heartbeatMs: HEARTBEAT_MS,
    keepAlive(work) {
      try {
        const heartbeat = setInterval(() => {}, HEARTBEAT_MS);
        const stop = (): void => clearInterval(heartbeat);
        waitUntil(work.then(stop, stop));
      } catch {
        // At start-up there is no request to keep alive.
      }
    },
  };
}
