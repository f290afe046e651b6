import type { Channel } from "node:diagnostics_channel";
import type { Platform } from "../../js/platform.js";
import { builtin } from "./builtins.js";

let events: Channel | undefined;
const debug = process.env.NODE_DEBUG ? builtin("util").debuglog("keylatch") : undefined;
const debugging = debug?.enabled ?? false;

function channel(): Channel {
  events ??= builtin("diagnostics_channel").channel("keylatch");
  return events;
}

/** What Node gives either engine. `copy` tells this engine from others in the process. */
export function services(copy: string): Omit<Platform, "name" | "load"> {
  return {
    channel: {
      active: () => debugging || channel().hasSubscribers,
      publish(event) {
        debug?.("%s", event.message);
        channel().publish(event);
      },
    },
    warn: (message) => process.emitWarning(message, "KeylatchWarning"),
    env: (name) => process.env[name],
    whenIdle(listener) {
      const onIdle = (): void => {
        // Node says `beforeExit` again only if the loop has had another turn.
        if (listener()) builtin("timers").setImmediate(() => {});
      };
      // It runs after the program's own listeners, which may release what they hold.
      process.on("beforeExit", () => queueMicrotask(onIdle));
    },
    claimName(name) {
      const threads = builtin("worker_threads");
      const first = threads.getEnvironmentData(`keylatch ${name}`) ?? copy;
      threads.setEnvironmentData(`keylatch ${name}`, first);
      return first === copy;
    },
  };
}
