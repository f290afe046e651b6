// The Web Locks of one table: their names, and who has them. Every version of keylatch on an origin
// must agree on these names, so they are a stored format. Each is `keylatch/2`, a space, and a JSON array:
//
//   [TABLE,KEY]                     Held by every holder: exclusively if its limit is 1, or else shared.
//   [TABLE,KEY,"seat",LIMIT,NONCE]  Held by a holder with any other limit.
//   [TABLE,KEY,"line"]              Held by the first of those who wait for a seat.

import type { WebLocks } from "./web-lock.js";

/** A request as the browser lists it. */
export interface Listed {
  clientId: string;
  mode: LockMode;
}

export interface Seat {
  name: string;
  limit: number;
}

/** What the browser has for one key. */
export interface KeyState {
  held: Listed[];
  /** In the order they will be granted. */
  pending: Listed[];
  seats: Seat[];
  /** Those who wait for a seat, in order. Each of them is in `held` too. */
  line: Listed[];
}

type Name = [table: string, key: string, part?: "line" | "seat", limit?: number, nonce?: string];

const PREFIX = "keylatch/2 ";

export function emptyState(): KeyState {
  return { held: [], pending: [], seats: [], line: [] };
}

export class Origin {
  private nextReading: Promise<Map<string, KeyState>> | undefined;
  private lastReading: Promise<unknown> = Promise.resolve();

  constructor(
    readonly webLocks: WebLocks,
    private readonly table: string,
  ) {}

  keyName(key: string): string {
    return spell([this.table, key]);
  }

  lineName(key: string): string {
    return spell([this.table, key, "line"]);
  }

  newSeatName(key: string, limit: number): string {
    return spell([this.table, key, "seat", limit, crypto.randomUUID()]);
  }

  /**
   * Every key that is in use, at some moment after the call. The browser lists the whole origin each
   * time, so all who ask during one reading share the next.
   */
  read(): Promise<Map<string, KeyState>> {
    this.nextReading ??= this.lastReading.then(() => {
      this.nextReading = undefined;
      const reading = this.webLocks.query().then((all) => this.byKey(all));
      this.lastReading = reading.catch(() => {});
      return reading;
    });
    return this.nextReading;
  }

  private byKey({ held = [], pending = [] }: LockManagerSnapshot): Map<string, KeyState> {
    const start = `${PREFIX}[${JSON.stringify(this.table)},`;
    const states = new Map<string, KeyState>();
    const add = (info: LockInfo, list: "held" | "pending"): void => {
      const { name = "", mode = "exclusive", clientId = "" } = info;
      if (!name.startsWith(start)) return;
      const [, key, part, limit = 1] = JSON.parse(name.slice(PREFIX.length)) as Name;
      const state = states.get(key) ?? emptyState();
      states.set(key, state);
      if (part === undefined) state[list].push({ clientId, mode });
      else if (part === "line") state.line.push({ clientId, mode });
      // A shared request for a seat only waits for that seat to end.
      else if (mode === "exclusive") state.seats.push({ name, limit });
    };
    for (const info of held) add(info, "held");
    for (const info of pending) add(info, "pending");
    return states;
  }
}

function spell(name: Name): string {
  return PREFIX + JSON.stringify(name);
}
