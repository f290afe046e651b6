import { channel } from "node:diagnostics_channel";
import { debuglog } from "node:util";
import type { Platform } from "../platform.js";

const events = channel("keylatch");
const debug = debuglog("keylatch");
const debugging = debug.enabled;

/** Node's own ways to report, for either engine. */
export const services: Pick<Platform, "channel" | "warn"> = {
  channel: {
    active: () => debugging || events.hasSubscribers,
    publish(event) {
      debug("%s", event.message);
      events.publish(event);
    },
  },
  warn: (message) => process.emitWarning(message, "KeylatchWarning"),
};
